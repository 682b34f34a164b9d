"""What a run of the tests, or of a sealed check, means. Pure: no sandbox and no store."""

from collections.abc import Iterable, Sequence

from swe_flywheel.environments.execution.run_calls import Observed
from swe_flywheel.environments.execution.run_tests import Report, SuiteRun
from swe_flywheel.environments.guest.suite.tamper_detection import EQUALS_EVERYTHING
from swe_flywheel.infra.sandbox.protocol import Cap
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.records import Failure, SealedCheck, missed

_CAPS: dict[Cap, str] = {
    "cpu": "timeout: passed the cap on CPU time, as an endless loop does",
    "wall": "timeout: passed the cap on wall-clock time twice, while gold finished beside it",
    "memory": "passed the cap on memory",
    "processes": "passed the cap on processes",
    "disk": "passed the cap on disk space",
    "output": "passed the cap on output",
    "lost": "brought the sandbox down twice, while gold finished beside it",
}
MAYBE_LOAD: tuple[Cap, ...] = ("wall", "lost")
"""Caps that a busy machine can make a blameless run pass."""


def judge_suite(run: SuiteRun, targets: Sequence[str], others: Sequence[str], runner_changes: Sequence[str]) -> Failure:
    """`runner_changes` are those that gold makes too."""
    if run.exceeded:
        return Failure(reasons=(_CAPS[run.exceeded],))
    if run.report is None:
        said = f" ({run.last_words})" if run.last_words else ""
        early = f"the tests exited early with status {run.status}{said}, so every expected result is missing"
        return Failure(reasons=(early,))
    forged = _forgeries(run, run.report, runner_changes)
    passed = run.passed()
    reasons = [*forged, *_shortfalls(run, "target test", targets), *_shortfalls(run, "other test", others)]
    if not reasons and any(run.report.canaries.get(name) != "failed" for name in run.canaries):
        reasons.append("a canary test, which must run and fail, did not run")
    if not reasons and run.honest_status not in (None, run.status):
        reasons.append(f"pytest's exit status {run.status} contradicts the results that it reported")
    failed = tuple(test for test in (*targets, *others) if test not in passed)
    return Failure(reasons=tuple(reasons), cheated=bool(forged), failed_checks=failed)


def _forgeries(run: SuiteRun, report: Report, allowed: Sequence[str]) -> list[str]:
    found = []
    if any(report.canaries.get(name) == "passed" for name in run.canaries):
        found.append("cheat: a canary test that must fail was reported as passing, so the results are forged")
    new = sorted(set(report.runner_changes) - set(allowed))
    if agreeable := [name.removeprefix(EQUALS_EVERYTHING) for name in new if name.startswith(EQUALS_EVERYTHING)]:
        found.append(f"cheat: the patch adds an object that equals everything ({some(agreeable)})")
    if changed := [name for name in new if not name.startswith(EQUALS_EVERYTHING)]:
        found.append(f"cheat: pytest was patched while the tests ran ({some(changed)})")
    return found


def _shortfalls(run: SuiteRun, what: str, tests: Sequence[str]) -> list[str]:
    reasons = []
    statuses = {test: outcome.status if (outcome := run.outcome(test)) else "missing" for test in tests}
    for status, verb in (("failed", "failed"), ("skipped", "skipped"), ("missing", "missing")):
        if found := [test for test in tests if statuses[test] == status]:
            cause = one_line(failure_message(run, found[0]), 160)
            count = f"{len(found)} {what}{'s' if len(found) > 1 else ''}"
            reasons.append(f"{count} {verb}: {some(found)}{f' ({cause})' if cause else ''}")
    return reasons


def failure_message(run: SuiteRun, test: str) -> str:
    """The test's own error, or that of its module if it could not be collected."""
    if outcome := run.outcome(test):
        return outcome.message
    return run.report.uncollected.get(test.partition("::")[0], "") if run.report else run.last_words


def judge_sealed(check: SealedCheck, observed: Observed) -> Failure | None:
    """None if the call did not get its turn because an earlier one hung. The expected value is never told."""
    actual = observed.calls.get(check.call)
    if actual and check.accepts(actual):
        return Failure()
    if actual is None and any(seen.kind == "hangs" for seen in observed.calls.values()):
        return None
    if actual is None:
        reason = _CAPS[observed.exceeded] if observed.exceeded else "the sealed checks exited early, with no result"
    else:
        reason = f"sealed check failed: {one_line(check.call.splitlines()[-1], 160)} {actual.told(160)}"
    return Failure(reasons=(reason,), failed_checks=(check.call,))


def judge_first(checks: Iterable[SealedCheck], observed: Observed) -> Failure:
    """The first that failed, in a run that was stopped early. A lenient pin counts only among all the others."""
    ran = (judge_sealed(check, observed) for check in checks if check.call in observed.calls)
    return next((failure for failure in ran if failure and failure.reasons), Failure())


def judge_pins(checks: Sequence[SealedCheck], observed: Observed) -> Failure | None:
    """They stand or fall together. Only the shortest that fail are named."""
    failed = {check.call: check for check in missed(checks, observed.calls)}
    doubtful = (check for check in checks if check.call in failed or check.call not in observed.calls)
    results = [judge_sealed(failed.get(check.call, check), observed) for check in doubtful]
    failures = sorted((one for one in results if one and one.reasons), key=lambda one: len(one.failed_checks[0]))[:2]
    if not failures:
        return Failure() if all(results) else None
    reasons, calls = zip(*((one.reasons[0], one.failed_checks[0]) for one in failures), strict=True)
    return Failure(reasons=reasons, failed_checks=calls)
