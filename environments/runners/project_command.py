"""What a project's own pytest command collects, read from its tox, nox, make, task runner and CI files."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

from swe_flywheel.environments.files.pytest_config import option_words, split_arguments
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.trees import content, folders_of
from swe_flywheel.environments.roles.path_kinds import outermost_test_folder
from swe_flywheel.environments.roles.pytest_discovery import (
    files_visited_by_pytest,
    modules_collected_by_pytest,
    runnable_tests,
)

_SCRIPTS = re.compile(
    r"tox\.(ini|toml)|noxfile\.py|(GNU)?[Mm]akefile|[Jj]ustfile|pyproject\.toml|\.travis\.yml|\.gitlab-ci\.yml"
    r"|pytest\.ini|setup\.cfg|\.circleci/config\.yml|azure-pipelines\.yml|\.github/workflows/[^/]+\.ya?ml|(scripts/)?(run_?)?tests?(\.sh)?"
)
_TEST_COMMAND = re.compile(r"""(?:^|[\s"'/@])(pytest|py\.test|-m[ "',]+doctest)(?=[\s"']|$)(.*)""")
# Options that decide which tests are found, or whether they can run.
_ADDS_TESTS = re.compile(
    r"--(doctest-(modules|glob|plus|rst)|asyncio-mode|ds|dc|import-mode)\b.*|-[op] ?(?!no:|addopts).+|-m "
)
_TOX_SECTION = re.compile(r"^\[testenv:.*\n(?:(?!\[).*\n?)*", re.M)
_TEST_DOCUMENT = re.compile(r"(.*/)?test[^/]*\.(txt|ya?ml)")
_LISTS_A_DEPENDENCY = re.compile(r"install|^\s*#|deps|require|dependencies|name:")
_RUNS_A_COMMAND = re.compile(r"commands|run|^\t")


class ProjectCommand(NamedTuple):
    """What a project's own commands give pytest, beyond its configuration."""

    options: list[str]
    """The options that decide how tests are found or run, beyond `addopts`."""
    paths: list[str]
    """The paths. Empty if they hold no tests beyond the modules that are named like tests."""


class _Arguments(NamedTuple):
    """The arguments of one command. Each option is a list with its values. No paths stands for pytest's default."""

    options: list[list[str]]
    paths: list[str]


def read_project_command(tree: Tree, test_code: Sequence[str] = ()) -> ProjectCommand:
    """Merge the options and paths of all the commands with which the project runs pytest or doctest."""
    configured_options, configured_paths = split_arguments(option_words(tree, "addopts"), tree)
    default_paths = _default_paths(tree)
    options: list[list[str]] = []
    paths: list[str] = []
    for command in _commands(tree):
        if _runs_another_suite(tree, command.paths, test_code):
            continue
        known = [*options, *configured_options]
        options += [option for option in command.options if _adds_tests(option) and option not in known]
        paths += [*configured_paths, *command.paths] or default_paths
    paths = list(dict.fromkeys(paths or configured_paths or default_paths))
    has_doctests = any(option[0].startswith("--doctest") for option in (*configured_options, *options))
    finds_more = has_doctests or _holds_unusual_tests(tree, paths, test_code)
    return ProjectCommand([word for option in options for word in option], paths if finds_more else [])


def project_scripts(tree: Tree) -> list[str]:
    """Return the text of each of the project's tox, nox, make, task runner and CI files."""
    return [content(tree, path).decode(errors="replace") for path in sorted(filter(_SCRIPTS.fullmatch, tree))]


def mentions_doctests(tree: Tree) -> bool:
    """Say whether any of the project's scripts or configuration files mentions doctest."""
    return any("doctest" in script for script in project_scripts(tree))


def _runs_another_suite(tree: Tree, paths: list[str], test_code: Sequence[str]) -> bool:
    """Say whether a command runs only tests beside the main suite that have their own `conftest.py`, as an example's.

    pytest would load that file at its start, where a missing package or a clash of names ends the whole run.
    """
    if not (paths and all(f"{path}/conftest.py" in tree for path in paths)):
        return False
    main_suite = set(map(outermost_test_folder, runnable_tests(tree, test_code)))
    own = set(map(outermost_test_folder, modules_collected_by_pytest(tree, paths)))
    return bool(own and main_suite) and main_suite.isdisjoint(own)


