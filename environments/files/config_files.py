"""Reading pytest's options out of the files that can hold them."""

import configparser
import itertools
import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.guest.rules.paths import CONFIG_FILES as CONFIG_FILES
from swe_flywheel.infra.text import parse_toml

_LARGEST_INI = 64 << 10
"""A patch may write one, and the time that configparser takes grows with the square of its size."""
_HARMFUL = re.compile(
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


def read_toml(data: bytes) -> dict[str, Any]:
    try:
        return parse_toml(data.decode("utf-8-sig", "replace"))
    except ValueError:
        return {}


def read_ini(data: bytes) -> dict[str, dict[str, str]]:
    if len(data) > _LARGEST_INI:
        return {}
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(data.decode("utf-8-sig", "replace"))
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def dig(document: Any, *keys: str) -> dict[str, Any]:
    """The table at `keys`, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


@lru_cache(maxsize=64)
def pytest_options(path: str, data: bytes) -> dict[str, Any]:
    if path.endswith("pyproject.toml"):
        options = dig(read_toml(data), "tool", "pytest")
        return dig(options, "ini_options") or options
    if path.endswith(".toml"):
        return dig(read_toml(data), "pytest")
    return dig(read_ini(data), "tool:pytest" if path.endswith("setup.cfg") else "pytest")


def configured_options(tree: Tree) -> dict[str, Any]:
    """Those of the file that pytest reads, with what `-o` in its `addopts` overrides."""
    found = next(filter(None, (pytest_options(path, content(tree, path)) for path in CONFIG_FILES)), {})
    words = _words(found.get("addopts", []))
    overrides = (*values_of(words, "-o"), *values_of(words, "--override-ini"))
    return found | {key: value for key, _, value in (pair.partition("=") for pair in overrides) if key != "addopts"}


def option_words(tree: Tree, name: str) -> list[str]:
    options = configured_options(tree)
    return _words(options.get(name, options.get(name.lower(), [])))


def _words(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else list(_split(str(value)))


@lru_cache(maxsize=64)
def _split(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return ()


def values_of(words: Sequence[str], option: str) -> list[str]:
    """Whether they are written `-p NAME`, `-pNAME` or `--option=NAME`."""
    start = f"{option}=" if option.startswith("--") else option
    apart = [value for word, value in itertools.pairwise(words) if word == option]
    return [*apart, *(word.removeprefix(start) for word in words if word.startswith(start) and word != option)]


def split_arguments(words: Sequence[str], tree: Tree) -> tuple[list[list[str]], list[str]]:
    """Each option with its value, and the paths of the tree that stand alone."""
    groups, paths, takes_value = list[list[str]](), list[str](), False
    for word in words:
        if word.startswith("-"):
            groups.append([word])
            takes_value = not (word == "--" or "=" in word or _FLAG.fullmatch(word)) and (
                word.startswith("--") or len(word) == 2
            )
        elif takes_value:
            groups[-1].append(word)
            takes_value = False
        else:
            path = posixpath.normpath(word.partition("::")[0])
            is_there = path == "." or path in tree or any(other.startswith(f"{path}/") for other in tree)
            paths += [path] if is_there else []
    return [group for group in groups if group != ["--"]], paths


def kept_options(tree: Tree, modules: Collection[str] = (), more: Sequence[str] = ()) -> list[str]:
    """The project's `addopts` and `more`, less the harmful ones, and `-p` for a plugin that is not in `modules`."""

    def is_kept(group: list[str]) -> bool:
        for name in values_of(group, "-p"):
            top = name.partition(".")[0]
            return name.startswith("no:") or name == "pytester" or top in modules or f"pytest_{top}" in modules
        return not _HARMFUL.fullmatch(group[0].partition("=")[0])

    return [
        word
        for group in split_arguments([*option_words(tree, "addopts"), *more], tree)[0]
        if is_kept(group)
        for word in group
    ]
