"""The calls that the oracle starts from: those of the tests, and the examples of the docs."""

import itertools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.excerpts import is_rewritten
from swe_flywheel.environments.execution.run_tests import RecordedCall, Recording, calls_of, function_of
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.oracle.seeds_from_docs import docstring_examples, manual_examples
from swe_flywheel.verifiers.oracle.seeds_from_tests import Scenarios

_OF_TARGETS, _OF_NEAR, _OF_OTHERS, _OF_DOCS = 100, 120, 120, 80
_TESTS_READ = 20
PRIVATE_NAME = re.compile(r"(?:\.|import )(_\w*[^\W_])\b")


class Seed(NamedTuple):
    code: str
    on_target: bool


def gather_seeds(grader: Grader, focus: Focus, chance: random.Random) -> list[Seed]:
    """The target tests' first."""
    case, recording = grader.case, load_recording(grader.home, grader.case.verifier.baseline)
    scenarios = Scenarios(grader.start, grader.gold, case.environment.recipe.roots)

    def calls(tests: Sequence[str], limit: int) -> list[RecordedCall]:
        functions = list({function_of(test): test for test in tests}.values())
        silent = [test for test in functions if not _asserts_a_value(recording, test)]
        read = list(dict.fromkeys([*silent, *functions]))[:_TESTS_READ]
        cut = [scenarios.of(test, 1 + limit // (2 * len(read))) for test in read]
        return _in_turn([calls_of(recording, tests, limit), _in_turn(cut, limit)], limit)

    every = case.verifier.fail_to_pass
    # When a new name stops a whole module from loading, only the tests that the commit wrote are about it.
    own = [test for test in every if case.task.is_historical and is_rewritten(grader.start, grader.gold, test)] or every
    others = sorted({*every, *case.pass_to_pass(grader.home)}.difference(own))
    near, around = _by_nearness(chance.sample(others, len(others)), own, recording, focus)
    documented = list(_documented(grader, focus))
    seeds = [Seed(call.code, True) for call in calls(own, _OF_TARGETS)]
    seeds += [Seed(code, True) for code, on_focus in documented if on_focus]
    rest = [calls(near, _OF_NEAR), calls(around, _OF_OTHERS)]
    rest += [[RecordedCall(code=code, role="asserted") for code, _ in documented[:_OF_DOCS]]]
    seeds += [Seed(call.code, False) for call in _in_turn(rest, _OF_NEAR + _OF_OTHERS + _OF_DOCS)]
    told = set(re.findall(r"\w+", case.verifier.statement))
    fair = [seed for seed in seeds if told.issuperset(PRIVATE_NAME.findall(seed.code))]
    return list({seed.code: seed for seed in reversed(fair)}.values())[::-1]


def _asserts_a_value(recording: Recording, test: str) -> bool:
    return test in recording.tests and any(call.role == "asserted" for call in recording.tests[test].calls)


def _is_useful(call: RecordedCall) -> bool:
    """A whole equality holds its expected value, and says less than its computed side does."""
    return call.role != "assertion" or " == " not in call.code.rpartition("\n")[2]


def _in_turn(queues: Iterable[Sequence[RecordedCall]], limit: int) -> list[RecordedCall]:
    return list(filter(_is_useful, filter(None, itertools.chain(*itertools.zip_longest(*queues)))))[:limit]


def _by_nearness(
    tests: list[str], targets: Sequence[str], recording: Recording, focus: Focus
) -> tuple[list[str], list[str]]:
    """Those that run the change, and the rest, the likeliest to run a changed file first."""
    places = {(path, function.lines.start) for path, function in focus.functions}
    changed = {index for index, place in enumerate(recording.functions) if place in places}
    beside = {index for index, (path, _) in enumerate(recording.functions) if path in focus.paths}
    modules = {test.partition("::")[0] for test in targets}

    def runs(test: str, functions: set[int]) -> bool:
        return test in recording.tests and not functions.isdisjoint(recording.tests[test].functions)

    rest = [test for test in tests if not runs(test, changed)]
    rest.sort(key=lambda test: (not runs(test, beside), test.partition("::")[0] not in modules))
    return [test for test in tests if runs(test, changed)], rest[: 4 * _TESTS_READ]


def _documented(grader: Grader, focus: Focus) -> Iterator[tuple[str, bool]]:
    """Each says whether it documents a changed function in a way that the agent can read."""
    roots, starts = grader.case.environment.recipe.roots, {(path, one.node.lineno) for path, one in focus.functions}
    for path in focus.paths:
        visible = {code for _, code in docstring_examples(grader.start, path, roots)}
        for line, code in docstring_examples(grader.gold, path, roots):
            yield code, (path, line) in starts and code in visible
    yield from ((code, False) for code in manual_examples(grader.start))
