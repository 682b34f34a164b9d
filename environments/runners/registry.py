"""The list of test runners, and the choice among them."""

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.runners.command import CommandRunner
from swe_flywheel.environments.runners.node import NODE_RUNNERS
from swe_flywheel.environments.runners.protocol import Feature, TestRunner
from swe_flywheel.environments.runners.pytest_runner import PytestRunner
from swe_flywheel.environments.runners.unittest_runner import UnittestRunner
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.settings.sections import Recipe

RUNNERS: tuple[TestRunner, ...] = (
    CommandRunner(),
    *NODE_RUNNERS,
    UnittestRunner(),
    PytestRunner(),
)
"""In the order of detection. A user's own command comes first, and pytest, which takes any tree, comes last."""


def detect_runner(tree: Tree, settings: Recipe) -> TestRunner:
    """Choose the runner for a tree, given the recipe in its source's settings."""
    return next(runner for runner in RUNNERS if runner.detect(tree, settings))


def runner_for(recipe: ResolvedRecipe) -> TestRunner:
    """Return the runner that a recipe names."""
    for runner in RUNNERS:
        if runner.name == recipe.runner:
            return runner
    raise FlywheelError(f"this version of swe-flywheel has no test runner named {recipe.runner!r}; upgrade to use it")


def supports(recipe: ResolvedRecipe, feature: Feature) -> bool:
    """Say whether a recipe's runner has an optional feature."""
    return feature in runner_for(recipe).features
