"""Gathering the calls that the search for inputs starts from: those of the tests, and the examples of the docs."""

import itertools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.excerpts import is_new_or_changed_test
from swe_flywheel.environments.execution.recordings import RecordedCall, Recording, sample_calls
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.seeds_from_docs import docstring_examples, manual_examples
from swe_flywheel.verifiers.oracle.seeds_from_tests import CallExtractor

PRIVATE_NAME = re.compile(r"(?:\.|import )(_\w*[^\W_])\b")
"""A use of a private attribute, or an import of a private name."""

_MOST_FROM_TARGETS = 100
_MOST_FROM_NEAR_TESTS = 120
_MOST_FROM_OTHER_TESTS = 120
_MOST_FROM_DOCS = 80
_MOST_TESTS_READ = 20


class Seed(NamedTuple):
    """A call to vary."""

    code: str
    on_target: bool
    """It comes from a target test, or documents a changed function in a way that the agent can read."""


def gather_seeds(context: TaskContext, focus: Focus, chance: random.Random) -> list[Seed]:
    """Gather a task's seeds, those on target first. None uses a private name that the statement does not give."""
    recording = load_recording(context.home, context.verifier.baseline)
    extractor = CallExtractor(context.start, context.gold, context.environment.recipe.roots)
    targets = _tests_about_the_change(context)
    others = sorted({*context.verifier.fail_to_pass, *context.case.pass_to_pass(context.home)}.difference(targets))
    near, around = _split_by_nearness(chance.sample(others, len(others)), targets, recording, focus)
    examples = list(_documented_examples(context, focus))

    seeds = [Seed(call.code, True) for call in _calls_from(targets, _MOST_FROM_TARGETS, recording, extractor)]
    seeds += [example for example in examples if example.on_target]
    other_calls = [
        _calls_from(near, _MOST_FROM_NEAR_TESTS, recording, extractor),
        _calls_from(around, _MOST_FROM_OTHER_TESTS, recording, extractor),
        [RecordedCall(code=example.code, role="asserted") for example in examples[:_MOST_FROM_DOCS]],
    ]
    limit = _MOST_FROM_NEAR_TESTS + _MOST_FROM_OTHER_TESTS + _MOST_FROM_DOCS
    seeds += [Seed(call.code, False) for call in _interleave(other_calls, limit)]

    stated = set(re.findall(r"\w+", context.verifier.statement))
    fair = [seed for seed in seeds if stated.issuperset(PRIVATE_NAME.findall(seed.code))]
    # A repeated call keeps the flag of its first occurrence, and the place of its last.
    return list({seed.code: seed for seed in reversed(fair)}.values())[::-1]


def _tests_about_the_change(context: TaskContext) -> list[str]:
    """List the targets that a commit wrote, or else all. Others may fail only because a new name breaks an import."""
    targets = context.verifier.fail_to_pass
    if not context.task.is_historical:
        return targets
    return [test for test in targets if is_new_or_changed_test(context.start, context.gold, test)] or targets


def _calls_from(tests: Sequence[str], limit: int, recording: Recording, extractor: CallExtractor) -> list[RecordedCall]:
    """Mix the tests' recorded calls with calls cut from their text. Tests with no recorded value are read first."""
    functions = list({TestId(test).function: test for test in tests}.values())
    unrecorded = [test for test in functions if not _asserts_a_value(recording, test)]
    to_read = list(dict.fromkeys([*unrecorded, *functions]))[:_MOST_TESTS_READ]
    extracted = [extractor.extract(test, 1 + limit // (2 * len(to_read))) for test in to_read]
    return _interleave([sample_calls(recording, tests, limit), _interleave(extracted, limit)], limit)


def _asserts_a_value(recording: Recording, test: str) -> bool:
    return test in recording.tests and any(call.role == "asserted" for call in recording.tests[test].calls)


def _is_useful(call: RecordedCall) -> bool:
    """Say whether a call is not a whole equality, which holds its expected value and says less than its other side."""
    return call.role != "assertion" or " == " not in call.code.rpartition("\n")[2]


def _interleave(queues: Iterable[Sequence[RecordedCall]], limit: int) -> list[RecordedCall]:
    """Take a call from each queue in turn, and keep the first `limit` that are useful."""
    in_turn = itertools.chain(*itertools.zip_longest(*queues))
    return [call for call in in_turn if call and _is_useful(call)][:limit]


def _split_by_nearness(
    tests: list[str], targets: Sequence[str], recording: Recording, focus: Focus
) -> tuple[list[str], list[str]]:
    """Return the tests that run a changed function, and some others, the likeliest to run a changed file first."""
    places = {(path, function.lines.start) for path, function in focus.functions}
    changed = {index for index, place in enumerate(recording.functions) if place in places}
    in_changed_files = {index for index, (path, _) in enumerate(recording.functions) if path in focus.paths}
    target_files = {TestId(test).path for test in targets}

    def runs(test: str, functions: set[int]) -> bool:
        return test in recording.tests and not functions.isdisjoint(recording.tests[test].functions)

    near = [test for test in tests if runs(test, changed)]
    others = [test for test in tests if not runs(test, changed)]
    others.sort(key=lambda test: (not runs(test, in_changed_files), TestId(test).path not in target_files))
    return near, others[: 4 * _MOST_TESTS_READ]


def _documented_examples(context: TaskContext, focus: Focus) -> Iterator[Seed]:
    """Yield the examples in the docstrings of the changed files, and then those in the manuals."""
    roots = context.environment.recipe.roots
    changed_functions = {(path, function.node.lineno) for path, function in focus.functions}
    for path in focus.paths:
        visible = {code for _, code in docstring_examples(context.start, path, roots)}
        for line, code in docstring_examples(context.gold, path, roots):
            yield Seed(code, on_target=(path, line) in changed_functions and code in visible)
    yield from (Seed(code, on_target=False) for code in manual_examples(context.start))
