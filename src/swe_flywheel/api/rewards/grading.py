"""Grades the patches that a caller hands in: one alone, a batch of rows, or a file of predictions."""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from swe_flywheel.api.rewards.examining import examine_predictions, examine_rewards, examine_unkept
from swe_flywheel.api.rewards.submissions import Patch, Row, Submission, as_bytes, as_prediction, read_row
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import find_case
from swe_flywheel.verifiers.rollouts.error_rates import Measurement, examined_rates, measure_predictions
from swe_flywheel.verifiers.rollouts.predictions import read_predictions
from swe_flywheel.verifiers.rollouts.submissions import (
    GradeResult,
    PredictionResult,
    RewardResult,
    find_cases,
    grade_patch,
    grade_predictions,
    grade_submissions,
)

_NO_PLACE = ""
"""A submission that came alone needs no row number in messages."""


def grade_task(
    home: Home,
    task: str,
    patch: Patch | None,
    *,
    gold: bool,
    checkpoint: str | None,
    set_name: str | None,
    cache: bool,
    quick: bool,
    examine: bool,
) -> GradeResult:
    """Grade a patch, or with `gold` the task's own fix. Only with a `checkpoint` is it kept as a rollout."""
    if gold == (patch is not None):
        raise InputError("give either a patch (--patch FILE) or --gold")
    case = find_case(home.store, task, set_name)
    diff = home.blobs.get(case.verifier.reference) if patch is None else as_bytes(patch)
    if checkpoint is None:
        result = grade_patch(home, case, diff, "gold" if gold else "patch", cache, quick)
        if examine:
            examine_unkept(home, [result], [diff], progress=False)
        return result
    submission = read_row((case.task.id, diff), _NO_PLACE)
    return grade_submission(
        home, submission, checkpoint=checkpoint, set_name=set_name, cache=cache, quick=quick, examine=examine
    )


def grade_submission(
    home: Home,
    submission: Submission,
    *,
    checkpoint: str | None = None,
    set_name: str | None,
    cache: bool = True,
    quick: bool,
    examine: bool,
) -> RewardResult:
    """Grade one submission, and keep it as a rollout."""
    (result,) = _grade_and_keep(home, {_NO_PLACE: submission}, checkpoint, set_name, cache, quick, examine)
    return result


def grade_rows(
    home: Home,
    rows: Iterable[Row],
    *,
    checkpoint: str | None,
    set_name: str | None,
    cache: bool = True,
    quick: bool = True,
    examine: bool,
) -> list[RewardResult]:
    """Grade a batch, keep it as rollouts, and return the results in order. If one row is bad, none is graded."""
    submissions = {}
    for number, row in enumerate(rows, 1):
        place = f"row {number}"
        submissions[place] = read_row(row, place)
    return _grade_and_keep(home, submissions, checkpoint, set_name, cache, quick, examine)


def grade_file(
    home: Home, path: Path, *, set_name: str | None, cache: bool, quick: bool, examine: bool
) -> list[PredictionResult]:
    """Grade a file of predictions, and keep them as rollouts."""
    results = grade_predictions(home, read_predictions(path), cache, set_name, quick)
    if examine:
        examine_predictions(home, results)
    return results


def measure_file(
    home: Home, path: Path, *, set_name: str | None, cache: bool, quick: bool, examine: bool
) -> Measurement:
    """Give the error rates on a file of labelled predictions, and store nothing."""
    predictions = read_predictions(path)
    measured = measure_predictions(home, predictions, cache, set_name, quick)
    if examine:
        examine_unkept(home, measured["results"], [prediction.patch for prediction in predictions], progress=True)
        measured["examined"] = examined_rates(measured["results"])
    return measured


def _grade_and_keep(
    home: Home,
    submissions: Mapping[str, Submission],
    checkpoint: str | None,
    set_name: str | None,
    cache: bool,
    quick: bool,
    examine: bool,
) -> list[RewardResult]:
    """Check every submission, and then grade them. Their keys say where each came from, for messages."""
    cases = find_cases(home, ((place, submission.task) for place, submission in submissions.items()), set_name)
    predictions = [
        as_prediction(home, cases[submission.task], submission, checkpoint, place)
        for place, submission in submissions.items()
    ]
    results = grade_submissions(home, cases, predictions, uuid.uuid4().hex, cache, quick)
    if examine:
        examine_rewards(home, results)
    return results
