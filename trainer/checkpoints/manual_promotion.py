"""The promotions that have been decided, and those that a person makes or takes back."""

from typing import Any

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, promoted_checkpoint, resolve_model
from swe_flywheel.trainer.records import Checkpoint, Comparison, Reason
from swe_flywheel.trainer.sampling.factory import is_endpoint


def list_decisions(home: Home) -> list[dict[str, Any]]:
    fields = {"candidate", "incumbent", "promoted", "reasons"}
    return [one.model_dump(mode="json", include=fields) for one in home.store.find(Comparison)]


def promote(home: Home, name: str, note: str = "") -> dict[str, Any]:
    chosen = resolve_model(home, name)
    if home.store.get(Checkpoint, chosen.id) is None or is_endpoint(chosen.model):
        raise InputError(f"{name!r} is no checkpoint of this home; `flywheel checkpoints list` shows the ids")
    return _by_hand(home, chosen, note, undoes=False)


def roll_back(home: Home, note: str = "") -> dict[str, Any]:
    """Takes back the latest promotion that still stands, so that each call goes one further."""
    standing = list[Comparison]()
    for one in (one for one in home.store.find(Comparison) if one.promoted):
        standing = standing[:-1] if one.undoes else [*standing, one]
    if not standing:
        raise InputError("no promotion is left to roll back; `flywheel checkpoints decisions` lists them")
    last = standing[-1]
    home.store.add(base := base_checkpoint(last.model))
    return _by_hand(home, home.store.get(Checkpoint, last.incumbent) or base, note, undoes=True)


def _by_hand(home: Home, chosen: Checkpoint, note: str, undoes: bool) -> dict[str, Any]:
    """It is recorded as a comparison on no tasks."""
    former = promoted_checkpoint(home, chosen.model) or base_checkpoint(chosen.model)
    if former.id != chosen.id or undoes:
        rule = f"{'rolled back' if undoes else 'promoted'} by a person"
        home.store.add(
            Comparison(
                id=stable_id("by hand", chosen.id, home.store.count(Comparison)),
                candidate=chosen.id,
                incumbent=former.id,
                model=chosen.model,
                hint="none",
                tasks=0,
                candidate_solve_rate=None,
                incumbent_solve_rate=None,
                p_value=1,
                promoted=True,
                reasons=(Reason(rule=rule, met=True, detail=note or "no note"),),
                undoes=undoes,
            )
        )
    return {"promoted": chosen.id, "in_place_of": former.id}