def _adds_tests(option: list[str]) -> bool:
    return bool(_ADDS_TESTS.fullmatch(" ".join(option)))


def _default_paths(tree: Tree) -> list[str]:
    """List what pytest collects when it is given no path: what `testpaths` matches, or else the whole tree."""
    patterns = map(posixpath.normpath, option_words(tree, "testpaths"))
    places = sorted({place for path in tree for place in (".", path, *folders_of(path))})
    return [place for pattern in patterns for place in places if _matches(place, pattern)] or ["."]


def _holds_unusual_tests(tree: Tree, paths: list[str], test_code: Sequence[str]) -> bool:
    """Say whether pytest may find tests in these paths beyond the usual modules: by a hook, elsewhere, or in text."""
    if any(b"pytest_collect_file" in content(tree, path) for path in tree if is_test(path) or path in test_code):
        return True
    if set(modules_collected_by_pytest(tree, paths)).difference(runnable_tests(tree, test_code)):
        return True
    documents = filter(_TEST_DOCUMENT.fullmatch, files_visited_by_pytest(tree, paths))
    return any(not path.endswith(".txt") or b">>>" in tree[path].data for path in documents)


def _matches(place: str, pattern: str) -> bool:
    """Match a path as a shell does, where only `**` crosses folders."""
    return fnmatch(place, pattern) and (place.count("/") == pattern.count("/") or "**" in pattern)


def _commands(tree: Tree) -> Iterator[_Arguments]:
    """Yield, as arguments for pytest, each command of the project's scripts that runs pytest or doctest."""
    for script in project_scripts(tree):
        for line in _command_lines(_TOX_SECTION.sub(_unless_elsewhere, script)):
            match = _TEST_COMMAND.search(line)
            if not match or _LISTS_A_DEPENDENCY.search(line):
                continue
            program, rest = match.groups()
            words = [expanded for word in _words(rest) for expanded in _expand(word, tree)]
            options, paths = split_arguments(words, tree)
            if program.endswith("doctest"):
                if paths:
                    yield _Arguments(_doctest_options(paths), paths)
                    yield _Arguments([], [])  # The ordinary tests are still to be run.
            elif options or paths or _RUNS_A_COMMAND.search(line):  # A bare `pytest` may be an item of a list.
                yield _Arguments(options, paths)


def _unless_elsewhere(section: re.Match[str]) -> str:
    """Drop a further environment of tox that runs in another folder, since its options are not for the main suite."""
    return "" if re.search(r"^change_?dir *=", section[0], re.M) else section[0]


def _doctest_options(paths: list[str]) -> list[list[str]]:
    """Return the options with which pytest does what `python -m doctest` does with these files."""
    options = [[f"--doctest-glob={posixpath.basename(path)}"] for path in paths if not path.endswith(".py")]
    if any(path.endswith(".py") for path in paths):
        options.append(["--doctest-modules"])
    return options


def _command_lines(script: str) -> list[str]:
    """Split a script into commands, with continued lines joined and the script's own variables filled in."""
    script = re.sub(r"(?<=[\[(,])[ \t]*\r?\n\s*|\\\r?\n", " ", script)
    values = dict(re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", script))
    script = re.sub(r"\$[({](\w+)[)}]", lambda use: values.get(use[1], use[1].lower()), script)
    return re.split(r"\n|&&|;|\|", script)


def _words(text: str) -> list[str]:
    """Split the rest of a shell command, or of a list of strings, into words without their quotes."""
    text = re.sub(r"\{posargs:?|\{toxinidir\}/| #.*", " ", re.sub(r"""^["']""", "", text))
    quoted = r"""(?:"[^"]*"|'[^']*'|[^\s"',()\[\]{}])+"""
    return [re.sub("[\"']", "", word) for word in re.findall(quoted, text)]


def _expand(word: str, tree: Tree) -> list[str]:
    """Replace a shell pattern by the files that it matches, and the name of a package in `src` by its folder."""
    if "*" in word and not word.startswith(("-", "*")):
        return [path for path in sorted(tree) if _matches(path, word)] or [word]
    return [f"src/{word}" if f"src/{word}/__init__.py" in tree else word]
