"""Gathering what a first verifier says and seals: calls that show the symptom, and errors where no call does."""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import (
    added_passages,
    asks_more_than_values,
    excerpt_of_test,
    is_rewritten,
)
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.execution.run_tests import Recording, Shortcut, SuiteRun, function_of, run_suite
from swe_flywheel.environments.files.trees import Tree, changes_between
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.writer import Complaint, Statement, Writer
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.failures import failure_message
from swe_flywheel.verifiers.mining.sealed_checks import Sealing, seal
from swe_flywheel.verifiers.records import SealedCheck

_COMPLAINTS = 6


class Trees(NamedTuple):
    start: Tree
    gold: Tree
    empty: Tree
    """The starting source under the hidden tests."""


def describe(
    observer: Observer,
    roles: Roles,
    candidate: Candidate,
    trees: Trees,
    recording: Recording,
    targets: list[str],
    failed: SuiteRun,
    given: str = "",
) -> tuple[Statement, Sealing]:
    """A statement that is `given` stands as it is."""
    start, gold, _ = trees
    places = {test: (outcome and outcome.defined) or test for test in targets for outcome in [failed.outcome(test)]}
    writer = Writer(candidate, start, gold, roles, [*targets, *places.values()])
    theirs = Statement(given, one_line(given, 200)) if given else None
    if not roles.python:
        return theirs or writer.write([], _passages(trees, roles, targets, failed)), Sealing([], [], forgeable=True)
    # When a new name stops a whole module from loading, only the tests that the commit wrote are about it.
    own = [test for test in targets if candidate.is_historical and is_rewritten(start, gold, places[test])] or targets
    sealing = seal(observer, candidate, start, gold, recording, own)
    _confirm_sealed(observer, gold, sealing.checks)
    if theirs:
        return theirs, sealing
    shown = writer.choose(sealing.examples)
    told = {example.test for example in (shown if candidate.is_historical else sealing.examples) if shown}
    told -= {function_of(test) for test in own if candidate.is_historical and asks_more_than_values(gold, places[test])}
    unspoken = {function_of(test): test for test in reversed(own) if function_of(test) not in told}
    few = sorted(unspoken.values())[:_COMPLAINTS] if candidate.is_historical or not shown else []
    files = sorted({place.partition("::")[0] for place in places.values()})
    return writer.write(shown, _complaints(observer, trees, {test: places[test] for test in few}), files), sealing


def _complaints(observer: Observer, trees: Trees, places: dict[str, str]) -> list[Complaint]:
    if not places:
        return []
    # Assertions are rewritten only if pytest is told so before it starts.
    shortcut = observer.warmth and Shortcut(observer.warmth._replace(depth="pytest"))
    home, environment, only = observer.home, observer.environment, list(places)
    run = run_suite(home, environment, trees.empty, observer.limits, only=only, explain=True, shortcut=shortcut)
    return [
        Complaint(failure_message(run, test), excerpt_of_test(trees.start, trees.gold, place))
        for test, place in places.items()
    ]


def _passages(trees: Trees, roles: Roles, targets: Sequence[str], failed: SuiteRun) -> list[Complaint]:
    """One for each test file that the commit changed, and that may hold a target."""
    changed = [path for path, file in changes_between(trees.start, trees.gold).items() if file and roles.is_test(path)]
    holders = {path: [test for test in targets if test.startswith(f"{path}::")] for path in changed}
    holders = {path: tests for path, tests in holders.items() if tests} or {path: list(targets) for path in changed}
    return [
        Complaint(_errors(failed, tests), added_passages(trees.start, trees.gold, path))
        for path, tests in holders.items()
    ]


def _errors(run: SuiteRun, tests: Sequence[str]) -> str:
    errors = dict.fromkeys(failure_message(run, test) or "it does not run" for test in tests)
    return "; ".join(error if len(error) <= 240 else f"{error[:240]}..." for error in list(errors)[:2])


def _confirm_sealed(observer: Observer, gold: Tree, checks: list[SealedCheck]) -> None:
    """The third run of gold, made as grading makes it."""
    seen = observer.observe(gold, [check.call for check in checks]).calls
    for check in checks:
        if check.call not in seen or not check.accepts(seen[check.call]):
            raise Rejected("gold does not pass three times", f"the sealed check {check.call!r}")
