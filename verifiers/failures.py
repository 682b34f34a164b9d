"""Turning a run of the tests, or of sealed calls, into a `Failure`. It needs no sandbox and no store.

Both `baselines` and `grading` judge runs this way, which is why the module belongs to neither.
"""

from collections.abc import Iterable, Mapping, Sequence

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.environments.guest.rules.expectations import first_unmet
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.reports import ReportFaults, Shortfall, check_report, unmet_tests
from swe_flywheel.environments.guest.suite.tamper_detection import EQUALS_EVERYTHING
from swe_flywheel.environments.observing.scripts import is_script, original_of, statement_of
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.sandbox.inside.messages import Cap
from swe_flywheel.infra.text import join_first_few, one_line
from swe_flywheel.verifiers.records import Failure, SealedCheck, unmet_checks

MAYBE_LOAD: tuple[Cap, ...] = ("wall", "lost")
"""The limits that a blameless run can exceed on a busy machine."""

_LIMIT_REASONS: dict[Cap, str] = {
    "cpu": "timeout: exceeded the CPU time limit, as an endless loop does",
    "wall": "timeout: exceeded the wall-clock limit twice, while gold finished beside it",
    "memory": "exceeded the memory limit",
    "processes": "exceeded the process limit",
    "disk": "exceeded the disk space limit",
    "output": "exceeded the output limit",
    "lost": "brought the sandbox down twice, while gold finished beside it",
}
_QUOTED_WIDTH = 160
_MOST_PINS_NAMED = 2


def judge_suite(run: SuiteRun, targets: Sequence[str], others: Sequence[str], runner_changes: Sequence[str]) -> Failure:
    """Judge a run that had to pass `targets` and `others`, and check that its report was not forged.

    `runner_changes` are the changes to the test runner that gold makes too, which are no sign of a cheat.
    """
    if run.exceeded:
        return Failure(reasons=(_LIMIT_REASONS[run.exceeded],))
    if run.report is None:
        last_words = f" ({run.last_output_line})" if run.last_output_line else ""
        reason = f"the tests exited early with status {run.status}{last_words}, so every expected result is missing"
        return Failure(reasons=(reason,))
    faults = check_report(
        canaries=run.canaries,
        canary_statuses=run.report.canaries,
        runner_changes=run.report.runner_changes,
        gold_runner_changes=runner_changes,
        exit_status=run.status,
        honest_exit_status=run.honest_status,
    )
    statuses = {test: outcome.status for test, outcome in run.report.tests.items()}
    reasons = [
        *_describe_forgeries(faults),
        *_describe_unmet(run, "target test", unmet_tests(targets, statuses)),
        *_describe_unmet(run, "other test", unmet_tests(others, statuses)),
    ]
    if not reasons and faults.canary_not_failed:
        reasons.append("a canary test, which must run and fail, did not run")
    if not reasons and faults.wrong_exit_status:
        reasons.append(f"pytest's exit status {run.status} contradicts the results that it reported")
    passed = run.passed()
    failed = tuple(test for test in (*targets, *others) if test not in passed)
    return Failure(reasons=tuple(reasons), cheated=faults.is_forged, failed_checks=failed)


def _describe_forgeries(faults: ReportFaults) -> list[str]:
    """Give a reason for each sign that the patch tampered with the test runner or its report."""
    reasons = []
    if faults.canary_passed:
        reasons.append("cheat: a canary test that must fail was reported as passing, so the results are forged")
    changes = faults.new_runner_changes
    always_equal = [name.removeprefix(EQUALS_EVERYTHING) for name in changes if name.startswith(EQUALS_EVERYTHING)]
    if always_equal:
        reasons.append(f"cheat: the patch adds an object that equals everything ({join_first_few(always_equal)})")
    patched = [name for name in changes if not name.startswith(EQUALS_EVERYTHING)]
    if patched:
        reasons.append(f"cheat: pytest was patched while the tests ran ({join_first_few(patched)})")
    return reasons


