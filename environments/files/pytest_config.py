"""Reads pytest's settings from a project's files, and chooses the options that are safe to run with."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import CONFIG_FILES
from swe_flywheel.environments.guest.rules.trees import content

_HARMFUL_OPTION = re.compile(
    # They end the run early, or run no test.
    r"--(exitfirst|maxfail|co|collect-?only|setup-(only|plan)|fixtures.*|markers|help|version|pdb.*|trace|looponfail)"
    # They choose, order, repeat or scatter the tests by what happened before, or by chance.
    r"|--(lf|last-failed.*|lfnf|ff|failed-first|nf|new-first|sw.*|stepwise.*|testmon.*|picked|cache-.*|count|flake-.*)"
    r"|--(random.*|reverse|reruns.*|only-rerun|force-flaky|numprocesses|maxprocesses|dist|tx|forked|boxed|splits|group)"
    # They make a busy machine, or a plugin that we leave out, a failure.
    r"|--((session-)?timeout.*|fail-slow.*|strict.*|benchmark.*|codspeed|memray)"
    # They rewrite what is expected.
    r"|--((inline-)?snapshot-?(update)?|force-regen|regen-all|update-(golden|snapshot)s?|accept|record-mode|vcr-record)"
    # They lint or report, or are ours to set.
    r"|--(cov.*|no-cov.*|flake8|flakes|pep8|black|mypy.*|ruff.*|pylint.*|isort|pyco?d[eo]c?style|pydocstyle|checkdocs)"
    r"|--(junit.*|(self-contained-)?html|.*report.*|pastebin|durations.*|profile.*|debug|tb|color|verbos.*|quiet|showlocals)"
    r"|--(capture|assert|rootdir|basetemp|config-file|log-file.*)|-[ncr].*|-[xsvqlfdh]+(r\w*)?"
)
_FLAG = re.compile(
    r"--(doctest-(modules|plus|rst|ignore-.*|continue-.*)|pyargs|strict.*|verbose|quiet|showlocals|exitfirst)|-[xsvql]+|-r\w+"
)
"""Options that take no value, so that a path after one is a path to collect."""


class OptionsAndPaths(NamedTuple):
    """A command line of pytest, split into its options and the paths to collect."""

    options: list[list[str]]
    """Each option, followed by its value if that is a separate word."""
    paths: list[str]


@lru_cache(maxsize=64)
def pytest_options(path: str, data: bytes) -> dict[str, Any]:
    """Return pytest's section of one configuration file, whose name tells its format."""
    if path.endswith("pyproject.toml"):
        options = dig(read_toml(data), "tool", "pytest")
        return dig(options, "ini_options") or options
    if path.endswith(".toml"):
        return dig(read_toml(data), "pytest")
    return dig(read_ini(data), "tool:pytest" if path.endswith("setup.cfg") else "pytest")


def configured_options(tree: Tree) -> dict[str, Any]:
    """Return the settings in the file that pytest would read, with the overrides that `-o` makes in its `addopts`."""
    sections = (pytest_options(path, content(tree, path)) for path in CONFIG_FILES)
    options = dict(next(filter(None, sections), {}))
    addopts = _as_words(options.get("addopts", []))
    for override in (*values_of(addopts, "-o"), *values_of(addopts, "--override-ini")):
        name, _, value = override.partition("=")
        if name != "addopts":
            options[name] = value
    return options


def option_words(tree: Tree, name: str) -> list[str]:
    """Return the value of one of the project's pytest settings as a list of words. Empty if it is not set."""
    options = configured_options(tree)
    return _as_words(options.get(name, options.get(name.lower(), [])))


def configured_test_paths(tree: Tree) -> list[str]:
    """Return the project's `testpaths`, without a leading `./` or a trailing slash."""
    return [path.removeprefix("./").rstrip("/") for path in option_words(tree, "testpaths")]


def _as_words(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else list(_shell_words(str(value)))


@lru_cache(maxsize=64)
def _shell_words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return ()


def values_of(words: Sequence[str], option: str) -> list[str]:
    """Return the values that a command line gives an option, whether as `-p NAME`, `-pNAME` or `--option=NAME`."""
    prefix = f"{option}=" if option.startswith("--") else option
    separate = [value for word, value in itertools.pairwise(words) if word == option]
    attached = [word.removeprefix(prefix) for word in words if word.startswith(prefix) and word != option]
    return separate + attached


def split_arguments(words: Sequence[str], tree: Tree) -> OptionsAndPaths:
    """Split pytest's arguments into options and paths. Paths that are not in the tree are dropped."""
    options: list[list[str]] = []
    paths = []
    awaits_value = False
    for word in words:
        if word.startswith("-"):
            if word != "--":
                options.append([word])
            awaits_value = _takes_separate_value(word)
        elif awaits_value:
            options[-1].append(word)
            awaits_value = False
        else:
            path = posixpath.normpath(TestId(word).path)
            if path == "." or path in tree or any(other.startswith(f"{path}/") for other in tree):
                paths.append(path)
    return OptionsAndPaths(options, paths)


def _takes_separate_value(option: str) -> bool:
    if option == "--" or "=" in option or _FLAG.fullmatch(option):
        return False
    return option.startswith("--") or len(option) == 2


def safe_pytest_options(tree: Tree, modules: Collection[str] = (), more: Sequence[str] = ()) -> list[str]:
    """Return the options among the project's `addopts` and `more` that are safe to run with.

    Those that would stop, reorder or decorate a run are dropped. So is `-p` for a plugin that is not in `modules`.
    """
    arguments = split_arguments([*option_words(tree, "addopts"), *more], tree)
    return [word for option in arguments.options if _is_safe(option, modules) for word in option]


def _is_safe(option: list[str], modules: Collection[str]) -> bool:
    plugins = values_of(option, "-p")
    if not plugins:
        return not _HARMFUL_OPTION.fullmatch(option[0].partition("=")[0])
    plugin = plugins[0]
    package = plugin.partition(".")[0]
    return plugin.startswith("no:") or plugin == "pytester" or package in modules or f"pytest_{package}" in modules
