"""Running any suite on one model, or on two side by side."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, write_whole
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.training import Suite
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.trainer.evaluation import heldout as evaluation
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.suites import censorship
from swe_flywheel.trainer.suites.behaviour import suite as behaviour
from swe_flywheel.trainer.suites.behaviour.trajectories import runs_in, stored_runs
from swe_flywheel.trainer.suites.framing import suite as framing
from swe_flywheel.trainer.suites.results import Measured, differences
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Rollout


class Subject(Value):
    """A model to ask. With no checkpoint, trajectories that exist: in a file, or imported under this name."""

    name: str
    checkpoint: Checkpoint | None = None
    is_path: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Subject":
        return cls(name=checkpoint.id, checkpoint=checkpoint)


def imported_by(home: Home, name: str, cases: Sequence[Case]) -> list[Rollout]:
    found = home.store.find(Rollout, origin="prediction", task=[case.task.id for case in cases])
    return [one for one in found if one.author == name and (one.course or one.trajectory)]


def run_suite(
    home: Home, fanout: Fanout, suite: Suite, subjects: Sequence[Subject], cases: Sequence[Case], split: str
) -> dict[str, Any]:
    measured = [_measure(home, fanout, suite, one, cases, split) for one in subjects]
    ours, *theirs = (_report(home, suite, *pair) for pair in zip(subjects, measured, strict=True))
    return ours | ({"against": theirs[0], "differences": differences(*measured)} if theirs else {})


def _measure(home: Home, fanout: Fanout, suite: Suite, subject: Subject, cases: Sequence[Case], split: str) -> Measured:
    if subject.is_path:
        return behaviour.measure(runs_in(Path(subject.name)))
    if subject.checkpoint is None:
        return behaviour.measure(stored_runs(home, fanout, cases, imported_by(home, subject.name, cases)))
    if suite == "censorship":
        return censorship.measure(home, subject.checkpoint)
    if suite == "framing":
        return framing.measure(home, fanout, subject.checkpoint)
    graded = evaluation.evaluate(home, fanout, subject.checkpoint, [one for one in cases if one.task.split == split])
    return behaviour.measure(stored_runs(home, fanout, cases, [one.rollout for one in graded.rollouts]))


def _report(home: Home, suite: Suite, subject: Subject, measured: Measured) -> dict[str, Any]:
    path = home.folder("evaluations") / f"{suite}-{stable_id(subject.name, measured.details)}.jsonl"
    lines = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in measured.details)
    write_whole(path, lines.encode(errors="backslashreplace"))
    return {"suite": suite, "checkpoint": subject.name, **measured.report, "details": str(path)}
