"""Acting on the advisor's objections: a test is left open where it can be, and otherwise the statement asks for it."""

from collections.abc import Sequence

from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.audit.advice.fairness import can_be_left_open, relaxed_files, tests_to_drop
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.hardening.edits import with_notes, with_relaxed_tests, without_tests
from swe_flywheel.verifiers.hardening.statement_additions import with_requirements
from swe_flywheel.verifiers.records import UnfairTest, Verifier


def those_to_leave_open(context: TaskContext, unfair: Sequence[UnfairTest]) -> list[UnfairTest]:
    """List the objections that an edit of the tests can meet. There are none if a file cannot be edited."""
    chosen = [objection for objection in unfair if can_be_left_open(context, objection)]
    tests = context.with_own_tests(context.gold)
    return chosen if all(data != tests[path].data for path, data in relaxed_files(context, chosen).items()) else []


def left_open(context: TaskContext, unfair: Sequence[UnfairTest]) -> Verifier:
    """Return the verifier in which these assertions can no longer fail, and these whole tests are not required."""
    cause = f"assertions that the advisor found unfair, in {_name(unfair)}"
    relaxation = Relaxation(relaxed_files(context, unfair), {}, [], [cause], [])
    verifier = with_relaxed_tests(context.home.blobs, context.verifier, relaxation)
    return without_tests(verifier, tests_to_drop(context, unfair), "that the advisor found unfair").but(
        only_advice=True
    )


def asked_for(verifier: Verifier, leak_detector: LeakDetector, unfair: Sequence[UnfairTest]) -> Verifier:
    """Add each objection's sentence to the statement. Note those that have none, or whose sentence gives the fix."""
    unmended = [each for each in unfair if not (each.requirement and leak_detector.is_safe(each.requirement))]
    verifier = with_requirements(verifier, leak_detector, (each.requirement for each in unfair if each not in unmended))
    return with_notes(verifier, f"kept what the advisor found unfair, in {_name(unmended)}") if unmended else verifier


def _name(unfair: Sequence[UnfairTest]) -> str:
    return join_first_few(dict.fromkeys(objection.test for objection in unfair))
