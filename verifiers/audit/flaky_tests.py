"""Finding, during hardening, the required tests whose outcome depends on chance or on their order."""

from collections.abc import Sequence

from swe_flywheel.environments.execution.run_tests import run_rounds
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.baselines.unstable_tests import Repeater, fails_unaided, suspects
from swe_flywheel.verifiers.grading.grader import Grader

_ROUNDS, _SLOW_ROUNDS, _SUSPECTS = 16, 4, 10


def flaky_suspects(grader: Grader) -> list[str]:
    """Of the required tests that draw on chance or a clock, those that gold passes only some of the time.

    Admission has tried the quick ones. These are the likeliest, however slow.
    """
    case, gold, limits = grader.case, grader.gold, grader.checks.ground.limits()
    recording, (targets, others) = load_recording(grader.home, case.verifier.baseline), grader.required_tests(gold)
    chosen = suspects(gold, [*targets, *others], recording)[:_SUSPECTS]
    repeater = Repeater(grader.home, case.environment, limits)
    return sorted(repeater.flaky(grader.with_own_tests(gold), chosen, limits.cpu_seconds / 2))


def unreliable_tests(grader: Grader, failed: list[str], tree: Tree) -> list[str]:
    """Those that the patched tree can pass, and gold can fail, when they run again or in another order."""
    if len(failed) > _SUSPECTS or not set[str]().union(*_passes(grader, tree, failed)).issuperset(failed):
        return []
    rounds = _passes(grader, grader.gold, failed)
    if not any(fails_unaided(test, rounds) for test in failed):
        rounds = _passes(grader, grader.gold, failed, backwards=True)
    return [test for test in failed if fails_unaided(test, rounds)]


def _passes(grader: Grader, tree: Tree, tests: Sequence[str], backwards: bool = False) -> list[set[str]]:
    """For each round. `backwards` runs the tests' whole files once, from the last test to the first."""
    case, tree = grader.case, grader.with_own_tests(tree)
    if not Roles(case.environment.recipe).python:
        return [grader.run_tests(tree, only=tests).passed() for _ in range(0 if backwards else _SLOW_ROUNDS)]
    only = sorted({test.partition("::")[0] for test in tests}) if backwards else tests
    limits = case.observer(grader.home).limits
    return run_rounds(grader.home, case.environment, tree, limits, only, 1 if backwards else _ROUNDS, backwards)
