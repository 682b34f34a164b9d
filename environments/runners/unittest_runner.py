"""The runner for unittest's cases under a project's own command. Its guest program is `guest.unittest_suite`."""

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.runtime.messages import UnittestRequest
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import Environment, LanguageName, ResolvedRecipe
from swe_flywheel.environments.roles.pytest_discovery import unittest_modules
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.entry_points import MANAGE, find_entry_point
from swe_flywheel.environments.runners.protocol import Canaries, Feature, Invocation, RunnerSetup, RunSpec, WarmStart
from swe_flywheel.environments.runners.python_request import REPORT, python_request, requested_files
from swe_flywheel.environments.runners.results import Report
from swe_flywheel.infra.sandbox.protocol import Result
from swe_flywheel.infra.settings.sections import Recipe


class UnittestRunner:
    """Runs the recipe's `test`, such as `manage.py test` or `runtests.py`, inside the guest's own process."""

    name = "unittest"
    language: LanguageName = "python"
    features = frozenset(Feature) - {Feature.RECORDING}
    canaries = Canaries.IN_REQUEST
    honest_status: int | None = 1
    requirements: tuple[str, ...] = ()
    variables: Mapping[str, str] = MappingProxyType({})

    def detect(self, tree: Tree, settings: Recipe) -> bool:
        """Take a tree whose tests need what its own command prepares."""
        return find_entry_point(tree, list(settings.variables)) is not None

    def needs_virtual_environment(self, tree: Tree, settings: Recipe, projects: Sequence[str]) -> bool:
        """Always install Python packages."""
        return True

    def set_up(self, tree: Tree, settings: Recipe, test_code: Sequence[str]) -> RunnerSetup:
        """Take the project's command, whose script and settings thereby become the verifier's."""
        return RunnerSetup(command=find_entry_point(tree, list(settings.variables)))

    def has_tests(self, recipe: ResolvedRecipe, tree: Tree) -> bool:
        """Say whether the tree has a test module."""
        return bool(self.test_files(recipe, tree))

    def test_files(self, recipe: ResolvedRecipe, tree: Tree) -> list[str]:
        """List the test modules."""
        roles = Roles(recipe)
        scripts = roles.ownership.scripts
        return [
            path for path in unittest_modules(tree, recipe.test_code) if roles.is_test(path) and path not in scripts
        ]

    def invocation(self, environment: Environment, tree: Tree, spec: RunSpec) -> Invocation:
        """Write the guest's request. Only the files that hold `spec.only` are loaded."""
        recipe = environment.recipe
        modules = self.test_files(recipe, tree)
        _, *command = shlex.split(str(recipe.test))
        folder, script = posixpath.split(command[0])
        request: UnittestRequest = {
            **python_request(recipe, tree, spec, requested_files(modules, spec)),
            "command": command,
            "folder": folder if script == MANAGE else "",
            "all_modules": modules,
        }
        return Invocation(tree, "unittest", request, REPORT, WarmStart([], [], ()))

    def read_report(self, result: Result, canaries: Sequence[str]) -> Report | None:
        """Read the guest's report, which has already set the canaries apart."""
        return read_output(result, REPORT, Report)