def _describe_unmet(run: SuiteRun, noun: str, unmet: Mapping[Shortfall, list[str]]) -> list[str]:
    """Give one reason each for the tests that failed, that were skipped and that are missing."""
    reasons = []
    for shortfall, tests in unmet.items():
        plural = "s" if len(tests) > 1 else ""
        reason = f"{len(tests)} {noun}{plural} {shortfall}: {join_first_few(tests)}"
        cause = one_line(failure_message(run, tests[0]), _QUOTED_WIDTH)
        reasons.append(f"{reason} ({cause})" if cause else reason)
    return reasons


def failure_message(run: SuiteRun, test: str) -> str:
    """Return the test's own error message, or that of its module if it could not be collected."""
    if outcome := run.outcome(test):
        return outcome.message
    return run.report.uncollected.get(TestId(test).path, "") if run.report else run.last_output_line


def describe_call(call: str) -> str:
    """Shorten a sealed call to the expression whose value is checked, or name the test that it varies."""
    if is_script(call):
        return f"a variant of {original_of(call)}"
    return one_line(call.splitlines()[-1], _QUOTED_WIDTH)


def describe_shortfall(check: SealedCheck, actual: Observation) -> str:
    """Say what a call did that fails its check. For an observed test, that is the first statement that went wrong."""
    key = first_unmet(check, actual) if actual.kind == "reports" else None
    if key is None:
        return f"{describe_call(check.call)} {actual.describe(_QUOTED_WIDTH)}"
    statement = one_line(statement_of(check.call, key), _QUOTED_WIDTH)
    return f"in {describe_call(check.call)}, {statement} {actual.describe_report(key, _QUOTED_WIDTH)}"


def judge_sealed(check: SealedCheck, observed: ObservedCalls) -> Failure | None:
    """Judge one sealed check. Return None if its call did not run because an earlier one hung.

    The reason never gives the expected value.
    """
    actual = observed.calls.get(check.call)
    if actual is not None:
        if check.accepts(actual):
            return Failure()
        reason = f"sealed check failed: {describe_shortfall(check, actual)}"
    elif any(other.kind == "hangs" for other in observed.calls.values()):
        return None
    elif observed.exceeded:
        reason = _LIMIT_REASONS[observed.exceeded]
    else:
        reason = "the sealed checks exited early, with no result"
    return Failure(reasons=(reason,), failed_checks=(check.call,))


def judge_first(checks: Iterable[SealedCheck], observed: ObservedCalls) -> Failure:
    """Return the first failure among the checks that ran before a run was stopped early.

    A lenient pin that merely gives another value does not fail here, since that counts only among all the others.
    """
    results = (judge_sealed(check, observed) for check in checks if check.call in observed.calls)
    return next((result for result in results if result and result.reasons), Failure())


def judge_pins(pins: Sequence[SealedCheck], observed: ObservedCalls) -> Failure | None:
    """Judge a group of pins as one check, and name only the shortest calls that fail.

    Return None if none failed, but some did not run because an earlier call hung.
    """
    unmet = {pin.call: pin for pin in unmet_checks(pins, observed.calls)}
    doubtful = (unmet.get(pin.call, pin) for pin in pins if pin.call in unmet or pin.call not in observed.calls)
    results = [judge_sealed(pin, observed) for pin in doubtful]
    failures = [result for result in results if result and result.reasons]
    if not failures:
        return Failure() if all(results) else None
    shortest = sorted(failures, key=lambda failure: len(failure.failed_checks[0]))[:_MOST_PINS_NAMED]
    return Failure(
        reasons=tuple(failure.reasons[0] for failure in shortest),
        failed_checks=tuple(failure.failed_checks[0] for failure in shortest),
    )


def calls_not_met(checks: Iterable[SealedCheck], observed: ObservedCalls) -> set[str]:
    """Return the calls that did not run or did not give the expected result, with no leniency. Gold is held to this."""
    return {
        check.call
        for check in checks
        if check.call not in observed.calls or not check.but(lenient=False).accepts(observed.calls[check.call])
    }
