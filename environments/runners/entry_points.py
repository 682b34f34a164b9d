"""Finding the command with which a project runs its unittest cases, where pytest could not run them.

pytest runs most such cases well, and only under pytest does a task get sealed checks. So another command is taken only
if it prepares something that the tests need: Django's settings and databases, or whatever a script of the project does.
"""

import ast
import posixpath
import re
import shlex
from collections.abc import Sequence

from swe_flywheel.environments.analysis.syntax import nodes
from swe_flywheel.environments.files.pytest_config import option_words
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import LABELS
from swe_flywheel.environments.guest.rules.paths import is_conftest
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.import_graph import ImportGraph
from swe_flywheel.environments.roles.import_paths import import_roots
from swe_flywheel.environments.roles.pytest_discovery import runnable_tests, unittest_modules
from swe_flywheel.environments.runners.project_command import project_scripts

MANAGE = "manage.py"
_RUNNER_SCRIPT = re.compile(r"((tests?|scripts)/)?(run_?tests?|run_?all_?tests|test_?runner|quicktest)\.py")
_MANAGE_SCRIPT = re.compile(r"([^/]+/){0,2}manage\.py")
_STARTS_DJANGOS_RUNNER = re.compile(rb"\b(get_runner|DiscoverRunner|execute_from_command_line|call_command)\(")
_STARTS_UNITTEST = re.compile(rb"\b(TextTestRunner|unittest\.main)\(")
_TAKES_LABELS = re.compile(rb"""add_argument\(\s*["']\w+["'][^()]*nargs=["'][*+]""")
_RUNS_PYTEST = re.compile(rb"\bpytest\.main\(|^\s*import pytest\b", re.M)
_DJANGO_TEST_COMMAND = re.compile(r"(manage\.py|django-admin(\.py)?|-m +django)\)?[\"', ]+test\b.*")
_SETTINGS_OPTION = re.compile(r"--settings[= ]([\w.]+)")
_SETTINGS_VARIABLE = re.compile(r"""DJANGO_SETTINGS_MODULE["']?\]? *[=:,] *["']?([\w.]+)""")
_FREE_TEST_FUNCTION = re.compile(rb"\n(?:async )?def test")
_LEAST_SHARE_OF_DJANGO = 0.25
"""With fewer of its test modules on Django, a project only integrates with it, and pytest runs the rest better."""


def find_entry_point(tree: Tree, variables: Sequence[str] = ()) -> str | None:
    """Return the shell command to run the tree's tests with, or None if that is best left to pytest.

    `variables` are the names of the environment variables that the user's recipe sets.
    """
    scripts = sorted(filter(_RUNNER_SCRIPT.fullmatch, tree), key=_depth)
    words = _django_command(tree, scripts) or _plain_command(tree, scripts)
    if not words or _is_made_for_pytest(tree, variables):
        return None
    return " ".join(word if word == LABELS else shlex.quote(word) for word in ["python", *words])


def _depth(path: str) -> tuple[int, str]:
    return path.count("/"), path


def _django_command(tree: Tree, scripts: list[str]) -> list[str] | None:
    """Return the arguments with which Python starts Django's runner, if the tests need that."""
    manage_scripts = [path for path in tree if _MANAGE_SCRIPT.fullmatch(path) and _starts_django(tree, path)]
    manage = min(manage_scripts, key=_depth, default=None)
    script = next((path for path in scripts if _starts_django(tree, path)), None)
    settings = _settings_of_tests(tree)
    if not (script or manage or settings) or not (manage == MANAGE or _tests_use_django(tree)):
        return None
    if script:
        return [script, LABELS] if _TAKES_LABELS.search(content(tree, script)) else [script]
    usual_settings = _SETTINGS_VARIABLE.findall(content(tree, manage or "").decode(errors="replace"))
    options = [f"--settings={settings}"] if settings and settings not in usual_settings else []
    return [*([manage] if manage else ["-m", "django"]), "test", "--noinput", *options]


def _starts_django(tree: Tree, script: str) -> bool:
    source = content(tree, script)
    return bool(_STARTS_DJANGOS_RUNNER.search(source)) and not _RUNS_PYTEST.search(source)


def _tests_use_django(tree: Tree) -> bool:
    modules = unittest_modules(tree)
    return sum(b"django" in content(tree, path) for path in modules) >= max(1, _LEAST_SHARE_OF_DJANGO * len(modules))


def _settings_of_tests(tree: Tree) -> str | None:
    """Return the settings module that the project's tox, make or CI files give Django's test command.

    Of several, one for SQLite is taken, since it needs no server.
    """
    names = []
    for text in project_scripts(tree):
        for command in _DJANGO_TEST_COMMAND.finditer(text):
            names += _SETTINGS_OPTION.findall(command[0]) or _SETTINGS_VARIABLE.findall(text)
    files = {name: [path for path in tree if f"/{path}".endswith(f"/{name.replace('.', '/')}.py")] for name in names}
    known = [name for name in files if files[name]]
    return min(known, key=lambda name: b"sqlite" not in content(tree, files[name][0]), default=None)


def _plain_command(tree: Tree, scripts: list[str]) -> list[str] | None:
    """Return the project's script for unittest's own runner, if it prepares anything for the tests."""
    for script in scripts:
        source = content(tree, script)
        if _STARTS_UNITTEST.search(source) and not _RUNS_PYTEST.search(source) and _prepares_tests(tree, script):
            return [script]
    return None


def _prepares_tests(tree: Tree, script: str) -> bool:
    """Say whether a script sets an environment variable, or calls or changes the project's code for the effect."""
    syntax = list(nodes(content(tree, script)))
    affected = {"environ", "putenv", *_names_from_project(tree, script, syntax)}
    effects = [node.value.func for node in syntax if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    assigned = [target for node in syntax if isinstance(node, ast.Assign) for target in node.targets]
    effects += [target for target in assigned if not isinstance(target, ast.Name)]
    return any(affected.intersection(re.split(r"[.\[(]", ast.unparse(effect))[:2]) for effect in effects)


def _names_from_project(tree: Tree, script: str, syntax: list[ast.AST]) -> set[str]:
    """Return the names to which a script binds what it imports from the tree."""
    graph = ImportGraph(tree, import_roots(tree))
    names = set()
    for node in syntax:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            module = node.module or "" if isinstance(node, ast.ImportFrom) else alias.name
            if any(graph.files_of(module, posixpath.dirname(script))):
                names.add(alias.asname or alias.name.partition(".")[0])
    return names


def _is_made_for_pytest(tree: Tree, variables: Sequence[str]) -> bool:
    """Say whether the project sets pytest up for its tests, or has mostly tests that only pytest would find."""
    scripts = "\n".join(project_scripts(tree))
    has_settings = "DJANGO_SETTINGS_MODULE" in variables or "DJANGO_SETTINGS_MODULE" in scripts
    if option_words(tree, "DJANGO_SETTINGS_MODULE") or re.search(r"--ds[= ]", scripts):
        return True
    if has_settings and re.search(r"pytest[-_]django", scripts):
        return True
    if any(is_conftest(path) and path.count("/") < 3 and content(tree, path).strip() for path in tree):
        return True
    with_functions = sum(bool(_FREE_TEST_FUNCTION.search(b"\n" + content(tree, path))) for path in runnable_tests(tree))
    return with_functions >= len(unittest_modules(tree))
