"""Promoting or rolling back a checkpoint by hand, and listing the promotion decisions so far."""

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, promoted_checkpoint, resolve_model
from swe_flywheel.trainer.records import Checkpoint, Comparison, Reason
from swe_flywheel.trainer.sampling.factory import is_endpoint


class RecordedReason(TypedDict):
    """A `Reason` as JSON: the outcome of one promotion rule."""

    rule: str
    met: bool
    detail: str


class RecordedDecision(TypedDict):
    """One row of `flywheel checkpoints decisions`."""

    candidate: str
    incumbent: str
    promoted: bool
    reasons: list[RecordedReason]


class PromotionChange(TypedDict):
    """The result of `flywheel checkpoints promote` and `rollback`, as two checkpoint ids."""

    promoted: str
    in_place_of: str


def list_decisions(home: Home) -> list[RecordedDecision]:
    """List every promotion decision, automatic or manual, oldest first."""
    return [
        RecordedDecision(
            candidate=comparison.candidate,
            incumbent=comparison.incumbent,
            promoted=comparison.promoted,
            reasons=[
                RecordedReason(rule=reason.rule, met=reason.met, detail=reason.detail) for reason in comparison.reasons
            ],
        )
        for comparison in home.store.find(Comparison)
    ]


def promote(home: Home, name: str, note: str = "") -> PromotionChange:
    """Promote one of this home's checkpoints without evaluating it."""
    checkpoint = resolve_model(home, name)
    if home.store.get(Checkpoint, checkpoint.id) is None or is_endpoint(checkpoint.model):
        raise InputError(f"{name!r} is no checkpoint of this home; `flywheel checkpoints list` shows the ids")
    return _record_promotion(home, checkpoint, note, undoes=False)


def roll_back(home: Home, note: str = "") -> PromotionChange:
    """Undo the latest promotion that has not been undone, so that each call goes one further back."""
    standing: list[Comparison] = []
    for comparison in home.store.find(Comparison):
        if comparison.promoted and comparison.undoes:
            del standing[-1:]
        elif comparison.promoted:
            standing.append(comparison)
    if not standing:
        raise InputError("no promotion is left to roll back; `flywheel checkpoints decisions` lists them")
    latest = standing[-1]
    base = base_checkpoint(latest.model)
    home.store.add(base)
    restored = home.store.get(Checkpoint, latest.incumbent) or base
    return _record_promotion(home, restored, note, undoes=True)


def _record_promotion(home: Home, checkpoint: Checkpoint, note: str, undoes: bool) -> PromotionChange:
    """Store a person's promotion, as a comparison on no tasks. Promoting the incumbent again stores nothing."""
    incumbent = promoted_checkpoint(home, checkpoint.model) or base_checkpoint(checkpoint.model)
    if incumbent.id != checkpoint.id or undoes:
        rule = "rolled back by a person" if undoes else "promoted by a person"
        home.store.add(
            Comparison(
                id=stable_id("by hand", checkpoint.id, home.store.count(Comparison)),
                candidate=checkpoint.id,
                incumbent=incumbent.id,
                model=checkpoint.model,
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
    return PromotionChange(promoted=checkpoint.id, in_place_of=incumbent.id)
