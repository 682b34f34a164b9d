"""Choosing the sealed checks of a first version, among the calls that the target tests make."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.observations import Observation, Observer, agrees
from swe_flywheel.environments.outcomes import RecordedCall, Recording
from swe_flywheel.environments.records import Candidate, restores_the_original
from swe_flywheel.environments.statements import Example
from swe_flywheel.environments.syntax import parse
from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings import Kind
from swe_flywheel.verifiers.records import SealedCheck

_TRIED, _SEALED = 48, 4
_ROLES = ("asserted", "made", "assertion")


class Sealing(NamedTuple):
    checks: list[SealedCheck]
    examples: list[Example]
    forgeable: bool


def calls_of(recording: Recording, tests: Iterable[str], limit: int) -> list[RecordedCall]:
    """A stable sample of the tests' calls, those that were asserted on first."""
    calls = [call for test in tests if test in recording.tests for call in recording.tests[test].calls]
    calls.sort(key=lambda call: (_ROLES.index(call.role), stable_seed(call.code)))
    best: dict[str, RecordedCall] = {}
    for call in calls:
        best.setdefault(call.code, call)
    return list(itertools.islice((call for call in best.values() if _is_a_call(call.code)), limit))


@lru_cache(maxsize=8192)
def _is_a_call(code: str) -> bool:
    """The recording was made beside the source's own code, so it is checked like any input."""
    module = parse(code.encode(errors="replace"))
    return bool(module and module.body and isinstance(module.body[-1], ast.Expr))


def function_of(test: str) -> str:
    return test.partition("[")[0]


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
