"""The runner for a recipe's own test command, which is also the base of any runner that writes JUnit XML."""

import shlex
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from types import MappingProxyType

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.junit import Status, worst_results
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.runtime.messages import CommandRequest
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import Environment, LanguageName, ResolvedRecipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.package_json import packages_to_install
from swe_flywheel.environments.runners.protocol import (
    PYTEST_REQUIREMENT,
    Canaries,
    Feature,
    Invocation,
    RunnerSetup,
    RunSpec,
)
from swe_flywheel.environments.runners.results import Outcome, Report
from swe_flywheel.infra.sandbox.protocol import WORK, Result
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.infra.storage.records import Value

_OUTPUT = "results.json"


class _ResultFiles(Value):
    """A validated `CommandReply`."""

    files: list[tuple[str, str]]


class CommandRunner:
    """Runs a shell command, and reads the JUnit XML or jest JSON that it writes.

    In the command, `{files}` stands for the test files. With `{file}`, the command runs once for each of them.
    """

    name = "command"
    language: LanguageName = "unknown"
    features: frozenset[Feature] = frozenset()
    canaries = Canaries.NONE
    honest_status: int | None = None
    requirements: tuple[str, ...] = (PYTEST_REQUIREMENT,)  # A Python project's command is likely to use it.
    variables: Mapping[str, str] = MappingProxyType({"NO_COLOR": "1"})
    finds_its_own_files = False
    """The command runs the project's configured tests when `{files}` is empty."""

    def detect(self, tree: Tree, settings: Recipe) -> bool:
        """Take any source whose recipe gives a test command."""
        return bool(settings.test)

    def needs_virtual_environment(self, tree: Tree, settings: Recipe, projects: Sequence[str]) -> bool:
        """Say whether the tree has a Python project, requirements or tests."""
        return bool(projects or settings.requirements) or any(path.endswith(".py") and is_test(path) for path in tree)

    def set_up(self, tree: Tree, settings: Recipe, test_code: Sequence[str]) -> RunnerSetup:
        """Take the recipe's command, and any packages of a `package.json`."""
        return RunnerSetup(node_packages=packages_to_install(tree), command=settings.test, junit=settings.junit)

    def has_tests(self, recipe: ResolvedRecipe, tree: Tree) -> bool:
        """Assume that there are tests, since only running the command can tell."""
        return True

    def test_files(self, recipe: ResolvedRecipe, tree: Tree) -> list[str]:
        """List the test files that match the recipe's `test_files`, or all of them if it has none."""
        tests = filter(Roles(recipe).is_test, sorted(tree))
        patterns = recipe.test_files
        return [path for path in tests if not patterns or any(fnmatch(path, pattern) for pattern in patterns)]

    def prepare_tree(self, tree: Tree, test_files: Sequence[str], spec: RunSpec) -> Tree:
        """Add the files that a run needs, such as canaries or a reporter. A plain command needs none."""
        return tree

    def invocation(self, environment: Environment, tree: Tree, spec: RunSpec) -> Invocation:
        """Fill the test files into the command. `spec.only` selects whole files."""
        recipe = environment.recipe
        test_files = self.test_files(recipe, tree)
        requested = {TestId(test).path for test in spec.only or ()}
        selected = [path for path in test_files if path in requested]
        named = selected if self.finds_its_own_files else selected or test_files
        line = str(recipe.test).replace("{files}", shlex.join(named))
        if "{file}" in line:
            commands = [(path, line.replace("{file}", shlex.quote(f"./{path}"))) for path in selected or test_files]
        else:
            commands = [("", line)]
        request: CommandRequest = {"commands": commands, "junit": str(recipe.junit)}
        return Invocation(self.prepare_tree(tree, test_files, spec), "command", request, _OUTPUT)

    def read_report(self, result: Result, canaries: Sequence[str]) -> Report | None:
        """Parse the result files, and sort their entries into tests, canaries and files that did not load."""
        reply = read_output(result, _OUTPUT, _ResultFiles)
        if reply is None or not reply.files:
            return None
        tests: dict[str, Outcome] = {}
        canary_statuses: dict[str, Status] = {}
        uncollected: dict[str, str] = {}
        for case in worst_results(reply.files).values():
            test = TestId(case.id)
            if test.in_file and test.last_part in canaries:
                canary_statuses[test.last_part] = case.status
            elif test.in_file.removeprefix(f"{WORK}/") == test.path:  # How runners report a file that did not load.
                uncollected[test.path] = case.message
            else:
                tests[case.id] = Outcome(status=case.status, message=case.message)
        return Report(tests=tests, canaries=canary_statuses, uncollected=uncollected, runner_changes=[])
