"""Telling what a file or folder holds. All of it is read, and refused if malformed, before anything is imported."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.records import Rejected
from swe_flywheel.flows.exchange.packs import PACK, pack_beside
from swe_flywheel.flows.exchange.readers.foreign_tasks import Foreign, read_foreign
from swe_flywheel.flows.exchange.readers.harbor import task_settings
from swe_flywheel.flows.exchange.readers.rollouts import is_attempt, is_trajectory, read_attempt
from swe_flywheel.flows.exchange.readers.swebench_dialects import in_common_names
from swe_flywheel.flows.exchange.rows import Row, read_rows
from swe_flywheel.infra.errors import InputError
from swe_flywheel.verifiers.rollouts.predictions import Prediction

_SUFFIXES = (".json", ".jsonl", ".parquet")


@dataclass
class DetectedContents:
    packs: dict[Path, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """For each pack, the tasks that are wanted, by the name that the export gave them. With none, all are."""
    rows: list[Foreign] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    attempts: list[Prediction] = field(default_factory=list)
    bare: list[Prediction] = field(default_factory=list)
    """Predictions with no trajectory."""
    rejected: list[tuple[str, Rejected]] = field(default_factory=list)

    def predictions(self) -> list[Prediction]:
        """mini-swe-agent writes each patch twice: in its trajectory, and in `preds.json`."""
        told = {(one.instance_id, one.patch) for one in self.attempts}
        return [*self.attempts, *(one for one in self.bare if (one.instance_id, one.patch) not in told)]


def find(path: Path) -> DetectedContents:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    found = DetectedContents()
    if path.is_dir():
        _in_folder(path, found)
    elif path.suffix == ".pack":
        found.packs[path] = {}
    else:
        _in_file(path, found, named=True)
    if not any(vars(found).values()):
        raise InputError(f"{path} holds no tasks, trajectories or predictions of a format that can be imported")
    return found


def _in_folder(folder: Path, found: DetectedContents) -> None:
    if (folder / "task.toml").is_file():
        return _harbor_task(folder, found)
    entries = sorted(one for one in folder.iterdir() if not one.name.startswith("."))
    if (folder / PACK).is_file() and not any((one / "task.toml").is_file() for one in entries):
        found.packs[folder / PACK] = {}
        return None
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            _in_folder(entry, found)
        elif entry.suffix.lower() in _SUFFIXES and entry.is_file():
            _in_file(entry, found, named=False)


def _harbor_task(folder: Path, found: DetectedContents) -> None:
    if verifier := dig(task_settings(folder), "metadata").get("flywheel_verifier"):
        _ours(str(folder), folder.name, str(verifier), folder.resolve().parent / PACK, found)
    elif (row := folder / "tests/config.json").is_file() and (rows := list(filter(_is_task, read_rows(row)))):
        found.rows += map(read_foreign, rows)  # Harbor's adapters keep the row that they were made from.
    else:
        found.folders.append(folder)


def _ours(place: str, name: str, verifier: str, pack: Path, found: DetectedContents) -> None:
    if not pack.is_file():
        raise InputError(
            f"{place}: this was exported with {pack.name}, which holds its trees; put that in {pack.parent}"
        )
    found.packs[pack][name] = verifier.partition("@")[0]


def _is_task(row: Row) -> bool:
    fields = in_common_names(row).fields
    return "patch" in fields and not fields.keys().isdisjoint({"repo", "base_commit", "fail_to_pass"})


def _in_file(path: Path, found: DetectedContents, named: bool) -> None:
    """In a folder, a file of something else is passed over."""
    for row in read_rows(path, strict=named):
        if "flywheel_verifier" in row.fields:
            _ours(row.place, row.text("instance_id"), row.text("flywheel_verifier"), pack_beside(path), found)
        elif is_attempt(row):
            try:
                (found.attempts if is_trajectory(row) else found.bare).append(read_attempt(row, path))
            except Rejected as rejection:
                found.rejected.append((row.place, rejection))
        elif row.fields.keys() >= {"leaked_lines", "verifier_version"}:
            _ours(row.place, row.text("instance_id"), row.text("instance_id"), path.resolve().parents[1] / PACK, found)
        elif _is_task(row) or (named and "instance_id" in row.fields):
            found.rows.append(read_foreign(row))
        elif named:
            raise InputError(f"{row.place}: neither a task (instance_id, repo, patch), a prediction nor a trajectory")
