"""Finding tests whose outcome depends on chance or on their order."""

import re
from collections.abc import Sequence

from swe_flywheel.environments.excerpts import definition_of
from swe_flywheel.environments.layout import is_test
from swe_flywheel.environments.outcomes import run_rounds
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.trees import Tree, content
from swe_flywheel.verifiers.baselines import load_recording
from swe_flywheel.verifiers.grading import Grader

_ROUNDS, _SLOW_ROUNDS, _SUSPECTS = 16, 4, 10
# `random` itself is seeded before each test.
_CHANCE = re.compile(rb"urandom|secrets\.|uuid[14]|Random\(\)|SystemRandom|seed\(\)|default_rng\(\)|Thread|getpid")
_CLOCK = re.compile(rb"\b(time|time_ns|monotonic|perf_counter|now|utcnow)\(")


def flaky_suspects(grader: Grader) -> list[str]:
    """Of the required tests that draw on chance or a clock, those that gold passes only some of the time."""
    case, gold = grader.case, grader.gold
    if not Roles(case.environment.recipe).python:
        return []
    recording, (targets, others) = load_recording(grader.home, case.verifier.baseline), grader.required_tests(gold)
    chancy = {path for path, file in gold.items() if path.endswith(".py") and _CHANCE.search(file.data)}
    timed = {path for path, file in gold.items() if is_test(path) and _CLOCK.search(file.data)}
    plain, possible = [], []
    for test in (*targets, *others):
        path, ran = test.partition("::")[0], recording.tests[test].functions if test in recording.tests else ()
        text = _text(gold, test) if path in chancy or path in timed else b""
        if b"sleep" not in text and (_CHANCE.search(text) or _CLOCK.search(text)):
            plain.append(test)
        elif b"sleep" not in text and (path in chancy or any(recording.functions[n][0] in chancy for n in ran)):
            possible.append(test)
    chosen = [*plain, *possible][:_SUSPECTS]
    rounds = _passes(grader, gold, chosen) if chosen else []
    return [test for test in chosen if _fails_unaided(test, rounds) and any(test in passed for passed in rounds)]


def _text(tree: Tree, test: str) -> bytes:
    function = definition_of(tree, test)
    lines = content(tree, test.partition("::")[0]).splitlines() if function else []
    return b"\n".join(lines[function.lines.start - 1 : function.lines.stop - 1]) if function else b""


def unreliable_tests(grader: Grader, failed: list[str], tree: Tree) -> list[str]:
    """Those that the patched tree can pass, and gold can fail, when they run again or in another order."""
    if len(failed) > _SUSPECTS or not set[str]().union(*_passes(grader, tree, failed)).issuperset(failed):
        return []
    rounds = _passes(grader, grader.gold, failed)
    if not any(_fails_unaided(test, rounds) for test in failed):
        rounds = _passes(grader, grader.gold, failed, backwards=True)
    return [test for test in failed if _fails_unaided(test, rounds)]


def _fails_unaided(test: str, rounds: list[set[str]]) -> bool:
    """Rounds share their files, so a test that passes only the first has tripped over what it left."""
    passes = [test in passed for passed in rounds]
    return not all(passes) and passes != [True] + [False] * (len(passes) - 1)


def _passes(grader: Grader, tree: Tree, tests: Sequence[str], backwards: bool = False) -> list[set[str]]:
    """For each round. `backwards` runs the tests' whole files once, from the last test to the first."""
    case, tree = grader.case, grader.with_own_tests(tree)
    if not Roles(case.environment.recipe).python:
        return [grader.run_tests(tree, only=tests).passed() for _ in range(0 if backwards else _SLOW_ROUNDS)]
    only = sorted({test.partition("::")[0] for test in tests}) if backwards else tests
    limits = case.observer(grader.home).limits
    return run_rounds(grader.home, case.environment, tree, limits, only, 1 if backwards else _ROUNDS, backwards)
