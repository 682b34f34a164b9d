"""The runner for pytest. Its guest program, with the plugins that report results, is `guest.pytest_suite`."""

import json
import shlex
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from swe_flywheel.environments.files.pytest_config import option_words, safe_pytest_options
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import CONFIG_FILES, EXAMPLES_FILE, is_under
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.guest.runtime.messages import SuiteRequest
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import Environment, LanguageName, ResolvedRecipe
from swe_flywheel.environments.roles.path_kinds import outermost_test_folder
from swe_flywheel.environments.roles.pytest_discovery import (
    files_visited_by_pytest,
    modules_collected_by_pytest,
    runnable_tests,
)
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.project_command import read_project_command
from swe_flywheel.environments.runners.protocol import (
    PYTEST_REQUIREMENT,
    Canaries,
    Feature,
    Invocation,
    RunnerSetup,
    RunSpec,
    WarmStart,
)
from swe_flywheel.environments.runners.python_request import REPORT, python_request, requested_files
from swe_flywheel.environments.runners.results import Report
from swe_flywheel.infra.sandbox.protocol import Result
from swe_flywheel.infra.settings.sections import Recipe

_RUNNER_PACKAGES = {"_pytest", "pluggy"}
_PLUGIN_OPTIONS = {"--asyncio-mode": "pytest-asyncio", "--ds": "pytest-django", "--doctest-plus": "pytest-doctestplus"}


class PytestRunner:
    """Runs pytest inside the guest's own process, which gives it every feature."""

    name = "pytest"
    language: LanguageName = "python"
    features = frozenset(Feature)
    canaries = Canaries.IN_REQUEST
    honest_status: int | None = 1
    requirements: tuple[str, ...] = (PYTEST_REQUIREMENT,)
    variables: Mapping[str, str] = MappingProxyType({})

    def detect(self, tree: Tree, settings: Recipe) -> bool:
        """Take any tree that no other runner has taken."""
        return True

    def needs_virtual_environment(self, tree: Tree, settings: Recipe, projects: Sequence[str]) -> bool:
        """Always install Python packages."""
        return True

    def set_up(self, tree: Tree, settings: Recipe, test_code: Sequence[str]) -> RunnerSetup:
        """Take the options and paths of the project's own pytest command, and the plugins that those options need."""
        command = read_project_command(tree, test_code)
        plugins = _plugins_for([*option_words(tree, "addopts"), *command.options], tree)
        return RunnerSetup(requirements=plugins, options=command.options, paths=command.paths)

    def has_tests(self, recipe: ResolvedRecipe, tree: Tree) -> bool:
        """Say whether the tree has a Python test module."""
        return bool(runnable_tests(tree, recipe.test_code))

    def test_files(self, recipe: ResolvedRecipe, tree: Tree) -> list[str]:
        """List the test modules, including those that only the project's own command finds."""
        return _test_modules(recipe, tree)

    def invocation(self, environment: Environment, tree: Tree, spec: RunSpec) -> Invocation:
        """Write the guest's request. Only the files that hold `spec.only` are collected."""
        recipe = environment.recipe
        modules = _test_modules(recipe, tree)
        all_folders = _argument_paths(recipe, modules)
        others = _other_collected_files(recipe, tree, modules, all_folders)
        modules, others = requested_files(modules, spec), requested_files(others, spec)
        folders = _argument_paths(recipe, modules) or all_folders
        options, names = _options(environment, tree), _file_names(modules)
        request: SuiteRequest = {
            **python_request(recipe, tree, spec, [*modules, *others]),
            "arguments": [*options, *_only_modules_named(names), "--", *folders],
            "names": names,
            "folders": folders,
        }
        if _RUNNER_PACKAGES.intersection(request["importable"]):
            # Its tests run pytest again in the same process, which warns of plugins that were not rewritten.
            request["explain"] = True
            # There is no warm parent, since it would have to load the code under test.
            return Invocation(tree, "suite", request, REPORT)
        # One parent serves every selection of tests, so it is configured with all the folders.
        warm_start = WarmStart([*options, "--", *all_folders], all_folders, CONFIG_FILES)
        return Invocation(tree, "suite", request, REPORT, warm_start)

    def read_report(self, result: Result, canaries: Sequence[str]) -> Report | None:
        """Read the report of our plugin, which has already set the canaries apart."""
        return read_output(result, REPORT, Report)


def _plugins_for(options: list[str], tree: Tree) -> list[str]:
    """List the plugins that these options belong to. Without them, the tests that need them would be skipped."""
    flags = {word.partition("=")[0] for word in options}
    if option_words(tree, "DJANGO_SETTINGS_MODULE"):
        flags.add("--ds")
    return [plugin for flag, plugin in _PLUGIN_OPTIONS.items() if flag in flags]


def _test_modules(recipe: ResolvedRecipe, tree: Tree) -> list[str]:
    modules = dict.fromkeys(
        [*runnable_tests(tree, recipe.test_code), *modules_collected_by_pytest(tree, recipe.pytest_paths)]
    )
    return list(filter(Roles(recipe).is_test, modules))


def _other_collected_files(recipe: ResolvedRecipe, tree: Tree, modules: list[str], folders: list[str]) -> list[str]:
    """List the files besides test modules in which doctest or a plugin may find tests."""
    if not recipe.pytest_paths:
        return []
    examples = json.loads(content(tree, EXAMPLES_FILE) or b"{}")

    def may_hold_tests(path: str) -> bool:
        # Importing every module would also run the scripts that a patch brings.
        return not path.endswith(".py") or path in examples or b">>>" in tree[path].data

    others = set(files_visited_by_pytest(tree, folders)).difference(modules)
    return sorted(filter(may_hold_tests, others))


def _argument_paths(recipe: ResolvedRecipe, modules: Sequence[str]) -> list[str]:
    """Return the outermost test folders around the modules, to name on the command line.

    Naming each module would be worse: pytest gives up if the `conftest.py` beside any of its arguments fails to load.
    """
    places = list(dict.fromkeys([*map(outermost_test_folder, modules), *recipe.pytest_paths]))
    if "." in places:
        return ["."]
    return [place for place in places if not is_under(place.rpartition("/")[0], places)]


def _file_names(modules: Sequence[str]) -> list[str]:
    return sorted({module.rpartition("/")[2] for module in modules})


def _only_modules_named(names: Sequence[str]) -> list[str]:
    """Return the option that makes pytest take exactly these file names for test modules."""
    return ["-o", f"python_files={shlex.join(names)}"]


def _options(environment: Environment, tree: Tree) -> list[str]:
    """Return the project's own options that are safe to keep, and those that its layout calls for."""
    recipe = environment.recipe
    options = []
    if len(recipe.projects) > 1 or _has_several_test_packages(tree):
        options.append("--import-mode=importlib")
    if "pytest_benchmark" in environment.installed:
        options.append("--benchmark-disable")  # Running each benchmark once is enough.
    top_names = (part.removesuffix(".py") for path in tree for part in path.split("/", 2)[:2])
    importable = {*environment.installed, *top_names}
    return [*options, *safe_pytest_options(tree, importable, recipe.pytest_options), "-o", "required_plugins="]


def _has_several_test_packages(tree: Tree) -> bool:
    """Say whether two top-level packages are named `tests`, so that they can't both be imported by name."""
    conftests = [path for path in tree if path.endswith("/tests/conftest.py")]
    packages = [path for path in (*conftests, "tests/conftest.py") if path.replace("conftest", "__init__") in tree]
    top_level = [path for path in packages if path.removesuffix("tests/conftest.py") + "__init__.py" not in tree]
    return len(top_level) > 1
