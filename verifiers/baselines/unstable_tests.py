"""Finding the tests whose outcome is chance or depends on the machine's load, by running gold many times."""

import ast
import re
import time
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import definition_of
from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.execution.run_tests import Recording, Shortcut, fail_when_stalled, run_rounds, run_suite
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.path_kinds import is_test
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Limits

ROUNDS = 48
"""A test that passes three times in four gets through them all once in a million tries."""
# `random` itself is seeded before each test.
_CHANCE = re.compile(
    rb"urandom|secrets|uuid[14]|Random\(\)|SystemRandom|seed\((None)?\)|default_rng\(\)|(np|numpy)\.random|Thread|getpid"
    rb"|Math\.random|randomBytes|randomUUID|RANDOM"
)
_CLOCK = re.compile(rb"\b((time|monotonic|perf_counter|process_time)(_ns)?|now|utcnow|timeit|\w*timer)\(")
_WAITING = re.compile(rb"\b(sleep|timeout|wait_for|Thread|setTimeout)\b")


class Repeater(NamedTuple):
    """Runs a few tests again and again."""

    home: Home
    environment: Environment
    limits: Limits
    shortcut: Shortcut | None = None
    afresh: bool = False
    """Each round has a sandbox of its own. Otherwise pytest forks for each, which is quick but imports only once."""

    def rounds(self, tree: Tree, tests: Collection[str], most: int, seconds: float) -> list[set[str]]:
        """The tests that passed in each round. No round starts after `seconds`."""
        home, environment, limits, only = self.home, self.environment, self.limits, sorted(tests)
        if environment.recipe.runner == "pytest" and not self.afresh:
            longer = limits.plus(seconds)
            return run_rounds(home, environment, tree, longer, only, most, shortcut=self.shortcut, seconds=seconds)
        found, deadline = list[set[str]](), time.monotonic() + seconds
        while not found or (len(found) < most and time.monotonic() < deadline):
            found.append(run_suite(home, environment, tree, limits, only=only, shortcut=self.shortcut).passed())
        return found

    def flaky(self, tree: Tree, tests: Collection[str], seconds: float) -> set[str]:
        """Those of `tests` that pass in only some rounds."""
        rounds = self.rounds(tree, tests, ROUNDS, seconds) if tests else []
        return {test for test in tests if fails_unaided(test, rounds) and any(test in passed for passed in rounds)}

    def timed(self, tree: Tree, tests: Collection[str]) -> set[str]:
        """Those of `tests` that assert on elapsed time: they pass, unless the machine stalls while they measure."""
        if self.environment.recipe.runner != "pytest":
            return set()
        clocked = {path for path, file in tree.items() if _is_python_test(path) and _CLOCK.search(file.data)}
        helpers = any(b"def test" not in tree[path].data for path in clocked)
        chosen = sorted(test for test in tests if helpers or module_of(test) in clocked)
        failed = fail_when_stalled(self.home, self.environment, tree, self.limits, chosen) if chosen else set()
        # One that fails without the rest of the suite has not shown that the stall was the cause.
        return failed & set[str]().union(*self.rounds(tree, failed, 1, 0)) if failed else failed


def module_of(test: str) -> str:
    return test.partition("::")[0]


def fails_unaided(test: str, rounds: Sequence[set[str]]) -> bool:
    """Rounds share their files, so a test that passes only the first has tripped over what it left."""
    passes = [test in passed for passed in rounds]
    return not all(passes) and passes != [True] + [False] * (len(passes) - 1)


def suspects(gold: Tree, tests: Collection[str], recording: Recording) -> list[str]:
    """The tests that may draw on chance or a clock, with those that plainly do first."""
    chancy = {path for path, file in gold.items() if _may_be_run(path) and _CHANCE.search(file.data)}
    clocked = {path for path, file in gold.items() if is_test(path) and _CLOCK.search(file.data)}
    helpers = any(_is_python_test(path) and b"def test" not in gold[path].data for path in chancy)
    plain, possible = [], []
    for test in sorted(tests):
        path, ran = module_of(test), recording.tests[test].functions if test in recording.tests else ()
        text = _text(gold, test) if path in chancy or path in clocked else b""
        if b"sleep" in text:
            continue
        if _CHANCE.search(text) or _CLOCK.search(text):
            plain.append(test)
        elif helpers or path in chancy or any(recording.functions[index][0] in chancy for index in ran):
            possible.append(test)
    return [*plain, *possible]


def may_feel_load(gold: Tree, test: str) -> bool:
    """Whether the test reads a clock or waits for something, as far as its text shows."""
    text = _text(gold, test) or content(gold, module_of(test))
    return bool(_CLOCK.search(text) or _WAITING.search(text))


def draws_on_import(gold: Tree, test: str) -> bool:
    """Whether the test's module draws on chance outside its functions, where repeating the test does not draw again."""
    return _draws_on_import(content(gold, module_of(test)))


@lru_cache(maxsize=64)
def _draws_on_import(source: bytes) -> bool:
    module = parse(source) if _CHANCE.search(source) else None
    statements = [node for node in (module.body if module else ()) if isinstance(node, ast.Assign | ast.For)]
    return any(_CHANCE.search(ast.unparse(node).encode(errors="replace")) for node in statements)


def _may_be_run(path: str) -> bool:
    return path.endswith(".py") or is_test(path)


def _is_python_test(path: str) -> bool:
    return path.endswith(".py") and is_test(path)


def _text(tree: Tree, test: str) -> bytes:
    function = definition_of(tree, test)
    lines = content(tree, module_of(test)).splitlines() if function else []
    return b"\n".join(lines[function.lines.start - 1 : function.lines.stop - 1]) if function else b""
