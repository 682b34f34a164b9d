"""What the guest programs are told, to run a tree's tests. Pure."""

import json
import shlex
from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any

from swe_flywheel.environments.files.config_files import kept_options
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.guest.rules.paths import EXAMPLES_FILE, is_under
from swe_flywheel.environments.records import Environment, ResolvedRecipe
from swe_flywheel.environments.roles.path_kinds import (
    dotted_names,
    files_within,
    modules_within,
    root_of_test,
    runnable_tests,
)
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.node import REPORTER, REPORTER_CODE, script_tests, with_canaries
from swe_flywheel.infra.sandbox.protocol import WORK, File


def suite_request(environment: Environment, tree: Tree, only: Sequence[str] | None) -> dict[str, Any]:
    modules, others = _collected(environment.recipe, tree)
    if only is not None and not (wanted := {test.partition("::")[0] for test in only}).isdisjoint([*modules, *others]):
        modules, others = ([path for path in paths if path in wanted] for paths in (modules, others))
    sources = list(filter(Roles(environment.recipe).is_source, tree))
    names, folders = sorted({module.rpartition("/")[2] for module in modules}), _folders(environment.recipe, modules)
    arguments = [*pytest_options(environment, tree), "-o", f"python_files={shlex.join(names)}", "--", *folders]
    request = {"arguments": arguments, "names": names, "folders": folders, "modules": [*modules, *others], "only": only}
    request["examples"] = f"{WORK}/{EXAMPLES_FILE}"
    return request | {"sources": sources, "importable": dotted_names(sources, environment.recipe.roots)}


def _collected(recipe: ResolvedRecipe, tree: Tree) -> tuple[list[str], list[str]]:
    """The test modules, and the other files in which doctest or a plugin may find tests."""
    roles, named = Roles(recipe), runnable_tests(tree, recipe.test_code)
    modules = list(filter(roles.is_test, dict.fromkeys([*named, *modules_within(tree, recipe.pytest_paths)])))
    if not recipe.pytest_paths:
        return modules, []
    examples = json.loads(content(tree, EXAMPLES_FILE) or b"{}")

    def may_hold_tests(path: str) -> bool:
        """Importing every module would also run the scripts that a patch brings."""
        return not path.endswith(".py") or path in examples or b">>>" in tree[path].data

    others = set(files_within(tree, _folders(recipe, modules))).difference(modules)
    return modules, sorted(filter(may_hold_tests, others))


def pytest_options(environment: Environment, tree: Tree) -> list[str]:
    recipe, conftests = environment.recipe, [path for path in tree if path.endswith("/tests/conftest.py")]
    # Two packages named `tests` can't both be imported by name.
    packages = [path for path in (*conftests, "tests/conftest.py") if path.replace("conftest", "__init__") in tree]
    tops = [path for path in packages if path.removesuffix("tests/conftest.py") + "__init__.py" not in tree]
    options = ["--import-mode=importlib"] if len(recipe.projects) > 1 or len(tops) > 1 else []
    options += ["--benchmark-disable"] if "pytest_benchmark" in environment.installed else []  # Once is enough.
    modules = {*environment.installed, *(part.removesuffix(".py") for path in tree for part in path.split("/", 2)[:2])}
    return [*options, *kept_options(tree, modules, recipe.pytest_options), "-o", "required_plugins="]


def folders_of_tests(environment: Environment, tree: Tree) -> list[str]:
    return _folders(environment.recipe, _collected(environment.recipe, tree)[0])


def _folders(recipe: ResolvedRecipe, modules: Sequence[str]) -> list[str]:
    """Not the modules themselves: pytest gives up if the `conftest.py` beside any of its arguments fails to load."""
    places = list(dict.fromkeys([*map(root_of_test, modules), *recipe.pytest_paths]))
    return ["."] if "." in places else [place for place in places if not is_under(place.rpartition("/")[0], places)]


def modules_of_tests(environment: Environment, tree: Tree) -> list[str]:
    """The files that hold tests to run."""
    recipe, is_test = environment.recipe, Roles(environment.recipe).is_test
    if recipe.runner == "command":
        patterns = recipe.test_files
        tests = filter(is_test, sorted(tree))
        return [path for path in tests if not patterns or any(fnmatch(path, pattern) for pattern in patterns)]
    return (
        _collected(recipe, tree)[0]
        if recipe.runner == "pytest"
        else list(filter(is_test, script_tests(tree, recipe.runner)))
    )


def command_request(
    environment: Environment, tree: Tree, targets: Sequence[str], only: Sequence[str] | None, canaries: list[str]
) -> tuple[Tree, dict[str, Any]]:
    """For another runner than pytest: the tree with the canaries in it, and the request."""
    recipe, modules = environment.recipe, modules_of_tests(environment, tree)
    wanted = {test.partition("::")[0] for test in only or ()}
    chosen = [module for module in modules if module in wanted]
    if canaries and (host := next((m for test in targets if (m := test.partition("::")[0]) in modules), None)):
        tree = {**tree, host: with_canaries(tree[host], recipe.runner, canaries)}
    if recipe.runner == "node":
        tree = {**tree, REPORTER: File(REPORTER_CODE)}
    # With no files named, a runner takes those that the project has configured.
    line = str(recipe.test).replace("{files}", shlex.join(chosen or (modules if recipe.runner == "command" else [])))
    commands = [(one, line.replace("{file}", shlex.quote(f"./{one}"))) for one in chosen or modules]
    return tree, {"commands": commands if "{file}" in line else [("", line)], "junit": recipe.junit}
