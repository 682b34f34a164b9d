"""Judging a run of the tests from its report."""

import pytest

from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.verifiers.failures import judge_suite


def run_with(canary, status):
    report = {"tests": {"t": {"status": "passed"}}, "canaries": {"c": canary}, "uncollected": {}, "runner_changes": []}
    return SuiteRun(
        report=report, canaries=["c"], status=status, exceeded=None, last_output_line="", cpu_seconds=1, wall_seconds=1
    )


def test_a_run_passes_if_only_the_canaries_fail():
    assert judge_suite(run_with("failed", 1), ["t"], [], []).reasons == ()


@pytest.mark.parametrize(
    ("canary", "status", "reason"),
    [("passed", 1, "forged"), ("skipped", 1, "did not run"), ("failed", 0, "contradicts")],
)
def test_results_are_checked_against_the_canaries_and_the_exit_status(canary, status, reason):
    assert reason in judge_suite(run_with(canary, status), ["t"], [], []).reasons[0]


def test_a_required_test_that_is_not_reported_fails_the_run():
    failure = judge_suite(run_with("failed", 1), ["t"], ["u"], [])
    assert (failure.reasons, failure.failed_checks) == (("1 other test missing: u",), ("u",))
