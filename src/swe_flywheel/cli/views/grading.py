"""Prints the results of the commands in `cli/commands/grading.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from swe_flywheel.cli.views.output import print_indented, print_text

if TYPE_CHECKING:
    from swe_flywheel.api.results import GradeResult, PredictionResult
    from swe_flywheel.api.service.server import ServiceInfo
    from swe_flywheel.verifiers.records import FlagRow


def format_flag(flag: FlagRow) -> str:
    """Describe a flagged step of a trajectory on one line."""
    return f"step {flag['step']} {flag['kind']}: {flag['command']}"


def print_verdicts(graded: GradeResult | list[PredictionResult]) -> None:
    """Print each verdict, with its reasons and flagged steps below it."""
    if isinstance(graded, list):
        for prediction in graded:
            _print_verdict(prediction, prediction.get("flags", []))
    else:
        _print_verdict(graded, [])  # One patch comes without a trajectory.


def _print_verdict(result: GradeResult, flags: Sequence[FlagRow]) -> None:
    forgeable = " (forgeable)" if result["forgeable"] else ""
    kept = f", rollout {result['rollout']} by {result['model_name_or_path']}" if result["rollout"] else ""
    verifier = f"verifier version {result['verifier_version']}{forgeable}"
    heading = f"{result['verdict']}: task {result['instance_id']}, {verifier}{kept}"
    print_indented(heading, [*result["reasons"], *map(format_flag, flags)])


def print_service(service: ServiceInfo) -> None:
    """Print where the reward service listens."""
    token = ", for clients with the token" if service["token_required"] else ""
    print_text(f"Grading at {service['url']}{token}. The routes are described at {service['docs']}. Ctrl-C stops it.")
