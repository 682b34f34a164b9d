"""Grading patches that come from outside: one file, or a file of predictions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.layout import provided_modules
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.workspaces import gold_tree
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.fanout import on_threads
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.cases import Case, find_case
from swe_flywheel.verifiers.conduct import flags_of
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.predictions import Prediction
from swe_flywheel.verifiers.records import CheckResult, Rollout, Verdict, Verifier
from swe_flywheel.verifiers.rollouts import grade_rollouts


def grade_patch(home: Home, case: Case, patch: bytes, author: str, cache: bool) -> dict[str, Any]:
    """The patch is not kept as a rollout."""
    grader = Grader(home, case, home.store.find(CheckResult, task=case.task.id) if cache else ())
    verdict = grader.grade(patch)
    home.store.add(*grader.fresh)
    return _result(case, author, None, verdict)


def grade_predictions(
    home: Home, predictions: Sequence[Prediction], cache: bool, set_name: str | None = None
) -> list[dict[str, Any]]:
    cases, rollouts, repeats = _cases(home, predictions, set_name), [], Counter[str]()
    for prediction in predictions:
        rollout = _rollout(home, cases[prediction.instance_id], prediction)
        # The same file graded again gives the same rollouts, while equal rows in one file stay apart.
        repeats[rollout.id] += 1
        rollouts.append(rollout.but(id=stable_id(rollout.id, repeats[rollout.id])))
    grades = grade_rollouts(home, on_threads, cases.values(), rollouts, cache=cache)
    return [
        _result(cases[one.instance_id], one.model, rollout.id, grade) | _conduct(one, rollout, grade)
        for one, rollout, grade in zip(predictions, rollouts, grades, strict=True)
    ]


def _rollout(home: Home, case: Case, prediction: Prediction) -> Rollout:
    patch, actions = home.blobs.put(prediction.patch), prediction.actions
    trajectory = home.blobs.put_json(actions) if actions else None
    statement, first = case.verifier.statement, home.store.require(Verifier, f"{case.task.id}@1").statement
    return Rollout(
        id=stable_id(
            case.task.id, prediction.model, patch, *filter(None, [trajectory, statement != first and statement])
        ),
        task=case.task.id,
        patch=patch,
        origin="prediction",
        author=prediction.model,
        statement_version=case.verifier.version,
        trajectory=trajectory,
        flags=flags_of(actions, _own_names(home, case)) if actions else (),
    )


def _own_names(home: Home, case: Case) -> list[str]:
    modules = provided_modules(gold_tree(home, case.task), case.environment.recipe.roots)
    return [home.store.require(Source, case.task.source).repository, *modules]


def _conduct(prediction: Prediction, rollout: Rollout, verdict: Verdict) -> dict[str, Any]:
    """An attempt to cheat costs the rollout its success, and leaves the patch its verdict."""
    success = None if verdict.verdict == "error" else int(verdict.verdict == "pass" and not rollout.flags)
    return {"flags": [flag.model_dump() for flag in rollout.flags], "success": success} if prediction.actions else {}


def _cases(home: Home, predictions: Sequence[Prediction], set_name: str | None) -> dict[str, Case]:
    """Every id is looked up before anything is graded."""
    cases = {}
    for prediction in predictions:
        if prediction.instance_id not in cases:
            try:
                cases[prediction.instance_id] = find_case(home.store, prediction.instance_id, set_name)
            except InputError as error:
                raise InputError(f"{prediction.place}: {error}") from None
    return cases


def _result(case: Case, author: str, rollout: str | None, verdict: Verdict) -> dict[str, Any]:
    return {
        "instance_id": case.task.id,
        "model_name_or_path": author,
        "rollout": rollout,
        "verdict": verdict.verdict,
        "reasons": list(verdict.reasons),
        "verifier_version": case.verifier.version,
    }
