"""Prints the results of the commands in `cli/commands/grading.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from typing_extensions import TypeIs

from swe_flywheel.cli.views.output import print_indented, print_table, print_text
from swe_flywheel.flows.summaries.formatting import TableRows, format_rate

if TYPE_CHECKING:
    from swe_flywheel.api.results import GradeResult, Measurement, PredictionResult
    from swe_flywheel.api.service.server import ServiceInfo
    from swe_flywheel.verifiers.records import Examination, FlagRow
    from swe_flywheel.verifiers.rollouts.error_rates import ExaminedRates

    Graded = GradeResult | list[PredictionResult] | Measurement

_EXAMINATIONS: dict[Examination, str] = {
    "proved wrong": "examined: proved wrong, so it earns no reward",
    "not proved wrong": "examined: not proved wrong",
    "error": "it could not be examined, so its verdict stands",
}


def format_flag(flag: FlagRow) -> str:
    """Describe a flagged step of a trajectory on one line."""
    return f"step {flag['step']} {flag['kind']}: {flag['command']}"


def grades_in(graded: Graded) -> Sequence[GradeResult]:
    """List the verdicts in any result of `grade`."""
    if isinstance(graded, list):
        return graded
    return graded["results"] if _is_measurement(graded) else [graded]


def print_verdicts(graded: Graded) -> None:
    """Print each verdict, with its reasons and flagged steps below it, and then any error rates."""
    if isinstance(graded, list):
        for prediction in graded:
            _print_verdict(prediction, flags=prediction.get("flags", []))
    elif _is_measurement(graded):
        for result in graded["results"]:
            _print_verdict(result, f", {result['label'] or 'unlabelled'} patch by {result['model_name_or_path']}")
        passing, failing = map(format_rate, (graded["false_positive_rate"], graded["false_negative_rate"]))
        rows = [("wrong patches that pass", passing), ("correct patches that fail", failing)]
        print_table(rows + (_examined_rows(graded["examined"]) if "examined" in graded else []))
        if seen := graded["seen_by_hardening"]:
            print_text(f"Hardening has seen {seen} of these patches as rollouts, so these rates flatter the verifiers.")
    else:
        _print_verdict(graded)


def _examined_rows(rates: ExaminedRates) -> TableRows:
    rows = [
        ("examined: wrong patches that are paid", format_rate(rates["false_positive_rate"])),
        ("examined: correct patches that are not", format_rate(rates["false_negative_rate"])),
    ]
    if rates["errors"]:
        rows.append(("could not be examined", f"{rates['errors']} patches, which count as paid"))
    return rows


def _is_measurement(graded: GradeResult | Measurement) -> TypeIs[Measurement]:
    return "results" in graded


def _print_verdict(result: GradeResult, ending: str = "", flags: Sequence[FlagRow] = ()) -> None:
    forgeable = " (forgeable)" if result["forgeable"] else ""
    kept = f", rollout {result['rollout']} by {result['model_name_or_path']}" if result["rollout"] else ""
    verifier = f"verifier version {result['verifier_version']}{forgeable}"
    heading = f"{result['verdict']}: task {result['instance_id']}, {verifier}{kept}{ending}"
    examined = [_EXAMINATIONS[outcome]] if (outcome := result.get("examination")) else []
    print_indented(heading, [*result["reasons"], *map(format_flag, flags), *examined])


def print_service(service: ServiceInfo) -> None:
    """Print where the reward service listens."""
    token = ", for clients with the token" if service["token_required"] else ""
    print_text(f"Grading at {service['url']}{token}. The routes are described at {service['docs']}. Ctrl-C stops it.")
