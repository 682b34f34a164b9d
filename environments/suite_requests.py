"""What the guest programs are told, to run a tree's tests. Pure."""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any

from swe_flywheel.environments.layout import dotted_names, is_source, root_of_test, runnable_tests
from swe_flywheel.environments.node import REPORTER, REPORTER_CODE, script_tests, with_canaries
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.runner_options import kept_options
from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.sandbox.protocol import File


def suite_request(environment: Environment, tree: Tree, only: Sequence[str] | None) -> dict[str, Any]:
    modules = runnable_tests(tree)
    if only is not None:
        wanted = {test.partition("::")[0] for test in only}
        modules = [module for module in modules if module in wanted] or modules
    sources = list(filter(is_source, tree))
    # Folders, not modules: pytest gives up if the `conftest.py` beside any of its arguments fails to load.
    names, folders = sorted({module.rpartition("/")[2] for module in modules}), _folders(modules)
    arguments = [*pytest_options(environment, tree), "-o", f"python_files={shlex.join(names)}", "--", *folders]
    request = {"arguments": arguments, "names": names, "folders": folders, "modules": modules, "only": only}
    return request | {"sources": sources, "importable": dotted_names(sources, environment.recipe.roots)}


def pytest_options(environment: Environment, tree: Tree) -> list[str]:
    options = ["--import-mode=importlib"] if len(environment.recipe.projects) > 1 else []  # Each has its `tests`.
    options += ["--benchmark-disable"] if "pytest_benchmark" in environment.installed else []  # Once is enough.
    return [*options, *kept_options(tree), "-o", "required_plugins="]


def folders_of_tests(tree: Tree) -> list[str]:
    return _folders(runnable_tests(tree))


def _folders(modules: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(root_of_test, modules)))


def modules_of_tests(environment: Environment, tree: Tree) -> list[str]:
    """The files that hold tests to run."""
    runner = environment.recipe.runner
    if runner == "command":
        patterns = environment.recipe.test_files
        tests = filter(Roles(environment.recipe).is_test, sorted(tree))
        return [path for path in tests if not patterns or any(fnmatch(path, pattern) for pattern in patterns)]
    return runnable_tests(tree) if runner == "pytest" else script_tests(tree, runner)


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
