"""Reading rollouts that other tools made: ATIF and mini-swe-agent trajectories, and SWE-bench predictions."""

from collections.abc import Mapping
from pathlib import Path

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.records import Rejected
from swe_flywheel.flows.exchange.rows import Row, read_rows
from swe_flywheel.verifiers.rollouts.predictions import (
    UNKNOWN_MODEL,
    Prediction,
    parse_prediction,
    patch_bytes,
    read_patch,
)

_TRIAL_PATCH_PATTERNS = ("*.patch", "*.diff", "patch.txt")


def is_rollout(row: Row) -> bool:
    """Tell whether a row is a prediction or a trajectory."""
    return "model_patch" in row.fields or is_trajectory(row)


def is_trajectory(row: Row) -> bool:
    """Tell whether a row is a trajectory of ATIF or of mini-swe-agent."""
    return row.fields.keys() >= {"steps", "agent"} or row.fields.keys() >= {"messages", "info"}


def read_rollout(row: Row, path: Path) -> Prediction:
    """Read a prediction or a trajectory from the file at `path`.

    A trajectory has no fixed place for its task or its patch, so its fields are searched, and then the files around it.
    Raises `Rejected` if there is no patch.
    """
    if not is_trajectory(row):
        return parse_prediction(row.place, row.fields)
    fields = {**dig(row.fields, "info"), **dig(row.fields, "extra"), **row.fields}
    task = (
        _first_string(fields, "instance_id", "task", "task_name")
        or _task_of_trial(path)
        or path.name.partition(".traj")[0]
    )
    model = (
        _first_string(dig(row.fields, "agent"), "model_name")
        or _first_string(dig(fields, "config", "model"), "model_name")
        or UNKNOWN_MODEL
    )
    inline_patch = _first_string(fields, "model_patch", "patch", "submission")
    patch = _read_patch_beside(path) if inline_patch is None else patch_bytes(inline_patch)
    return Prediction(row.place, task.removesuffix(".json"), model, patch).with_trajectory(row.fields)


def _first_string(fields: Mapping[str, object], *names: str) -> str | None:
    """Return the value of the first of these fields that holds a string."""
    return next((value for value in map(fields.get, names) if isinstance(value, str)), None)


def _harbor_trial(trajectory: Path) -> Path | None:
    """Return the folder of the Harbor trial that holds this file. Harbor keeps a trajectory in the trial's `agent/`."""
    return trajectory.parent.parent if trajectory.parent.name == "agent" else None


def _task_of_trial(trajectory: Path) -> str | None:
    """Return the task that the `result.json` of the trajectory's trial names, or else the one beside it."""
    result_file = (_harbor_trial(trajectory) or trajectory.parent) / "result.json"
    result = next(read_rows(result_file), None) if result_file.is_file() else None
    return _first_string(result.fields, "task_name") if result else None


def _read_patch_beside(trajectory: Path) -> bytes:
    """Read the patch file that has the trajectory's name, or else the first one in its Harbor trial."""
    files = list(filter(Path.is_file, map(trajectory.with_suffix, (".patch", ".diff"))))
    if trial := _harbor_trial(trajectory):
        files += [path for pattern in _TRIAL_PATCH_PATTERNS for path in sorted(trial.rglob(pattern))]
    if not files:
        raise Rejected("the trajectory has no patch", "put it in extra.patch, or in a .patch file of the same name")
    return read_patch(files[0])
