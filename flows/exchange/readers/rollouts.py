"""Rollouts that other tools made: ATIF and mini-swe-agent trajectories, and SWE-bench predictions."""

from pathlib import Path
from typing import Any

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.records import Rejected
from swe_flywheel.flows.exchange.rows import Row, read_rows
from swe_flywheel.verifiers.rollouts.predictions import (
    UNKNOWN_MODEL,
    Prediction,
    patch_bytes,
    prediction_from,
    read_patch,
)

_PATCH_FILES = ("*.patch", "*.diff", "patch.txt")


def is_attempt(row: Row) -> bool:
    return "model_patch" in row.fields or is_trajectory(row)


def is_trajectory(row: Row) -> bool:
    return row.fields.keys() >= {"steps", "agent"} or row.fields.keys() >= {"messages", "info"}


def read_attempt(row: Row, path: Path) -> Prediction:
    """Raises `Rejected` for a trajectory whose task or patch is nowhere to be found."""
    if not is_trajectory(row):
        return prediction_from(row.place, row.fields)
    about = {**dig(row.fields, "info"), **dig(row.fields, "extra"), **row.fields}
    task = _first(about, "instance_id", "task", "task_name") or _task_of_trial(path) or path.name.partition(".traj")[0]
    model = _first(dig(row.fields, "agent"), "model_name") or _first(dig(about, "config", "model"), "model_name")
    patch = _first(about, "model_patch", "patch", "submission")
    found = patch_bytes(patch) if patch is not None else _patch_beside(path)
    return Prediction(row.place, task.removesuffix(".json"), model or UNKNOWN_MODEL, found).with_trajectory(row.fields)


def _first(fields: dict[str, Any], *names: str) -> str | None:
    return next((fields[name] for name in names if isinstance(fields.get(name), str)), None)


def _trial(path: Path) -> Path:
    """Harbor keeps a trajectory in the folder `agent` of its trial."""
    return path.parent.parent if path.parent.name == "agent" else path.parent


def _task_of_trial(path: Path) -> str | None:
    result = _trial(path) / "result.json"
    return next((_first(row.fields, "task_name") for row in read_rows(result)), None) if result.is_file() else None


def _patch_beside(path: Path) -> bytes:
    own = [one for one in (path.with_suffix(".patch"), path.with_suffix(".diff")) if one.is_file()]
    if path.parent.name == "agent":
        own += [one for pattern in _PATCH_FILES for one in sorted(_trial(path).rglob(pattern))]
    if not own:
        raise Rejected("the trajectory has no patch", "put it in extra.patch, or in a .patch file of the same name")
    return read_patch(own[0])
