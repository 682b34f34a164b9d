"""Grading patches that come from outside: one file, a file of predictions, or another trainer's samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NotRequired

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.grading.cases import Case, find_case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.worker_pool import grading_pool_of
from swe_flywheel.verifiers.records import Examination, FlagRow, Grade, Rollout, Verdict, VerdictName, Verifier
from swe_flywheel.verifiers.rollouts.batch_grading import grade_rollouts
from swe_flywheel.verifiers.rollouts.forfeits import project_names
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.success import is_success
from swe_flywheel.verifiers.task_views import TrustFields, trust_fields
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating


class GradeResult(TrustFields):
    """One patch's verdict, and how far the verifier that gave it can be trusted."""

    instance_id: str
    model_name_or_path: str
    rollout: str | None
    """None if the patch was not kept."""
    verdict: VerdictName
    reasons: list[str]
    examination: NotRequired[Examination | None]
    """Only if the caller asked to `examine`. None for a patch that did not pass."""


class PredictionResult(GradeResult):
    """A prediction's verdict. It has `flags` only if it came with a trajectory, and `success` also if examined."""

    flags: NotRequired[list[FlagRow]]
    success: NotRequired[int | None]


class RewardResult(GradeResult):
    """A verdict with its reward. An attempt to cheat or a proof that it is wrong costs the reward, not the verdict."""

    flags: list[FlagRow]
    reward: float | None
    """None if the verdict is `error`."""


def grade_patch(home: Home, case: Case, patch: bytes, author: str, cache: bool, quick: bool = False) -> GradeResult:
    """Grade one patch. Its check results are stored, but it is not kept as a rollout."""
    pool = grading_pool_of(home)
    grader = Grader(home, case, recall=pool.recall if cache else None)
    verdict = pool.grade(grader, patch, quick)
    home.store.add(*grader.new_results())
    return grade_result(case.task.id, author, None, verdict, trust_fields(home.store, [case])[case.task.id])


def grade_predictions(
    home: Home, predictions: Sequence[Prediction], cache: bool, set_name: str | None = None, quick: bool = False
) -> list[PredictionResult]:
    """Grade predictions and keep them as rollouts. The same file graded again gives the same rollouts."""
    cases = find_cases(home, ((prediction.place, prediction.instance_id) for prediction in predictions), set_name)
    rollouts = _as_rollouts(home, cases, predictions)
    results: list[PredictionResult] = []
    for rollout, grade, graded in _grade_and_store(home, cases, rollouts, quick, cache, progress=True):
        # mypy rejects the unpacking only because it leaves the optional keys out.
        result: PredictionResult = {**graded}  # type: ignore[typeddict-item]
        if rollout.trajectory:
            success = is_success(home, rollout, grade)
            result["flags"] = [flag.as_row() for flag in rollout.flags]
            result["success"] = None if success is None else int(success)
        results.append(result)
    return results


def grade_submissions(
    home: Home, cases: Mapping[str, Case], submitted: Sequence[Prediction], call: str, cache: bool, quick: bool
) -> list[RewardResult]:
    """Grade a trainer's samples, keep them as rollouts, and give each its reward.

    `call` goes into the rollouts' ids, to tell them from equal ones that were sampled at another time.
    """
    rollouts = _as_rollouts(home, cases, submitted, call)
    results: list[RewardResult] = []
    for rollout, grade, graded in _grade_and_store(home, cases, rollouts, quick, cache, progress=False):
        success = is_success(home, rollout, grade)
        flags = [flag.as_row() for flag in rollout.flags]
        results.append({**graded, "flags": flags, "reward": None if success is None else float(success)})
    return results


def find_cases(home: Home, named: Iterable[tuple[str, str]], set_name: str | None) -> dict[str, Case]:
    """Load the tasks of (place, id) pairs, by the id as it was given. The place starts the message for an unknown id.

    Callers look every id up with this before they grade anything.
    """
    cases = {}
    for place, task in named:
        if task not in cases:
            try:
                cases[task] = find_case(home.store, task, set_name)
            except InputError as error:
                raise InputError(f"{place}: {error}" if place else str(error)) from None
    return cases


def _grade_and_store(
    home: Home, cases: Mapping[str, Case], rollouts: Sequence[Rollout], quick: bool, cache: bool, progress: bool
) -> Iterator[tuple[Rollout, Grade, GradeResult]]:
    grades = grade_rollouts(home, on_threads, cases.values(), rollouts, quick, cache, progress=progress)
    trust = trust_fields(home.store, cases.values())
    for rollout, grade in zip(rollouts, grades, strict=True):
        yield rollout, grade, grade_result(rollout.task, rollout.author, rollout.id, grade, trust[rollout.task])


def grade_result(task: str, author: str, rollout: str | None, verdict: Verdict, trust: TrustFields) -> GradeResult:
    """Describe a verdict for the user."""
    return {
        "instance_id": task,
        "model_name_or_path": author,
        "rollout": rollout,
        "verdict": verdict.verdict,
        "reasons": list(verdict.reasons),
        "verifier_version": trust["verifier_version"],
        "forgeable": trust["forgeable"],
        "audit": trust["audit"],
    }


def _as_rollouts(home: Home, cases: Mapping[str, Case], predictions: Sequence[Prediction], *salt: str) -> list[Rollout]:
    """Make a rollout of each prediction. Equal predictions get different ids, by their count and the `salt`."""
    first_statements = {
        name: home.store.require(Verifier, f"{case.task.id}@1").statement for name, case in cases.items()
    }
    repeats = Counter[str]()
    rollouts = []
    for prediction in predictions:
        name = prediction.instance_id
        rollout = _as_rollout(home, cases[name], prediction, first_statements[name])
        repeats[rollout.id] += 1
        rollouts.append(rollout.but(id=stable_id(rollout.id, repeats[rollout.id], *salt)))
    return rollouts


def _as_rollout(home: Home, case: Case, prediction: Prediction, first_statement: str) -> Rollout:
    """Store a prediction's blobs and make its rollout. The same patch is another rollout under another statement."""
    patch = home.blobs.put(prediction.patch)
    identity = [case.task.id, prediction.model, patch]
    trajectory = None
    if prediction.actions:
        trajectory = home.blobs.put_json(prediction.actions)
        identity.append(trajectory)
    if case.verifier.statement and case.verifier.statement != first_statement:
        identity.append(case.verifier.statement)
    steps = prediction.course
    return Rollout(
        id=stable_id(*identity),
        task=case.task.id,
        patch=patch,
        origin="prediction",
        author=prediction.model,
        statement_version=case.verifier.version,
        trajectory=trajectory,
        course=home.blobs.put_json(steps.model_dump()) if steps and steps.moves else None,
        flags=flag_cheating(prediction.actions, project_names(home, case.task)) if prediction.actions else (),
    )
