"""Finding the tests whose outcome depends on chance or on the machine's load, by running gold many times."""

import ast
import itertools
import math
import posixpath
import re
import time
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import find_test_definition
from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.execution.recordings import Recording
from swe_flywheel.environments.execution.run_tests import (
    Shortcut,
    find_tests_failing_when_stalled,
    run_rounds,
    run_suite,
)
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.trees import content, folders_of
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Limits

ROUNDS = 48
"""How often a test is repeated. One that passes three times in four passes them all once in a million tries."""
_QUICK_SECONDS = 2
"""The least time that is spent on repeating tests that only look as if they could be flaky."""
_PATIENT_SECONDS = 15
"""The time that is spent on repeating tests once one has been seen to flip."""
_RANDOMNESS = re.compile(
    rb"urandom|secrets|uuid[14]|Random\(\)|SystemRandom|seed\((None)?\)|default_rng\(\)|(np|numpy)\.random|Thread|getpid"
    rb"|Math\.random|randomBytes|randomUUID|RANDOM"
)
"""Sources of chance. The module `random` is not one, since it is seeded before each test."""
_CLOCK = re.compile(rb"\b((time|monotonic|perf_counter|process_time)(_ns)?|now|utcnow|timeit|\w*timer)\(")
_WAITING = re.compile(rb"\b(sleep|timeout|wait_for|Thread|Popen|Process|setTimeout)\b")


class Repeater(NamedTuple):
    """Runs a few tests again and again."""

    home: Home
    environment: Environment
    limits: Limits
    shortcut: Shortcut | None = None
    fresh_sandboxes: bool = False
    """Give each round a sandbox of its own. Otherwise a runner that can forks for each, and so imports only once."""

    def rounds(self, tree: Tree, tests: Collection[str], most: int, seconds: float | None = None) -> list[set[str]]:
        """Run the tests up to `most` times, and return those that passed in each round.

        No round but the first starts after `seconds`.
        """
        home, environment = self.home, self.environment
        only = sorted(tests)
        if supports(environment.recipe, Feature.REPEATS) and not self.fresh_sandboxes:
            limits = self.limits.plus(seconds or 0)
            return run_rounds(home, environment, tree, limits, only, most, shortcut=self.shortcut, seconds=seconds)
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        rounds: list[set[str]] = []
        while not rounds or (len(rounds) < most and time.monotonic() < deadline):
            rounds.append(run_suite(home, environment, tree, self.limits, only=only, shortcut=self.shortcut).passed())
        return rounds

    def round_backwards(self, tree: Tree, tests: Collection[str]) -> list[set[str]]:
        """Run the tests' whole files once, from the last test to the first, and report it as `rounds` does.

        There is no round if the runner cannot reorder its tests.
        """
        files = sorted({TestId(test).path for test in tests})
        return run_rounds(self.home, self.environment, tree, self.limits, files, rounds=1, backwards=True)

    def flaky(self, tree: Tree, tests: Collection[str], seconds: float) -> set[str]:
        """Repeat the tests for about `seconds`, and return those that pass in only some rounds."""
        if not tests:
            return set()
        rounds = self.rounds(tree, tests, ROUNDS, seconds)
        ever_passed = set[str]().union(*rounds)
        return {test for test in tests if test in ever_passed and fails_on_its_own(test, rounds)}

    def timing_dependent(self, tree: Tree, tests: Collection[str]) -> set[str]:
        """Return the tests that assert on elapsed time: they pass, unless the machine stalls while they measure."""
        files = {TestId(test).path for test in tests}
        clock_files = {path for path in files if _is_python_test(path) and _CLOCK.search(content(tree, path))}
        helper_reads_clock = any(_CLOCK.search(tree[path].data) for path in _helpers_near(tree, tests))
        suspected = sorted(test for test in tests if helper_reads_clock or TestId(test).path in clock_files)
        if not suspected:
            return set()
        failed = find_tests_failing_when_stalled(self.home, self.environment, tree, self.limits, suspected)
        if not failed:
            return set()
        # A test that fails without the rest of the suite has not shown that the stall was the cause.
        passed_without_stall = set[str]().union(*self.rounds(tree, failed, 1, 0))
        return failed & passed_without_stall


