"""Gathering what a first verifier says and seals: calls that show the symptom, and test errors where no call does."""

from collections.abc import Mapping, Sequence

from swe_flywheel.environments.analysis.excerpts import (
    added_passages,
    checks_side_effects,
    excerpt_of_test,
    is_new_or_changed_test,
)
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.preloading import RUNNER_ONLY
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.environments.statements.writer import Example, FailureExcerpt, Statement, StatementWriter
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.failures import calls_not_met, failure_message
from swe_flywheel.verifiers.mining.fail_to_pass import TargetEvidence
from swe_flywheel.verifiers.mining.sealed_checks import Sealing, choose_sealed_checks
from swe_flywheel.verifiers.records import SealedCheck

_MOST_EXPLAINED_TESTS = 6
_LONGEST_ERROR = 240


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
    locations = {test: _location_of(test, evidence.unfixed_run) for test in evidence.targets}
    # When a new name stops a whole module from loading, only the tests that the commit wrote are about it.
    written = [
        test for test in locations if candidate.is_historical and is_new_or_changed_test(start, gold, locations[test])
    ]
    relevant = {test: locations[test] for test in written or locations}

    sealing = Sealing(checks=[], examples=[], forgeable=True)
    has_recorded_calls = roles.language.can_call and supports(roles.recipe, Feature.RECORDING)
    if has_recorded_calls:
        recording = load_recording(observer.home, evidence.baseline)
        sealing = choose_sealed_checks(observer, candidate, start, gold, recording, list(relevant))
        _confirm_gold_passes(observer, gold, sealing.checks)
    if imported_statement:
        return Statement(imported_statement, one_line(imported_statement, 200)), sealing

    writer = StatementWriter(candidate, start, gold, roles, [*locations, *locations.values()])
    if not has_recorded_calls:
        return writer.write([], _failures_by_file(start, gold, roles, evidence)), sealing
    examples = writer.choose_examples(sealing.examples)
    unexplained = _tests_to_quote(candidate, gold, relevant, examples)
    errors = _explained_errors(observer, evidence.unfixed, unexplained)
    failures = [FailureExcerpt(errors[test], excerpt_of_test(start, gold, locations[test])) for test in unexplained]
    test_files = sorted({TestId(location).path for location in locations.values()})
    return writer.write(examples, failures, test_files), sealing


def _location_of(test: str, run: SuiteRun) -> str:
    """Return the `path::name` where a test's function is written, or its id if the run does not say."""
    outcome = run.outcome(test)
    return outcome.defined if outcome and outcome.defined else test


def _confirm_gold_passes(observer: Observer, gold: Tree, checks: list[SealedCheck]) -> None:
    """Run the sealed checks on gold a third time, as grading will, and raise `Rejected` if one fails."""
    failed = calls_not_met(checks, observer.observe(gold, [check.call for check in checks]))
    for check in checks:
        if check.call in failed:
            raise Rejected(RejectionReason.GOLD_IS_UNRELIABLE, f"the sealed check {check.call!r}")


def _tests_to_quote(
    candidate: Candidate, gold: Tree, locations: Mapping[str, str], examples: Sequence[Example]
) -> list[str]:
    """Choose one case of each test function whose requirements the examples do not convey.

    A synthetic bug needs just one symptom, so any example will do for all its tests.
    """
    if examples and not candidate.is_historical:
        return []
    conveyed = {example.test for example in examples}
    if candidate.is_historical:
        conveyed -= {TestId(test).function for test in locations if checks_side_effects(gold, locations[test])}
    first_cases: dict[str, str] = {}
    for test in locations:
        function = TestId(test).function
        if function not in conveyed:
            first_cases.setdefault(function, test)
    return sorted(first_cases.values())[:_MOST_EXPLAINED_TESTS]


def _explained_errors(observer: Observer, unfixed: Tree, tests: list[str]) -> dict[str, str]:
    """Run these tests without the fix once more, and return their errors with the values of failed assertions."""
    if not tests:
        return {}
    # Assertions are rewritten only if pytest is told so before it starts.
    shortcut = Shortcut(observer.preload._replace(depth=RUNNER_ONLY)) if observer.preload else None
    home, environment = observer.home, observer.environment
    run = run_suite(home, environment, unfixed, observer.limits, only=tests, explain=True, shortcut=shortcut)
    return {test: failure_message(run, test) for test in tests}


def _failures_by_file(start: Tree, gold: Tree, roles: Roles, evidence: TargetEvidence) -> list[FailureExcerpt]:
    """For a language that we do not parse, show what the commit added to each test file, with its targets' errors.

    If the targets' ids name none of the changed test files, any of those may hold them.
    """
    changed = [path for path, file in changes_between(start, gold).items() if file and roles.is_test(path)]
    targets = [TestId(test) for test in evidence.targets]
    by_file = {path: [test for test in targets if test.in_file and test.path == path] for path in changed}
    by_file = {path: tests for path, tests in by_file.items() if tests} or dict.fromkeys(changed, targets)
    return [
        FailureExcerpt(_summarise_errors(evidence.unfixed_run, tests), added_passages(start, gold, path))
        for path, tests in by_file.items()
    ]


def _summarise_errors(run: SuiteRun, tests: Sequence[str]) -> str:
    """Join the first two different errors of these tests."""
    errors = list(dict.fromkeys(failure_message(run, test) or "it does not run" for test in tests))[:2]
    return "; ".join(error if len(error) <= _LONGEST_ERROR else f"{error[:_LONGEST_ERROR]}..." for error in errors)
