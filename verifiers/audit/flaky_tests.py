"""Finding the required tests whose outcome depends on chance or on their order, so that hardening can drop them."""

from collections.abc import Sequence

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.verifiers.baselines.measurement import gold_cpu_seconds, load_recording
from swe_flywheel.verifiers.baselines.unstable_tests import Repeater, fails_on_its_own, possibly_flaky_tests
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.task_context import TaskContext

_MOST_TESTS = 10
_LEAST_SECONDS = 2
_FORKED_ROUNDS = 16
_SANDBOXED_ROUNDS = 4
"""For a runner that needs a new sandbox for each round."""


def flaky_with_gold(context: TaskContext) -> list[str]:
    """Repeat the required tests that use chance or a clock, and list those that gold passes only some of the time.

    Admission has already tried the quick ones. This tries the likeliest, for as long as one run of the scope takes.
    One that is too slow to show itself here is dropped when it first fails a patch, by `unreliable_tests`.
    """
    recording = load_recording(context.home, context.verifier.baseline)
    likeliest = possibly_flaky_tests(context.gold, context.required_tests(context.gold).all(), recording)[:_MOST_TESTS]
    seconds = max(_LEAST_SECONDS, gold_cpu_seconds(context.verifier.baseline))
    return sorted(_repeater(context).flaky(context.with_own_tests(context.gold), likeliest, seconds))


def unreliable_tests(context: TaskContext, failed: list[str], tree: Tree) -> list[str]:
    """List those of a tree's failed tests that gold can fail too, when they run again or in reverse order.

    The list is empty unless the tree itself can pass each of them.
    """
    if len(failed) > _MOST_TESTS:
        return []
    ever_passed = set[str]().union(*_repeat(context, tree, failed))
    if not ever_passed.issuperset(failed):
        return []
    gold_rounds = _repeat(context, context.gold, failed)
    if not any(fails_on_its_own(test, gold_rounds) for test in failed):
        gold_rounds = _repeater(context).round_backwards(context.with_own_tests(context.gold), failed)
    return [test for test in failed if fails_on_its_own(test, gold_rounds)]


def _repeat(context: TaskContext, tree: Tree, tests: Sequence[str]) -> list[set[str]]:
    """Run the tests several times on a tree, and return those that passed in each round."""
    tree = context.with_own_tests(tree)
    if supports(context.environment.recipe, Feature.REPEATS):
        return _repeater(context).rounds(tree, tests, _FORKED_ROUNDS)
    return [CheckRunner(context).run_tests(tree, only=tests).passed() for _ in range(_SANDBOXED_ROUNDS)]


def _repeater(context: TaskContext) -> Repeater:
    return Repeater(context.home, context.environment, context.case.gold_context(context.home).limits())
