"""Grading patches that come from outside: one file, or a file of predictions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.records import Task
from swe_flywheel.environments.sets import find_task
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.fanout import on_threads
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.cases import Case, load_cases
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.predictions import Prediction
from swe_flywheel.verifiers.records import CheckResult, Rollout, Verdict
from swe_flywheel.verifiers.rollouts import grade_rollouts


def grade_patch(home: Home, case: Case, patch: bytes, author: str, cache: bool) -> dict[str, Any]:
    """The patch is not kept as a rollout."""
    grader = Grader(home, case, home.store.find(CheckResult, task=case.task.id) if cache else ())
    verdict = grader.grade(patch)
    home.store.add(*grader.fresh)
    return _result(case, author, None, verdict)


def grade_predictions(home: Home, predictions: Sequence[Prediction], cache: bool) -> list[dict[str, Any]]:
    tasks = _tasks(home, predictions)
    cases = dict(zip(tasks, load_cases(home.store, list(tasks.values())), strict=True))
    rollouts, repeats = [], Counter[str]()
    for prediction in predictions:
        case, patch = cases[prediction.instance_id], home.blobs.put(prediction.patch)
        # The same file graded again gives the same rollouts, while equal rows in one file stay apart.
        key = stable_id(case.task.id, prediction.model, patch)
        repeats[key] += 1
        rollouts.append(
            Rollout(
                id=stable_id(key, repeats[key]),
                task=case.task.id,
                patch=patch,
                origin="prediction",
                author=prediction.model,
                statement_version=case.verifier.version,
            )
        )
    grades = grade_rollouts(home, on_threads, cases.values(), rollouts, cache=cache)
    pairs = zip(predictions, grades, strict=True)
    return [_result(cases[one.instance_id], one.model, grade.rollout, grade) for one, grade in pairs]


def _tasks(home: Home, predictions: Sequence[Prediction]) -> dict[str, Task]:
    """Every id is looked up before anything is graded."""
    tasks = {}
    for prediction in predictions:
        if prediction.instance_id not in tasks:
            try:
                tasks[prediction.instance_id] = find_task(home.store, prediction.instance_id)
            except InputError as error:
                raise InputError(f"{prediction.place}: {error}") from None
    return tasks


def _result(case: Case, author: str, rollout: str | None, verdict: Verdict) -> dict[str, Any]:
    return {
        "instance_id": case.task.id,
        "model_name_or_path": author,
        "rollout": rollout,
        "verdict": verdict.verdict,
        "reasons": list(verdict.reasons),
        "verifier_version": case.verifier.version,
    }
