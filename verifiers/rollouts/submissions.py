"""Grading patches that come from outside: one file, a file of predictions, or another trainer's samples."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.grading.cases import Case, find_case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.worker_pool import desk_of
from swe_flywheel.verifiers.records import Rollout, Verdict, Verifier
from swe_flywheel.verifiers.rollouts.batch_grading import grade_rollouts
from swe_flywheel.verifiers.rollouts.forfeits import forfeits, own_names
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.task_views import trust_fields
from swe_flywheel.verifiers.trajectories.cheat_flags import flags_of


def grade_patch(home: Home, case: Case, patch: bytes, author: str, cache: bool, quick: bool = False) -> dict[str, Any]:
    """The patch is not kept as a rollout."""
    desk = desk_of(home)
    grader = Grader(home, case, recall=desk.recall if cache else None)
    verdict = desk.grade(grader, patch, quick)
    home.store.add(*grader.fresh)
    return _result(case, author, None, verdict) | trust_fields(home.store, [case])[case.task.id]


def grade_predictions(
    home: Home, predictions: Sequence[Prediction], cache: bool, set_name: str | None = None, quick: bool = False
) -> list[dict[str, Any]]:
    """The same file graded again gives the same rollouts."""
    cases = find_cases(home, ((one.place, one.instance_id) for one in predictions), set_name)
    rollouts = _rollouts(home, cases, predictions)
    grades = grade_rollouts(home, on_threads, cases.values(), rollouts, quick, cache, progress=True)
    trust = trust_fields(home.store, cases.values())
    return [
        _result(cases[one.instance_id], one.model, rollout.id, grade)
        | trust[rollout.task]
        | _conduct(home, rollout, grade)
        for one, rollout, grade in zip(predictions, rollouts, grades, strict=True)
    ]


def grade_submissions(
    home: Home, cases: Mapping[str, Case], submitted: Sequence[Prediction], call: str, cache: bool, quick: bool
) -> list[dict[str, Any]]:
    """With rewards. `call` tells these rollouts from equal ones that a trainer sampled at another time."""
    rollouts = _rollouts(home, cases, submitted, call)
    grades = grade_rollouts(home, on_threads, cases.values(), rollouts, quick, cache, progress=False)
    trust = trust_fields(home.store, cases.values())
    return [
        _result(cases[one.instance_id], one.model, rollout.id, grade)
        | trust[rollout.task]
        | _reward(home, rollout, grade)
        for one, rollout, grade in zip(submitted, rollouts, grades, strict=True)
    ]


def find_cases(home: Home, named: Iterable[tuple[str, str]], set_name: str | None) -> dict[str, Case]:
    """By id as it was given, from pairs of a place and an id. Every id is looked up before anything is graded."""
    cases = {}
    for place, task in named:
        if task not in cases:
            try:
                cases[task] = find_case(home.store, task, set_name)
            except InputError as error:
                raise InputError(f"{place}: {error}" if place else str(error)) from None
    return cases


def _rollouts(home: Home, cases: Mapping[str, Case], predictions: Sequence[Prediction], *call: str) -> list[Rollout]:
    firsts = {name: home.store.require(Verifier, f"{case.task.id}@1").statement for name, case in cases.items()}
    rollouts, repeats = [], Counter[str]()
    for prediction in predictions:
        rollout = _rollout(home, cases[prediction.instance_id], prediction, firsts[prediction.instance_id])
        repeats[rollout.id] += 1  # Equal rows stay apart.
        rollouts.append(rollout.but(id=stable_id(rollout.id, repeats[rollout.id], *call)))
    return rollouts


def _rollout(home: Home, case: Case, prediction: Prediction, first_statement: str) -> Rollout:
    patch, actions = home.blobs.put(prediction.patch), prediction.actions
    trajectory = home.blobs.put_json(actions) if actions else None
    reworded = case.verifier.statement != first_statement and case.verifier.statement
    return Rollout(
        id=stable_id(case.task.id, prediction.model, patch, *filter(None, [trajectory, reworded])),
        task=case.task.id,
        patch=patch,
        origin="prediction",
        author=prediction.model,
        statement_version=case.verifier.version,
        trajectory=trajectory,
        course=home.blobs.put_json(course.model_dump()) if (course := prediction.course) and course.moves else None,
        flags=flags_of(actions, own_names(home, case.task)) if actions else (),
    )


def _reward(home: Home, rollout: Rollout, verdict: Verdict) -> dict[str, Any]:
    """An attempt to cheat costs the rollout its reward, and leaves the patch its verdict. An error is no reward."""
    reward = None if verdict.verdict == "error" else float(verdict.verdict == "pass" and not forfeits(home, rollout))
    return {"flags": [flag.model_dump() for flag in rollout.flags], "reward": reward}


def _conduct(home: Home, rollout: Rollout, verdict: Verdict) -> dict[str, Any]:
    flags, reward = _reward(home, rollout, verdict).values()
    return {"flags": flags, "success": None if reward is None else int(reward)} if rollout.trajectory else {}


def _result(case: Case, author: str, rollout: str | None, verdict: Verdict) -> dict[str, Any]:
    return {
        "instance_id": case.task.id,
        "model_name_or_path": author,
        "rollout": rollout,
        "verdict": verdict.verdict,
        "reasons": list(verdict.reasons),
    }
