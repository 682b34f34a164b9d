"""Choosing the sealed checks of a first version, among the calls that the target tests make."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from swe_flywheel.environments.execution.run_calls import Observation, Observer, agrees
from swe_flywheel.environments.execution.run_tests import RecordedCall, Recording, calls_of, function_of
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.records import Candidate, restores_the_original
from swe_flywheel.environments.statements.writer import Example
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.verifiers.records import SealedCheck

_TRIED, _SEALED = 48, 4


class Sealing(NamedTuple):
    checks: list[SealedCheck]
    examples: list[Example]
    forgeable: bool


def _calls_in_turn(recording: Recording, tests: Sequence[str], limit: int) -> list[tuple[str, RecordedCall]]:
    """From each test function in turn, so that a long one does not speak for all."""
    functions = defaultdict(list)
    for test in tests:
        functions[function_of(test)].append(test)
    chosen = sorted(functions, key=stable_seed)[:limit]
    queues = [[(name, call) for call in calls_of(recording, functions[name], limit)] for name in chosen]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
    return list({call.code: (name, call) for name, call in in_turn}.values())[:limit]


def seal(
    observer: Observer, candidate: Candidate, start: Tree, gold: Tree, recording: Recording, targets: Sequence[str]
) -> Sealing:
    leads = [(code, RecordedCall(code=code, role="asserted")) for code in candidate.leads]
    calls = leads or _calls_in_turn(recording, targets, _TRIED if candidate.is_historical else _TRIED // 2)
    # The tests may not have looked at side effects, so a first version does not.
    expected = {code: one.bare() for code, one in observer.observe_gold(gold, [c.code for _, c in calls]).items()}
    actual = {code: one.bare() for code, one in observer.observe(start, list(expected)).calls.items()}
    options = [
        (strength, Example(call.code, actual[call.code], wanted, test))
        for test, call in calls
        if call.code in actual and not agrees(expected[call.code], actual[call.code])
        for strength, wanted in _fair_demands(candidate.kind, call, actual[call.code], expected[call.code])
    ]
    options.sort(key=lambda option: (option[0], len(option[1].code)))
    # Values say the most. Where there are any, the weaker kinds of check add nothing.
    best = ([option for option in options if option[0] == "a value" or leads] or options)[:_SEALED]
    checks = [SealedCheck(call=example.code, expected=example.expected) for _, example in best]
    # A bare true or false says less than the test's own text, which is then shown in its place.
    examples = [example for strength, example in options if strength != "guessable" or leads]
    return Sealing(checks, examples, all(strength == "guessable" for strength, _ in best))


def _fair_demands(
    kind: Kind, call: RecordedCall, actual: Observation, expected: Observation
) -> Iterable[tuple[str, Observation | None]]:
    """A mutation's gold is the original code, so all that it does stands. A commit's is one fix among many,
    so a check may ask no more than the test did. The strengths sort from best to worst."""
    if call.role == "assertion":
        if expected.form == 1:
            yield "guessable", expected
    elif expected.plain and (restores_the_original(kind) or call.role == "asserted"):
        yield "a value", expected
    elif restores_the_original(kind):
        yield "an object", expected
    elif actual.kind != "returns" and expected.kind == "returns":
        yield "guessable", None
