"""A home that an experiment drives through the product's commands, each with settings of its own."""

import argparse
import json
import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from support.reporting import Target, run_command
from swe_flywheel.api.results import EvaluationResult, TrainResult
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.trainer.evaluation.heldout import paired_gain
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.grades_and_labels import current_grades

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FROM_BASE = ("--as-is", "--model", "base")
"""The options of `train` that start from the base model, on the verifiers as they are."""


class HeldOutAttempt(NamedTuple):
    """A model's rollout on a task of the test set, and whether it passed."""

    case: Case
    rollout: Rollout
    passed: bool


class _JournalEntry(TypedDict):
    result: Any
    seconds: float


class Lab(NamedTuple):
    """A folder that holds a home and a journal of the commands run in it, with the settings for the next command."""

    folder: Path
    settings: Mapping[str, Any]

    def but(self, **sections: Any) -> "Lab":
        """Return the same lab with other settings. A table is merged into the one of its name, one level deep."""
        settings = dict(self.settings)
        for name, value in sections.items():
            settings[name] = self.settings.get(name, {}) | value if isinstance(value, dict) else value
        return self._replace(settings=settings)

    def home(self) -> Home:
        """Open the home in this process."""
        return Home(self._home_path, Settings.model_validate(self.settings))

    def run(self, *arguments: object) -> Any:
        """Run a command and return its JSON.

        A command that has already run with these settings is answered from the journal, so an experiment resumes.
        """
        key = self._journal_key(arguments)
        journal = self._read_journal()
        if key not in journal:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._config_file.write_text("".join(f"{name} = {_toml(value)}\n" for name, value in self.settings.items()))
            began = time.monotonic()
            result = run_command(self._home_path, self._config_file, *map(str, arguments))
            journal[key] = {"result": result, "seconds": time.monotonic() - began}
            self._journal_file.write_text(json.dumps(journal))
        return journal[key]["result"]

    def minutes_for(self, *commands: Sequence[object]) -> float:
        """Return how long these commands took, when they ran with these settings."""
        journal = self._read_journal()
        return sum(journal[self._journal_key(command)]["seconds"] for command in commands) / 60

    def mine(self, set_name: str, split: str, sources: Sequence[str], tasks: int) -> None:
        """Mine a set, with an equal share of its tasks from each source. Exit if the folder holds another such set."""
        request = json.dumps([sources, tasks, self.settings["mining"]])
        request_file = self.folder / f"{set_name}.json"
        if request_file.exists() and request_file.read_text() != request:
            raise SystemExit(f"{self.folder.parent} holds other tasks; give another --folder")
        # The other settings are left out, so that a change to them does not mine the set again.
        settings = {"sources": [{"location": source, "split": split} for source in sources]}
        settings |= {name: self.settings[name] for name in ("mining", "quality") if name in self.settings}
        Lab(self.folder, settings).run("mine", "--set", set_name, "--limit", math.ceil(tasks / len(sources)))
        request_file.write_text(request)

    def train(self, *options: object) -> TrainResult:
        """Run `flywheel train`."""
        result: TrainResult = self.run("train", *options)
        return result

    def evaluate(self, model: str | Path) -> EvaluationResult:
        """Run `flywheel eval` on the test set."""
        result: EvaluationResult = self.run(*evaluation_command(model))
        return result

    def held_out_attempts(self, model: str | Path) -> list[HeldOutAttempt]:
        """Evaluate a model, and return its attempts. Those whose verdict is `error` are left out."""
        checkpoint = self.evaluate(model)["checkpoint"]
        store = self.home().store
        attempts = []
        for case in active_cases(store, "test"):
            grades = current_grades(store, case)
            for rollout in store.find(Rollout, task=case.task.id):
                if rollout.author == checkpoint and grades[rollout.id].verdict != "error":
                    attempts.append(HeldOutAttempt(case, rollout, grades[rollout.id].verdict == "pass"))
        return attempts

    def stop(self) -> None:
        """Stop the home's servers, if any command has run."""
        if self._config_file.exists():
            run_command(self._home_path, self._config_file, "stop")

    @contextmanager
    def branch(self, name: str) -> Iterator["Lab"]:
        """Yield a copy of the lab, so that no run learns from another's rollouts. It has its own Prefect server."""

        def not_copied(folder: str, names: list[str]) -> list[str]:
            return ["prefect"] if Path(folder) == self._home_path else []

        self.stop()
        copy = self._replace(folder=self.folder.with_name(f"{name}-{stable_id(self.settings)[:6]}"))
        if not copy.folder.exists():
            shutil.copytree(self.folder, copy.folder, symlinks=True, ignore=not_copied)
        try:
            yield copy
        finally:
            copy.stop()

    def _journal_key(self, arguments: Sequence[object]) -> str:
        return json.dumps([list(map(str, arguments)), self.settings], sort_keys=True)

    def _read_journal(self) -> dict[str, _JournalEntry]:
        return json.loads(self._journal_file.read_text()) if self._journal_file.exists() else {}

    @property
    def _home_path(self) -> Path:
        return self.folder / "home"

    @property
    def _config_file(self) -> Path:
        return self.folder / "flywheel.toml"

    @property
    def _journal_file(self) -> Path:
        return self.folder / "journal.json"


def evaluation_command(model: str | Path) -> tuple[str, ...]:
    """Return the command that evaluates a model on the test set."""
    return "eval", str(model), "--set", "test", "--split", "test"


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    """Add `--folder`, whose value is for `new_lab`."""
    parser.add_argument("--folder", type=Path, help="keep the homes here, and go on from what it holds")


@contextmanager
def new_lab(folder: Path | None, settings: Mapping[str, Any]) -> Iterator[Lab]:
    """Yield a lab in `folder`, or else in a temporary one, and stop its servers afterwards."""
    with tempfile.TemporaryDirectory() as temporary:
        lab = Lab((folder or Path(temporary)).resolve() / "mined", settings)
        try:
            yield lab
        finally:
            lab.stop()


def gain_targets(name: str, ours: Mapping[str, float], theirs: Mapping[str, float], least: float) -> Iterator[Target]:
    """Compare two scores by task. The gain should be `least` points or more, and its interval should be above zero."""
    gain = paired_gain(ours, theirs)
    points, low, high = (100 * (share or 0) for share in (gain["value"], gain["low"], gain["high"]))
    say(f"{name}: {points:+.1f} points ({low:+.1f} to {high:+.1f})")
    yield Target(f"{name}, in points", round(points, 1), least, points >= least and points > 0)
    yield Target(f"{name}: bottom of the paired 95% interval", round(low, 1), 0, low > 0)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)
