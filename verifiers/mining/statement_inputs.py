"""Gathering what a first verifier says and seals: recorded calls, examples that were run, and the tests' errors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from swe_flywheel.environments.analysis.excerpts import checks_side_effects, is_new_or_changed_test
from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.candidates.hidden_tests import without_tests
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.preloading import RUNNER_ONLY
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.environments.statements.example_search import Candidates, Checkout, find_examples
from swe_flywheel.environments.statements.examples import Call
from swe_flywheel.environments.statements.graded_tests import GradedTests
from swe_flywheel.environments.statements.reproductions.scripts import FailingTest, scripts_for
from swe_flywheel.environments.statements.writer import Statement, StatementWriter, gist_of
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.failures import calls_not_met, failure_message
from swe_flywheel.verifiers.mining.fail_to_pass import TargetEvidence
from swe_flywheel.verifiers.mining.sealed_checks import Sealing, choose_sealed_checks
from swe_flywheel.verifiers.records import SealedCheck

_MOST_TESTS = 6
"""How many test functions are searched for an example, or run again for their errors."""


def describe_and_seal(
    observer: Observer,
    roles: Roles,
    candidate: Candidate,
    start: Tree,
    gold: Tree,
    evidence: TargetEvidence,
    imported_statement: str = "",
) -> tuple[Statement, Sealing]:
    """Choose a candidate's sealed checks and write its statement. An `imported_statement` is kept as it is."""
    changed_files = [path for path in changes_between(start, gold) if path.endswith(".py") and roles.is_test(path)]
    locations = {test: _location_of(test, evidence.unfixed_run, gold, changed_files) for test in evidence.targets}
    # When a new name stops a whole module from loading, only the tests that the commit wrote are about it.
    written = [
        test for test in locations if candidate.is_historical and is_new_or_changed_test(start, gold, locations[test])
    ]
    relevant = {test: locations[test] for test in written or locations}

    sealing = Sealing(checks=[], examples=[], forgeable=True)
    if roles.language.can_call and supports(roles.recipe, Feature.RECORDING):
        recording = load_recording(observer.home, evidence.baseline)
        sealing = choose_sealed_checks(observer, candidate, start, gold, recording, list(relevant))
        _confirm_gold_passes(observer, gold, sealing.checks)
    if imported_statement:
        return Statement(imported_statement, one_line(imported_statement, 200)), sealing

    writer = StatementWriter(candidate, start, gold, roles, [*locations, *locations.values()])
    graded = GradedTests(start, gold, roles, locations, relevant)
    calls = writer.choose_calls(sealing.examples)
    errors = [failure_message(evidence.unfixed_run, test) or "it does not run" for test in relevant]
    if calls and not candidate.is_historical:  # Choosing the sealed checks has run them on both trees.
        return writer.write([call.as_example() for call in calls], errors, graded, gist_of(calls[0])), sealing

    failing = _failing_tests(relevant, evidence.unfixed_run, calls)
    examples = []
    if roles.language.can_parse:
        visible = start if candidate.is_historical else without_tests(start, gold, locations, roles.is_test)
        checkout = Checkout(observer.home, observer.environment, visible, gold, roles)
        candidates = [_candidates(test, calls, start, gold, roles) for test in failing]
        examples = writer.choose_examples(find_examples(checkout, candidates, writer.can_show), graded)
    if not (examples and candidate.is_historical) and supports(roles.recipe, Feature.SURVEY):
        errors = [*_explained_errors(observer, evidence.unfixed, [test.ids[0] for test in failing]), *errors]
    gist = next((gist_of(call) for call in calls if call.as_example() in examples), "")
    return writer.write(examples, errors, graded, gist), sealing


def _location_of(test: str, run: SuiteRun, gold: Tree, changed_files: Sequence[str]) -> str:
    """Return the `path::name` where a test's function is written, or else its id.

    If the run names no place, or only a wrapper, and the id names no file, the function is looked for by its name.
    """
    outcome = run.outcome(test)
    if outcome and outcome.defined and "<locals>" not in outcome.defined:
        return outcome.defined
    if TestId(test).path in gold:
        return test
    functions = ((path, function) for path in changed_files for function in definitions(content(gold, path)))
    name = TestId(test).function.last_part
    return next((TestId.of(path, function.name) for path, function in functions if function.node.name == name), test)


def _confirm_gold_passes(observer: Observer, gold: Tree, checks: list[SealedCheck]) -> None:
    """Run the sealed checks on gold a third time, as grading will, and raise `Rejected` if one fails."""
    failed = calls_not_met(checks, observer.observe(gold, [check.call for check in checks]))
    for check in checks:
        if check.call in failed:
            raise Rejected(RejectionReason.GOLD_IS_UNRELIABLE, f"the sealed check {check.call!r}")


def _failing_tests(locations: Mapping[str, str], run: SuiteRun, calls: Sequence[Call]) -> list[FailingTest]:
    """Group tests by their function, and return the first few. Those that made one of these calls come first."""
    cases_by_function = defaultdict(list)
    for test in locations:
        cases_by_function[TestId(test).function].append(test)
    callers = {call.test for call in calls}
    functions = sorted(cases_by_function, key=lambda function: function not in callers)[:_MOST_TESTS]
    groups = [cases_by_function[function] for function in functions]
    return [FailingTest(locations[cases[0]], cases, failure_message(run, cases[0])) for cases in groups]


def _candidates(test: FailingTest, calls: Sequence[Call], start: Tree, gold: Tree, roles: Roles) -> Candidates:
    """Gather a test's recorded calls and its scripts. A call does not convey a warning, or a use of a mock."""
    own_calls = [call for call in calls if call.test == TestId(test.ids[0]).function]
    return Candidates(
        [] if checks_side_effects(gold, test.location) else own_calls, scripts_for(test, start, gold, roles)
    )


def _explained_errors(observer: Observer, unfixed: Tree, tests: list[str]) -> list[str]:
    """Run these tests without the fix once more, and return their errors with the values of failed assertions."""
    # Assertions are rewritten only if pytest is told so before it starts.
    shortcut = Shortcut(observer.preload._replace(depth=RUNNER_ONLY)) if observer.preload else None
    home, environment = observer.home, observer.environment
    run = run_suite(home, environment, unfixed, observer.limits, only=tests, explain=True, shortcut=shortcut)
    return [failure_message(run, test) for test in tests]
