"""Which paths are the verifier's, and which are no part of any tree."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatch
from functools import lru_cache
from typing import NamedTuple

PATHS_REMEMBERED = 1 << 14
"""Every grade asks the same questions about the same paths."""
EXAMPLES_FILE = ".flywheel-doctests.json"
"""In a graded tree, the verifier's examples for the doctests of the source."""
# In the order in which pytest looks for them.
CONFIG_FILES = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_TEST_FOLDERS = {"test", "tests", "unittests", "unit_tests", "testdata", "test_data", "__snapshots__"}
_TEST_FOLDERS |= {"__tests__", "__mocks__", "__fixtures__"}
_TEST_MODULE = re.compile(r"test_.*\.py|.*_tests?\.py|tests\.py|.*_(test\.go|spec\.rb)")
SCRIPT_TEST = re.compile(r"(.*[._-](test|spec)|test(-.*)?)\.[cm]?[jt]sx?")
_CACHES = re.compile(
    r"__pycache__|\.(git|hg|svn|tox|nox|eggs|venv|hypothesis|history|\w+_cache)|node_modules|htmlcov"
    r"|site-packages|.*\.(egg|dist)-info"
)
_LEFTOVER_FILE = re.compile(r".*(\.(py[co]|orig|rej|bak|sw[op])|~)|\.coverage(\..*)?")
_LOGIN_FILE = re.compile(r"\.env(\.(.*local|dev.*|prod.*|stag.*))?|\.(npm|pypi|net)rc|\.git-credentials")
_BUILD_OUTPUT = re.compile(
    r"(?!(.*/)?tests?/).*\.(whl|egg)|(dist/.*|[^/]+-\d[^/]*)\.(zip|tgz|tar\.\w+)"
    r"|build/(lib|bdist|temp|__editable__)[^/]*/.*|docs?/_build/.*"
)
_RUNNER_FILE = re.compile(
    r"package(-lock)?\.json|\.(mocharc|babelrc|swcrc).*|(jest|vite|vitest|babel)[.-](config|setup|workspace).*"
    r"|setupTests\..*|tsconfig.*\.json|(GNU)?[Mm]akefile|Cargo\.toml|build\.rs|go\.(mod|sum)|pom\.xml|build\.gradle.*"
    r"|Rakefile|\.rspec|phpunit\.xml.*|CMakeLists\.txt"
)


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_test(path: str) -> bool:
    """A test module, or a helper or data file of the tests."""
    *folders, name = path.split("/")
    return (
        name == "conftest.py"
        or bool(_TEST_MODULE.fullmatch(name) or SCRIPT_TEST.fullmatch(name))
        or not _TEST_FOLDERS.isdisjoint(map(str.lower, folders))
        # Deeper down, these two are a package's helpers for its users' tests.
        or path.split("/")[0] in ("testing", "test.py")
    )


def is_interpreter_hook(path: str) -> bool:
    return path.endswith(".pth") or bool(re.search(r"(^|/)(site|user)customize(\.py$|/__init__\.py$)", path))


@lru_cache(maxsize=PATHS_REMEMBERED)
def belongs_to_verifier(path: str) -> bool:
    """In grading, this path's content comes from the verifier and never from the patch."""
    return is_test(path) or is_interpreter_hook(path) or path.rpartition("/")[2] in (*CONFIG_FILES, EXAMPLES_FILE)


def is_test_among(path: str, patterns: Iterable[str]) -> bool:
    """`patterns` are a recipe's `test_files`."""
    return is_test(path) or any(fnmatch(path, one) or fnmatch(path, f"{one}/*") for one in patterns)


def is_under(path: str, places: Collection[str]) -> bool:
    """Whether `path` is one of these files, or lies in one of these folders."""
    while places and path:
        if path in places:
            return True
        path = path.rpartition("/")[0]
    return False


class Ownership(NamedTuple):
    """The rules of names, corrected by what is known of one project."""

    python: bool
    patterns: Collection[str]
    """A recipe's `test_files`."""
    scripts: Collection[str]
    shipped: Collection[str]
    """Source that is named like a test."""
    tested: Collection[str]
    """The code and data of the tests that is not named so."""
    withheld: Collection[str]
    """What of that the source never reads."""

    def is_test(self, path: str) -> bool:
        return is_under(path, self.tested) or (is_test_among(path, self.patterns) and not self.is_shipped(path))

    def is_shipped(self, path: str) -> bool:
        is_runners = path.rpartition("/")[2] in ("conftest.py", *CONFIG_FILES) or is_interpreter_hook(path)
        return is_under(path, self.shipped) and not is_runners

    def owns(self, path: str) -> bool:
        """In grading, this path's content comes from the verifier and never from the patch."""
        if self.is_test(path) or path in self.scripts or (belongs_to_verifier(path) and not self.is_shipped(path)):
            return True
        return not self.python and bool(_RUNNER_FILE.fullmatch(path.rpartition("/")[2]))

    def holds_expectations(self, path: str, data: bytes) -> bool:
        """Whether it stays out of the sealed checks' sandbox. A lone `tests.py` that asserts nothing goes in."""
        if is_under(path, self.withheld) or path == EXAMPLES_FILE:
            return True
        in_a_test_folder = is_test(f"{path.rpartition('/')[0]}/_")
        is_named = is_test(path) and not self.is_shipped(path)
        return is_named and (in_a_test_folder or bool(re.search(rb"assert|pytest", data)))


def is_cache_folder(name: str) -> bool:
    return bool(_CACHES.fullmatch(name))


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_clutter(path: str) -> bool:
    """A cache, a backup or build output. Each can hold another version of the code."""
    *folders, name = path.split("/")
    return any(map(is_cache_folder, folders)) or bool(_LEFTOVER_FILE.fullmatch(name) or _BUILD_OUTPUT.fullmatch(path))


def is_login_file(path: str) -> bool:
    return bool(_LOGIN_FILE.fullmatch(path.rpartition("/")[2]))


def is_leftover(path: str) -> bool:
    """No part of a patch's work."""
    return is_clutter(path) or is_login_file(path)


def top_module(path: str, roots: list[str]) -> str | None:
    """The top-level module that `path` would make importable."""
    for root in roots:
        inside = path[len(root) + 1 :] if root and path.startswith(f"{root}/") else path
        if (inside != path or not root) and (match := re.fullmatch(r"(\w+)(/__init__)?\.(py|(.*\.)?so)", inside)):
            return match[1]
    return None
