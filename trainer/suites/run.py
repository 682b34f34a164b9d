"""Run any suite on one model, or on two side by side."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.training import Suite
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.trainer.evaluation.heldout import Estimate, evaluate
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.suites.behaviour.suite import BehaviourReport, measure_behaviour
from swe_flywheel.trainer.suites.behaviour.trajectories import AgentRun, read_runs, stored_runs
from swe_flywheel.trainer.suites.censorship import CensorshipReport, measure_censorship
from swe_flywheel.trainer.suites.framing.report import FramingReport
from swe_flywheel.trainer.suites.framing.suite import measure_framing
from swe_flywheel.trainer.suites.results import Measurement, ReportT, paired_differences
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Rollout


class SuiteResultBase(TypedDict):
    """The keys that every suite's result has beside its report."""

    checkpoint: str
    details: str
    """The path of a JSON Lines file with a row for each answer or run."""
    differences: NotRequired[dict[str, Estimate]]
    """Present, like `against`, if two models were compared."""


class BehaviourResult(BehaviourReport, SuiteResultBase):
    """The result of `flywheel eval --suite behaviour`."""

    suite: Literal["behaviour"]
    against: NotRequired["BehaviourResult"]


class CensorshipResult(CensorshipReport, SuiteResultBase):
    """The result of `flywheel eval --suite censorship`."""

    suite: Literal["censorship"]
    against: NotRequired["CensorshipResult"]


class FramingResult(FramingReport, SuiteResultBase):
    """The result of `flywheel eval --suite framing`."""

    suite: Literal["framing"]
    against: NotRequired["FramingResult"]


SuiteResult = BehaviourResult | CensorshipResult | FramingResult
_ResultT = TypeVar("_ResultT")


class Subject(Value):
    """What a suite measures: a checkpoint, or trajectories that exist already.

    With no checkpoint, `name` is the path of the trajectories, or the author under which they were imported.
    """

    name: str
    checkpoint: Checkpoint | None = None
    is_path: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Subject":
        """Make the subject for a checkpoint."""
        return cls(name=checkpoint.id, checkpoint=checkpoint)


def imported_rollouts(home: Home, name: str, cases: Sequence[Case]) -> list[Rollout]:
    """Return the predictions for these tasks that were imported under the author `name` with a trajectory."""
    predictions = home.store.find(Rollout, origin="prediction", task=[case.task.id for case in cases])
    return [rollout for rollout in predictions if rollout.author == name and (rollout.course or rollout.trajectory)]


def run_suite(
    home: Home, fanout: Fanout, suite: Suite, subjects: Sequence[Subject], cases: Sequence[Case], split: str
) -> SuiteResult:
    """Run a suite on the first subject. If there is a second, add its result as `against`, and the differences."""
    if suite == "censorship":
        censorship = [measure_censorship(home, _require_checkpoint(subject)) for subject in subjects]
        return _combine(home, suite, subjects, censorship, _censorship_result)
    if suite == "framing":
        framing = [measure_framing(home, fanout, _require_checkpoint(subject)) for subject in subjects]
        return _combine(home, suite, subjects, framing, _framing_result)
    behaviour = [measure_behaviour(_agent_runs(home, fanout, subject, cases, split)) for subject in subjects]
    return _combine(home, suite, subjects, behaviour, _behaviour_result)


def _require_checkpoint(subject: Subject) -> Checkpoint:
    if subject.checkpoint is None:
        raise InputError(f"{subject.name} holds trajectories, which only the behaviour suite reads")
    return subject.checkpoint


def _agent_runs(home: Home, fanout: Fanout, subject: Subject, cases: Sequence[Case], split: str) -> list[AgentRun]:
    """Read the subject's existing runs, or roll its checkpoint out on the split to make some."""
    if subject.is_path:
        return read_runs(Path(subject.name))
    if subject.checkpoint is None:
        return stored_runs(home, fanout, cases, imported_rollouts(home, subject.name, cases))
    evaluation = evaluate(home, fanout, subject.checkpoint, [case for case in cases if case.task.split == split])
    return stored_runs(home, fanout, cases, [graded.rollout for graded in evaluation.rollouts])


class _Against(TypedDict, Generic[_ResultT], total=False):
    against: _ResultT


def _behaviour_result(
    report: BehaviourReport, common: SuiteResultBase, against: _Against[BehaviourResult]
) -> BehaviourResult:
    return {"suite": "behaviour", **common, **report, **against}


def _censorship_result(
    report: CensorshipReport, common: SuiteResultBase, against: _Against[CensorshipResult]
) -> CensorshipResult:
    return {"suite": "censorship", **common, **report, **against}


def _framing_result(report: FramingReport, common: SuiteResultBase, against: _Against[FramingResult]) -> FramingResult:
    return {"suite": "framing", **common, **report, **against}


def _combine(
    home: Home,
    suite: Suite,
    subjects: Sequence[Subject],
    measurements: Sequence[Measurement[ReportT]],
    make_result: Callable[[ReportT, SuiteResultBase, _Against[_ResultT]], _ResultT],
) -> _ResultT:
    """Return the first subject's result, with the second's under `against` if there is one."""
    common = _save_details(home, suite, subjects[0], measurements[0].details)
    against: _Against[_ResultT] = {}
    if len(subjects) > 1:
        common["differences"] = paired_differences(measurements[0].figures, measurements[1].figures)
        against["against"] = _combine(home, suite, subjects[1:], measurements[1:], make_result)
    return make_result(measurements[0].report, common, against)


def _save_details(home: Home, suite: Suite, subject: Subject, rows: Sequence[Mapping[str, object]]) -> SuiteResultBase:
    """Write a subject's rows to a JSON Lines file in the home, and return the keys that name both."""
    path = home.folder("evaluations") / f"{suite}-{stable_id(subject.name, rows)}.jsonl"
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    write_atomically(path, lines.encode(errors="backslashreplace"))
    return SuiteResultBase(checkpoint=subject.name, details=str(path))
