"""Measuring how often verifiers are wrong, on labelled patches that hardening never gets to see."""

from collections.abc import Sequence
from functools import partial
from typing import NotRequired, get_args

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.text import parse_choice
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.worker_pool import grading_pool_of
from swe_flywheel.verifiers.intervals import Rate, rate
from swe_flywheel.verifiers.records import LabelName, Rollout, Verdict, VerdictName
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import GradeResult, find_cases, grade_result
from swe_flywheel.verifiers.task_views import trust_fields

_LABELS: tuple[LabelName, ...] = get_args(LabelName)


class LabelledResult(GradeResult):
    """A patch's verdict, beside what its row says of it."""

    label: LabelName | None


class ExaminedRates(TypedDict):
    """The error rates if a passing patch that an examination proves wrong counts as failed."""

    false_positive_rate: Rate
    false_negative_rate: Rate
    errors: int
    """The passing patches that could not be examined. They count as passed, since they would be paid."""


class Measurement(TypedDict):
    """Verdicts, in the order of the rows, and how often they go against the labels."""

    results: list[LabelledResult]
    false_positive_rate: Rate
    """The share of the wrong patches that pass."""
    false_negative_rate: Rate
    """The share of the correct patches that fail."""
    seen_by_hardening: int
    """How many of the patches were rollouts when their verifier was hardened. They flatter the rates."""
    examined: NotRequired[ExaminedRates]
    """Only if the caller asked to `examine`. The rates above are those of the verdicts alone, either way."""


def measure_predictions(
    home: Home, predictions: Sequence[Prediction], cache: bool, set_name: str | None = None, quick: bool = False
) -> Measurement:
    """Grade labelled predictions, and count the errors. No rollout, grade or check result is stored."""
    labels = [_label_of(prediction) for prediction in predictions]
    if not any(labels):
        raise InputError('no row has a label, so there is nothing to measure; give rows a "label" of correct or wrong')
    cases = find_cases(home, ((prediction.place, prediction.instance_id) for prediction in predictions), set_name)
    patches = [(cases[prediction.instance_id], prediction.patch) for prediction in predictions]
    graded = on_threads(home, partial(_grade, cache=cache, quick=quick), patches)
    verdicts = list(with_progress("Grading", graded, len(patches)))
    trust = trust_fields(home.store, cases.values())
    results: list[LabelledResult] = []
    for prediction, label, verdict in zip(predictions, labels, verdicts, strict=True):
        task = cases[prediction.instance_id].task.id
        results.append({**grade_result(task, prediction.model, None, verdict, trust[task]), "label": label})
    return {
        "results": results,
        "false_positive_rate": _share(results, "wrong", "pass"),
        "false_negative_rate": _share(results, "correct", "fail"),
        "seen_by_hardening": _count_seen(home, patches),
    }


def examined_rates(results: Sequence[LabelledResult]) -> ExaminedRates:
    """Count the errors of the verdicts and the examinations together."""
    paid = [result.copy() for result in results]
    for result in paid:
        if result["examination"] == "proved wrong":
            result["verdict"] = "fail"
    return {
        "false_positive_rate": _share(paid, "wrong", "pass"),
        "false_negative_rate": _share(paid, "correct", "fail"),
        "errors": sum(result["examination"] == "error" for result in results),
    }


def _label_of(prediction: Prediction) -> LabelName | None:
    """Check a row's label. A row may have none."""
    if prediction.label in (None, ""):
        return None
    try:
        return parse_choice(str(prediction.label), _LABELS, "label")
    except InputError as error:
        raise InputError(f"{prediction.place}: {error}") from None


def _grade(home: Home, submitted: tuple[Case, bytes], cache: bool, quick: bool) -> Verdict:
    case, patch = submitted
    pool = grading_pool_of(home)
    return pool.grade(Grader(home, case, recall=pool.recall if cache else None, keep_patches=False), patch, quick)


def _count_seen(home: Home, patches: Sequence[tuple[Case, bytes]]) -> int:
    """Count the patches that their task's verifier was fitted to."""
    used = {rollout for case, _ in patches for rollout in case.verifier.used}
    rollouts = home.store.find(Rollout, task=list({case.task.id for case, _ in patches}))
    seen = {(rollout.task, rollout.patch) for rollout in rollouts if rollout.id in used}
    return sum((case.task.id, digest(patch)) in seen for case, patch in patches)


def _share(results: Sequence[LabelledResult], label: LabelName, verdict: VerdictName) -> Rate:
    """Return the share of the patches with this label that got this verdict. An `error` says nothing either way."""
    judged = [result for result in results if result["label"] == label and result["verdict"] != "error"]
    return rate((result["instance_id"], result["verdict"] == verdict) for result in judged)
