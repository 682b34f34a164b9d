"""Trying a rewarded patch on the tests outside its task's scope, which grading has no time for."""

from swe_flywheel.environments.execution.run_tests import Budget
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.runners.results import Report
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.audit.overspecified_tests import explain_failures
from swe_flywheel.verifiers.baselines.scope import run_related
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.widening import edits_in, guards_among, run_outside_scope
from swe_flywheel.verifiers.records import Doubt, Judgement

_MOST_SUSPECTS = 200
_MOST_TAKEN_IN = 10
"""One broken test fails a patch, so a few are enough, and they keep every later grade quick."""


def find_broken_tests(grader: Grader, patch: bytes, seconds: float) -> Judgement | Doubt | None:
    """Run the rest of the suite on a patch for `seconds`, related tests first, and judge it by what it breaks.

    A test counts only if it passes on the starting tree and with gold, and if a verifier that requires it fails the
    patch. If it fails for something that the statement does not ask, such as a private name, a person has to decide.
    """
    context = grader.context
    tree = context.graded_tree(patch)
    run = run_outside_scope(context, tree, edits_in(context, tree), seconds)
    if run is None:
        return None
    if run.report is None:
        cause = run.exceeded or run.last_output_line
        return Doubt(kind="differs from gold", evidence=f"the tests outside the task's scope did not finish: {cause}")
    if not (suspects := _suspects(run.report)):
        return None
    unfixed = context.with_own_tests(context.graded_tree(b""))
    unfixed_run = run_related(context.home, context.environment, unfixed, suspects, Budget(seconds))
    guards = guards_among(context, sorted(unfixed_run.passed() - run.passed())[:_MOST_TAKEN_IN])
    if not guards.tests:
        return None
    stricter = grader.with_verifier(context.verifier.with_guards(guards))
    verdict = stricter.grade(patch)
    broken = tuple(test for test in guards.tests if test in verdict.failed_checks)
    if verdict.verdict != "fail" or not broken:
        return None
    evidence = f"it breaks tests outside the task's scope: {join_first_few(broken)}; {verdict.reasons[0]}"
    guards = guards.but(tests=broken)
    if relaxation := explain_failures(stricter.context, tree, broken):
        evidence = f"{evidence}; that traces to {'; '.join(relaxation.causes)}"
        return Doubt(kind="differs from gold", evidence=evidence, guards=guards)
    return Judgement(label="wrong", source="oracle", evidence=evidence, guards=guards)


def _suspects(report: Report) -> list[str]:
    """List the tests that failed in a run, one case of each function, and then the files that did not load."""
    failed = (test for test, outcome in report.tests.items() if outcome.status == "failed")
    by_function = {TestId(test).function: test for test in failed}
    return [*by_function.values(), *report.uncollected][:_MOST_SUSPECTS]
