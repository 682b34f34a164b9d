"""Choosing the sealed checks of a task's first verifier, among the calls that its target tests make."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.recordings import RecordedCall, Recording, sample_calls
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.records import Candidate, restores_the_original
from swe_flywheel.environments.statements.examples import Call
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.verifiers.records import SealedCheck

_MOST_CALLS_OF_COMMIT = 48
_MOST_CALLS_OF_SYNTHETIC = 24
_MOST_CHECKS = 4


class CheckStrength(IntEnum):
    """How hard it is to pass a sealed check without fixing the bug. Greater is harder."""

    GUESSABLE = 1
    """The call need only be true, or not raise."""
    OBJECT = 2
    """It must give an object of the project's own classes."""
    VALUE = 3
    """It must give plain data."""


class Sealing(NamedTuple):
    """The sealed checks that were chosen for a task, and the examples that its statement may show."""

    checks: list[SealedCheck]
    examples: list[Call]
    """The best first."""
    forgeable: bool
    """No check is stronger than guessable."""


class _PossibleCheck(NamedTuple):
    strength: CheckStrength
    example: Call


def choose_sealed_checks(
    observer: Observer, candidate: Candidate, start: Tree, gold: Tree, recording: Recording, targets: Sequence[str]
) -> Sealing:
    """Run the recorded calls of the target tests on both trees, and seal the strongest of those that differ.

    A task of several bugs brings one call for each of them, and all of those are kept.
    """
    if candidate.leads:
        calls = [(code, RecordedCall(code=code, role="asserted")) for code in candidate.leads]
    else:
        limit = _MOST_CALLS_OF_COMMIT if candidate.is_historical else _MOST_CALLS_OF_SYNTHETIC
        calls = _sample_calls(recording, targets, limit)
    possible = _possible_checks(observer, candidate.kind, start, gold, calls)
    possible.sort(key=lambda check: (-check.strength, len(check.example.code)))
    if candidate.leads:
        sealed = shown = possible
    else:
        # Where there are checks of values, the weaker kinds add nothing.
        sealed = [check for check in possible if check.strength is CheckStrength.VALUE] or possible
        # A bare true or false says less than a script cut from the test, which is then shown in its place.
        shown = [check for check in possible if check.strength is not CheckStrength.GUESSABLE]
    sealed = sealed[:_MOST_CHECKS]
    return Sealing(
        checks=[SealedCheck(call=check.example.code, expected=check.example.expected) for check in sealed],
        examples=[check.example for check in shown],
        forgeable=all(check.strength is CheckStrength.GUESSABLE for check in sealed),
    )


def _sample_calls(recording: Recording, tests: Sequence[str], limit: int) -> list[tuple[str, RecordedCall]]:
    """Take up to `limit` distinct calls, each with its test function. The functions take turns, long or short."""
    cases_by_function = defaultdict(list)
    for test in tests:
        cases_by_function[str(TestId(test).function)].append(test)
    queues = [
        [(function, call) for call in sample_calls(recording, cases_by_function[function], limit)]
        for function in sorted(cases_by_function, key=stable_seed)[:limit]
    ]
    interleaved = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
    by_code = {call.code: (function, call) for function, call in interleaved}
    return list(by_code.values())[:limit]


def _possible_checks(
    observer: Observer, kind: Kind, start: Tree, gold: Tree, calls: Sequence[tuple[str, RecordedCall]]
) -> list[_PossibleCheck]:
    """Run the calls on both trees, and make a check of each whose results differ in a way that is fair to require."""
    on_gold = observer.observe_gold(gold, [call.code for _, call in calls])
    on_start = observer.observe(start, list(on_gold)).calls
    checks = []
    for function, call in calls:
        if call.code not in on_start:
            continue
        # The tests may not have looked at side effects, so a first verifier does not.
        actual = on_start[call.code].without_side_effects()
        expected = on_gold[call.code].without_side_effects()
        if not agrees(expected, actual) and (check := _fair_check(kind, function, call, actual, expected)):
            checks.append(check)
    return checks


def _fair_check(
    kind: Kind, function: str, call: RecordedCall, actual: Observation, expected: Observation
) -> _PossibleCheck | None:
    """Decide how much of gold's result `expected` a patch can fairly be asked for, if anything.

    A mutation's gold is the original code, so all that it does can be required. A commit's gold is one fix among many,
    so a check may ask no more than the test did.
    """
    example = Call(call.code, actual, expected, function)
    if call.role == "assertion":
        return _PossibleCheck(CheckStrength.GUESSABLE, example) if expected.form == 1 else None
    if expected.plain and (restores_the_original(kind) or call.role == "asserted"):
        return _PossibleCheck(CheckStrength.VALUE, example)
    if restores_the_original(kind):
        return _PossibleCheck(CheckStrength.OBJECT, example)
    if actual.kind != "returns" and expected.kind == "returns":
        return _PossibleCheck(CheckStrength.GUESSABLE, example._replace(expected=None))
    return None
