"""Telling what a file or folder holds. All of it is read, and refused if malformed, before anything is imported."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from swe_flywheel.environments.records import Rejected
from swe_flywheel.flows.exchange.packs import PACK_NAME, pack_beside
from swe_flywheel.flows.exchange.readers.foreign_tasks import ForeignTask, read_foreign_task
from swe_flywheel.flows.exchange.readers.harbor import exported_verifier_id, is_harbor_task
from swe_flywheel.flows.exchange.readers.rollouts import is_rollout, is_trajectory, read_rollout
from swe_flywheel.flows.exchange.readers.swebench_dialects import with_swebench_names
from swe_flywheel.flows.exchange.rows import Row, read_rows
from swe_flywheel.infra.errors import InputError
from swe_flywheel.verifiers.rollouts.predictions import Prediction

_ROW_FILE_SUFFIXES = (".json", ".jsonl", ".parquet")
_DATASET_FIELDS = {"leaked_lines", "verifier_version"}
"""Only the rows of our `datasets` export have these."""


@dataclass
class DetectedContents:
    """All that can be imported from a path, by kind."""

    packs: dict[Path, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """For each pack of ours, the ids of the tasks to import, by their names in the export. With none, all are."""
    foreign_tasks: list[ForeignTask] = field(default_factory=list)
    harbor_tasks: list[Path] = field(default_factory=list)
    """The folders of Harbor tasks that another tool made."""
    trajectories: list[Prediction] = field(default_factory=list)
    bare_predictions: list[Prediction] = field(default_factory=list)
    """Predictions with no trajectory."""
    rejected: list[tuple[str, Rejected]] = field(default_factory=list)
    """The trajectories that cannot be graded, each with its place."""

    def predictions(self) -> list[Prediction]:
        """List the rollouts, each once. mini-swe-agent writes a patch both in its trajectory and in `preds.json`."""
        with_trajectory = {(rollout.instance_id, rollout.patch) for rollout in self.trajectories}
        others = [bare for bare in self.bare_predictions if (bare.instance_id, bare.patch) not in with_trajectory]
        return [*self.trajectories, *others]


def detect_contents(path: Path) -> DetectedContents:
    """Read a file, or search a folder. Raises `InputError` if a row is malformed, or if nothing can be imported."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    contents = DetectedContents()
    if path.is_dir():
        _scan_folder(path, contents)
    elif path.suffix == ".pack":
        contents.packs[path] = {}
    else:
        _scan_file(path, contents, strict=True)
    if contents == DetectedContents():
        raise InputError(f"{path} holds no tasks, trajectories or predictions of a format that can be imported")
    return contents


def _scan_folder(folder: Path, contents: DetectedContents) -> None:
    """Add all that a folder holds, at any depth. Hidden entries and links to folders are skipped."""
    if is_harbor_task(folder):
        _scan_harbor_task(folder, contents)
        return
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    if (folder / PACK_NAME).is_file() and not any(map(is_harbor_task, entries)):
        contents.packs[folder / PACK_NAME] = {}
        return
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            _scan_folder(entry, contents)
        elif entry.suffix.lower() in _ROW_FILE_SUFFIXES and entry.is_file():
            _scan_file(entry, contents, strict=False)


def _scan_harbor_task(folder: Path, contents: DetectedContents) -> None:
    """Add a Harbor task in the most exact form that it has: in our pack, as the row it was made from, or as it is."""
    if verifier_id := exported_verifier_id(folder):
        _add_exported_task(contents, str(folder), folder.name, verifier_id, folder.resolve().parent / PACK_NAME)
        return
    adapter_config = folder / "tests/config.json"  # Harbor's adapters keep their row here.
    rows = list(filter(_is_task, read_rows(adapter_config))) if adapter_config.is_file() else []
    if rows:
        contents.foreign_tasks += map(read_foreign_task, rows)
    else:
        contents.harbor_tasks.append(folder)


def _scan_file(path: Path, contents: DetectedContents, strict: bool) -> None:
    """Add each row of a file. A row of no known kind is an error if `strict`, as for a file that the user named."""
    for row in read_rows(path, strict):
        if "flywheel_verifier" in row.fields:
            name = row.text("instance_id")
            _add_exported_task(contents, row.place, name, row.text("flywheel_verifier"), pack_beside(path))
        elif is_rollout(row):
            _add_rollout(contents, row, path)
        elif row.fields.keys() >= _DATASET_FIELDS:
            task_id = row.text("instance_id")
            _add_exported_task(contents, row.place, task_id, task_id, path.resolve().parents[1] / PACK_NAME)
        elif _is_task(row) or (strict and "instance_id" in row.fields):
            contents.foreign_tasks.append(read_foreign_task(row))
        elif strict:
            raise InputError(f"{row.place}: neither a task (instance_id, repo, patch), a prediction nor a trajectory")


def _add_exported_task(contents: DetectedContents, place: str, name: str, verifier_id: str, pack: Path) -> None:
    """Note that a task of our own export is to be taken from its pack. A bare task id will do for `verifier_id`."""
    if not pack.is_file():
        raise InputError(
            f"{place}: this was exported with {pack.name}, which holds its trees; put that in {pack.parent}"
        )
    contents.packs[pack][name] = verifier_id.partition("@")[0]


def _add_rollout(contents: DetectedContents, row: Row, path: Path) -> None:
    rollouts = contents.trajectories if is_trajectory(row) else contents.bare_predictions
    try:
        rollouts.append(read_rollout(row, path))
    except Rejected as rejected:
        contents.rejected.append((row.place, rejected))


def _is_task(row: Row) -> bool:
    fields = with_swebench_names(row).fields
    return "patch" in fields and not fields.keys().isdisjoint({"repo", "base_commit", "fail_to_pass"})
