"""What a project's own test command collects, read from tox, nox, make, task runners and CI. Pure."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

from swe_flywheel.environments.files.config_files import option_words, split_arguments
from swe_flywheel.environments.files.trees import Tree, content, folders_of
from swe_flywheel.environments.roles import path_kinds as layout

_SCRIPTS = re.compile(
    r"tox\.(ini|toml)|noxfile\.py|(GNU)?[Mm]akefile|[Jj]ustfile|pyproject\.toml|\.travis\.yml|\.gitlab-ci\.yml"
    r"|pytest\.ini|setup\.cfg|\.circleci/config\.yml|azure-pipelines\.yml|\.github/workflows/[^/]+\.ya?ml|(scripts/)?(run_?)?tests?(\.sh)?"
)
_COMMAND = re.compile(r"""(?:^|[\s"'/@])(pytest|py\.test|-m[ "',]+doctest)(?=[\s"']|$)(.*)""")
_ADDS_TESTS = re.compile(
    r"--(doctest-(modules|glob|plus|rst)|asyncio-mode|ds|dc|import-mode)\b.*|-[op] ?(?!no:|addopts).+|-m "
)
_PLUGIN_FILE = re.compile(r"(.*/)?test[^/]*\.(txt|ya?ml)")


class OwnCommand(NamedTuple):
    options: list[str]
    """Those of the command that decide how tests are found or run, beyond `addopts`."""
    paths: list[str]
    """What it gives pytest. Empty if it finds nothing beyond the modules that are named like tests."""


def own_command(tree: Tree, test_code: Sequence[str] = ()) -> OwnCommand:
    configured, given = split_arguments(option_words(tree, "addopts"), tree)
    patterns = map(posixpath.normpath, option_words(tree, "testpaths"))
    places = {place for path in tree for place in (".", path, *folders_of(path))}
    default = [place for pattern in patterns for place in sorted(places) if _matches(place, pattern)] or ["."]
    options, paths = list[list[str]](), list[str]()
    for groups, named in _commands(tree):
        options += [
            group for group in groups if _ADDS_TESTS.fullmatch(" ".join(group)) and group not in (*options, *configured)
        ]
        paths += [*given, *named] or default
    paths = list(dict.fromkeys(paths or given or default))
    has_doctests = any(group[0].startswith("--doctest") for group in (*configured, *options))
    helpers = (content(tree, path) for path in tree if layout.is_test(path) or path in test_code)
    has_collector = any(b"pytest_collect_file" in data for data in helpers)
    others = set(layout.modules_within(tree, paths)).difference(layout.runnable_tests(tree, test_code))
    documents = filter(_PLUGIN_FILE.fullmatch, layout.files_within(tree, paths))
    has_documents = any(not path.endswith(".txt") or b">>>" in tree[path].data for path in documents)
    finds_more = has_doctests or has_collector or others or has_documents
    return OwnCommand([word for group in options for word in group], paths if finds_more else [])


def _matches(place: str, pattern: str) -> bool:
    return fnmatch(place, pattern) and (place.count("/") == pattern.count("/") or "**" in pattern)


def mentions_doctests(tree: Tree) -> bool:
    return any(b"doctest" in content(tree, path) for path in tree if _SCRIPTS.fullmatch(path))


def _commands(tree: Tree) -> Iterator[tuple[list[list[str]], list[str]]]:
    """The options and the paths of each command that runs pytest or doctest. No paths stands for pytest's default."""
    for path in filter(_SCRIPTS.fullmatch, sorted(tree)):
        for line in _lines(content(tree, path).decode(errors="replace")):
            # A line that only lists pytest as a dependency has no other word, or installs it.
            if re.search(r"install|^\s*#|deps|require|dependencies|name:", line) or not (
                found := _COMMAND.search(line)
            ):
                continue
            words = [path for word in _words(found[2]) for path in _expanded(word, tree)]
            groups, paths = split_arguments(words, tree)
            if found[1].endswith("doctest"):
                globs = (f"--doctest-glob={posixpath.basename(name)}" for name in paths if not name.endswith(".py"))
                groups = [[glob] for glob in globs] + [["--doctest-modules"]] * any(p.endswith(".py") for p in paths)
                yield from [(groups, paths), ([], [])] if paths else []
            elif groups or paths or re.search(r"commands|run|^\t", line):
                yield groups, paths


def _lines(script: str) -> list[str]:
    """One for each command, with continued lines joined and the script's own variables filled in."""
    script = re.sub(r"(?<=[\[(,])[ \t]*\r?\n\s*|\\\r?\n", " ", script)
    values = dict(re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", script))
    script = re.sub(r"\$[({](\w+)[)}]", lambda used: values.get(used[1], used[1].lower()), script)
    return re.split(r"\n|&&|;|\|", script)


def _words(text: str) -> list[str]:
    """Of a shell's command line or of a list of strings."""
    text = re.sub(r"\{posargs:?|\{toxinidir\}/| #.*", " ", re.sub(r"""^["']""", "", text))
    quoted = r"""(?:"[^"]*"|'[^']*'|[^\s"',()\[\]{}])+"""
    return [re.sub("[\"']", "", word) for word in re.findall(quoted, text)]


def _expanded(word: str, tree: Tree) -> list[str]:
    """A shell's pattern as the files that it stands for, and a package of `src` as its folder."""
    if "*" in word and not word.startswith(("-", "*")):
        return [path for path in sorted(tree) if _matches(path, word)] or [word]
    return [f"src/{word}" if f"src/{word}/__init__.py" in tree else word]
