"""A home that an experiment drives through the product's commands, with other settings for each."""

import argparse
import json
import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from reporting import Target, run_command

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.trainer.evaluation.heldout import paired_gain
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import current_grades

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Lab(NamedTuple):
    folder: Path
    settings: Mapping[str, Any]

    def but(self, **tables: Any) -> "Lab":
        merged = {name: self.settings.get(name, {}) | one for name, one in tables.items() if isinstance(one, dict)}
        return self._replace(settings={**self.settings, **tables, **merged})

    def __call__(self, *arguments: object) -> Any:
        """A command that has been run with these settings is not run again, so an experiment resumes."""
        asked, done = self._asked(arguments), self._journal()
        if asked not in done:
            self.folder.mkdir(parents=True, exist_ok=True)
            config = self.folder / "flywheel.toml"
            config.write_text("".join(f"{name} = {_toml(value)}\n" for name, value in self.settings.items()))
            began, result = time.monotonic(), run_command(self.folder / "home", config, *map(str, arguments))
            done[asked] = {"result": result, "seconds": time.monotonic() - began}
            (self.folder / "journal.json").write_text(json.dumps(done))
        return done[asked]["result"]

    def minutes(self, *commands: Sequence[object]) -> float:
        """That these took, when they were run with these settings."""
        return float(sum(self._journal()[self._asked(one)]["seconds"] for one in commands) / 60)

    def _asked(self, arguments: Sequence[object]) -> str:
        return json.dumps([list(map(str, arguments)), self.settings], sort_keys=True)

    def mine(self, name: str, split: str, sources: Sequence[str], tasks: int) -> None:
        about, note = json.dumps([sources, tasks, self.settings["mining"]]), self.folder / f"{name}.json"
        if note.exists() and note.read_text() != about:
            raise SystemExit(f"{self.folder.parent} holds other tasks; give another --folder")
        own = {"sources": [{"location": one, "split": split} for one in sources]}
        own |= {table: self.settings[table] for table in ("mining", "quality") if table in self.settings}
        Lab(self.folder, own)("mine", "--set", name, "--limit", math.ceil(tasks / len(sources)))
        note.write_text(about)

    def _journal(self) -> dict[str, Any]:
        return json.loads(path.read_text()) if (path := self.folder / "journal.json").exists() else {}

    def home(self) -> Home:
        return Home(self.folder / "home", Settings.model_validate(self.settings))

    def held_out(self, model: object) -> list[tuple[Case, Rollout, bool]]:
        """The attempts that `eval` makes on the test set, and whether each passed."""
        checkpoint, store = self("eval", model, "--set", "test", "--split", "test")["checkpoint"], self.home().store
        return [
            (case, one, grades[one.id].verdict == "pass")
            for case in active_cases(store, "test")
            for grades in [current_grades(store, case)]
            for one in store.find(Rollout, task=case.task.id)
            if one.author == checkpoint and grades[one.id].verdict != "error"
        ]

    def stop(self) -> None:
        if (config := self.folder / "flywheel.toml").exists():
            run_command(self.folder / "home", config, "stop")

    @contextmanager
    def branch(self, name: str) -> Iterator["Lab"]:
        """A copy, so that no run learns from another's rollouts."""
        self.stop()
        copy = self._replace(folder=self.folder.with_name(f"{name}-{stable_id(self.settings)[:6]}"))
        if not copy.folder.exists():
            shutil.copytree(self.folder, copy.folder, symlinks=True, ignore=self._own_server)
        try:
            yield copy
        finally:
            copy.stop()

    def _own_server(self, folder: str, names: list[str]) -> list[str]:
        return ["prefect"] if Path(folder) == self.folder / "home" else []


def add_folder_option(options: argparse.ArgumentParser) -> argparse.ArgumentParser:
    options.add_argument("--folder", type=Path, help="keep the homes here, and go on from what it holds")
    return options


@contextmanager
def new_lab(folder: Path | None, settings: Mapping[str, Any]) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as temporary:
        lab = Lab((folder or Path(temporary)).resolve() / "mined", settings)
        try:
            yield lab
        finally:
            lab.stop()


def gain_targets(name: str, ours: Mapping[str, float], theirs: Mapping[str, float], wanted: float) -> Iterator[Target]:
    gain = paired_gain(ours, theirs)
    value, low, high = (100 * (one or 0) for one in (gain["value"], gain["low"], gain["high"]))
    say(f"{name}: {value:+.1f} points ({low:+.1f} to {high:+.1f})")
    yield Target(f"{name}, in points", round(value, 1), wanted, value >= wanted and value > 0)
    yield Target(f"{name}: bottom of the paired 95% interval", round(low, 1), 0, low > 0)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_toml(one)}" for name, one in value.items()) + "}"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)