def find_lucky_passes(
    repeater: Repeater,
    gold: Tree,
    runs: Sequence[SuiteRun],
    passing: Collection[str],
    recording: Recording,
    is_scoped: bool = False,
) -> set[str]:
    """Find flaky tests, above all among those `passing` in all of gold's `runs`, by repeating the likely ones.

    These are the tests in the file of one that flipped between the runs, and the quick ones that may use randomness or
    a clock. If tests flipped in several files, any test may be flaky, so all are repeated. Mere suspects get as much
    time as a run of the suite takes, or only a little if the runs were of a scope.
    """
    passes = [run.passed() for run in runs]
    flipped = {
        test for test in set.union(*passes) - set.intersection(*passes) if all(run.outcome(test) for run in runs)
    }
    flipped_files = {TestId(test).path for test in flipped}
    neighbours = {test for test in passing if TestId(test).path in flipped_files}
    others = set(passing) - neighbours
    budget = _QUICK_SECONDS if is_scoped else max(_QUICK_SECONDS, runs[-1].cpu_seconds)

    flaky = repeater.flaky(gold, neighbours | flipped, _PATIENT_SECONDS)
    flaky |= repeater.flaky(
        gold, _affordable(possibly_flaky_tests(gold, others, recording), runs[-1], budget), 2 * budget
    )
    if len(flipped_files) > 1:
        flaky |= repeater.flaky(gold, others - flaky, _PATIENT_SECONDS)

    # A test that flips between runs, and not between forks, got its randomness when it was imported.
    unexplained_files = {TestId(test).path for test in flipped - flaky}
    to_import_again = {
        test for test in passing if TestId(test).path in unexplained_files or is_random_on_import(gold, test)
    }
    seconds = _PATIENT_SECONDS if unexplained_files else budget
    return flaky | repeater._replace(fresh_sandboxes=True).flaky(gold, to_import_again - flaky, seconds)


def _affordable(tests: Sequence[str], run: SuiteRun, seconds: float) -> list[str]:
    """Take as many of the first tests as can all be repeated within `seconds`, going by their times in `run`."""
    totals = itertools.accumulate(ROUNDS * outcome.seconds for test in tests if (outcome := run.outcome(test)))
    return [test for test, total in zip(tests, totals, strict=True) if total <= seconds]


def fails_on_its_own(test: str, rounds: Sequence[set[str]]) -> bool:
    """Tell whether a test failed in some round for a reason other than its own earlier run.

    Rounds share their files, so a test that passes only the first has failed on what it left behind.
    """
    passes = [test in passed for passed in rounds]
    if all(passes):
        return False
    passes_only_first = passes[0] and not any(passes[1:])
    return not passes_only_first


def possibly_flaky_tests(gold: Tree, tests: Collection[str], recording: Recording) -> list[str]:
    """List the tests that may use randomness or a clock, the likeliest first. Tests that sleep are left out.

    The likeliest use one in their own text. The others lie in a file that uses randomness, or may call into one.
    """

    @cache
    def is_random(path: str) -> bool:
        return (path.endswith(".py") or is_test(path)) and bool(_RANDOMNESS.search(content(gold, path)))

    @cache
    def reads_clock(path: str) -> bool:
        return is_test(path) and bool(_CLOCK.search(content(gold, path)))

    helper_is_random = any(map(is_random, _helpers_near(gold, tests)))
    likely, possible = [], []
    for test in sorted(tests):
        path = TestId(test).path
        source = _source_of(gold, test) if is_random(path) or reads_clock(path) else b""
        if b"sleep" in source:
            continue
        if _RANDOMNESS.search(source) or _CLOCK.search(source):
            likely.append(test)
        elif helper_is_random or is_random(path) or any(map(is_random, _files_run(recording, test))):
            possible.append(test)
    return [*likely, *possible]


def is_load_sensitive(gold: Tree, test: str) -> bool:
    """Tell whether a test reads a clock, waits, or runs beside a thread or process, as far as its text shows."""
    source = _source_of(gold, test) or content(gold, TestId(test).path)
    return bool(_CLOCK.search(source) or _WAITING.search(source))


def is_random_on_import(gold: Tree, test: str) -> bool:
    """Tell whether a test's module uses randomness outside its functions, which a forked round does not repeat."""
    return _has_top_level_randomness(content(gold, TestId(test).path))


@lru_cache(maxsize=64)
def _has_top_level_randomness(source: bytes) -> bool:
    module = parse(source) if _RANDOMNESS.search(source) else None
    if module is None:
        return False
    statements = [node for node in module.body if isinstance(node, ast.Assign | ast.For)]
    return any(_RANDOMNESS.search(ast.unparse(node).encode(errors="replace")) for node in statements)


def _is_python_test(path: str) -> bool:
    return path.endswith(".py") and is_test(path)


def _helpers_near(tree: Tree, tests: Collection[str]) -> Iterator[str]:
    """Yield the Python files among the tests that define none, and so may be used by these tests.

    A helper in a folder that has other tests, and none of these at any depth, belongs to those.
    """
    ours = {"", *(folder for path in {TestId(test).path for test in tests} for folder in folders_of(path))}
    paths = list(filter(_is_python_test, tree))
    with_tests = {path for path in paths if b"def test" in tree[path].data}
    theirs = {posixpath.dirname(path) for path in with_tests} - ours
    return (path for path in paths if path not in with_tests and theirs.isdisjoint(folders_of(path)))


def _files_run(recording: Recording, test: str) -> list[str]:
    """List the files of the functions that ran during a test, if it was recorded."""
    if test not in recording.tests:
        return []
    return [recording.functions[index][0] for index in recording.tests[test].functions]


def _source_of(tree: Tree, test: str) -> bytes:
    """Return the text of a test's function, or nothing if it cannot be found."""
    function = find_test_definition(tree, test)
    if function is None:
        return b""
    lines = content(tree, TestId(test).path).splitlines()
    return b"\n".join(lines[function.lines.start - 1 : function.lines.stop - 1])
