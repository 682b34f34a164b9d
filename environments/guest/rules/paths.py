"""Telling by its name whether a path belongs to the verifier, or is a leftover of some tool."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatch
from functools import lru_cache
from typing import NamedTuple

PATHS_REMEMBERED = 1 << 14
"""The size of the caches of answers about paths. Every grade asks the same questions about the same paths."""
EXAMPLES_FILE = ".flywheel-doctests.json"
"""In a graded tree, the verifier's examples for the doctests of the source."""
CONFIG_FILES = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
"""The files that configure pytest, in the order in which it looks for them."""
_TEST_FOLDERS = {"test", "tests", "unittests", "unit_tests", "testdata", "test_data", "__snapshots__"}
_TEST_FOLDERS |= {"__tests__", "__mocks__", "__fixtures__"}
_TEST_MODULE = re.compile(r"test_.*\.py|.*_tests?\.py|tests\.py|.*_(test\.go|spec\.rb)")
SCRIPT_TEST = re.compile(r"(.*[._-](test|spec)|test(-.*)?)\.[cm]?[jt]sx?")
"""Matches the name of a JavaScript or TypeScript test file."""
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
# The files that configure the builds and test runners of other languages than Python.
_RUNNER_FILE = re.compile(
    r"package(-lock)?\.json|\.(mocharc|babelrc|swcrc).*|(jest|vite|vitest|babel)[.-](config|setup|workspace).*"
    r"|setupTests\..*|tsconfig.*\.json|(GNU)?[Mm]akefile|Cargo\.toml|build\.rs|go\.(mod|sum)|pom\.xml|build\.gradle.*"
    r"|Rakefile|\.rspec|phpunit\.xml.*|CMakeLists\.txt"
)
_TOP_MODULE = re.compile(r"(\w+)(/__init__)?\.(py|(.*\.)?so)")


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_test(path: str) -> bool:
    """Tell whether the path is named like a test module, or like a helper or data file of the tests."""
    *folders, name = path.split("/")
    return (
        is_conftest(path)
        or bool(_TEST_MODULE.fullmatch(name) or SCRIPT_TEST.fullmatch(name))
        or not _TEST_FOLDERS.isdisjoint(map(str.lower, folders))
        # Deeper down, these two are a package's helpers for its users' tests.
        or path.split("/")[0] in ("testing", "test.py")
    )


def is_conftest(path: str) -> bool:
    """Tell whether the path is one of pytest's `conftest.py` files. `test_conftest.py` is an ordinary test module."""
    return path.rpartition("/")[2] == "conftest.py"


def is_interpreter_hook(path: str) -> bool:
    """Tell whether the path is named like a file that Python runs when it starts."""
    return path.endswith(".pth") or bool(re.search(r"(^|/)(site|user)customize(\.py$|/__init__\.py$)", path))


@lru_cache(maxsize=PATHS_REMEMBERED)
def belongs_to_verifier(path: str) -> bool:
    """Tell by its name alone whether grading takes the path from the verifier. `Ownership.owns` knows the project."""
    return is_test(path) or is_interpreter_hook(path) or path.rpartition("/")[2] in (*CONFIG_FILES, EXAMPLES_FILE)


def is_test_among(path: str, patterns: Iterable[str]) -> bool:
    """Tell whether the path is named like a test, or matches `patterns`, which are a recipe's `test_files`."""
    return is_test(path) or any(fnmatch(path, pattern) or fnmatch(path, f"{pattern}/*") for pattern in patterns)


def is_under(path: str, places: Collection[str]) -> bool:
    """Tell whether `path` is one of these files, or lies in one of these folders."""
    while places and path:
        if path in places:
            return True
        path = path.rpartition("/")[0]
    return False


class Ownership(NamedTuple):
    """Decides which paths are the verifier's in one project: by their names, corrected by what is known of it."""

    python: bool
    """The project is in Python. Otherwise the files that configure other languages' runners are the verifier's."""
    patterns: Collection[str]
    """A recipe's `test_files`."""
    scripts: Collection[str]
    """The programs that the recipe's commands run. A patch to one could write its own results."""
    shipped: Collection[str]
    """Source that is named like a test."""
    tested: Collection[str]
    """The code and data of the tests that is not named so."""
    withheld: Collection[str]
    """The part of `tested` that the source never reads."""

    def is_test(self, path: str) -> bool:
        """Tell whether the path is a test, or code or data of the tests."""
        return is_under(path, self.tested) or (is_test_among(path, self.patterns) and not self.is_shipped(path))

    def is_shipped(self, path: str) -> bool:
        """Tell whether the path is source although it is named like a test. The runner's own files never are."""
        configures_runner = is_conftest(path) or path.rpartition("/")[2] in CONFIG_FILES or is_interpreter_hook(path)
        return is_under(path, self.shipped) and not configures_runner

    def owns(self, path: str) -> bool:
        """Tell whether grading takes the path's content from the verifier, and never from the patch."""
        if self.is_test(path) or path in self.scripts or (belongs_to_verifier(path) and not self.is_shipped(path)):
            return True
        return not self.python and bool(_RUNNER_FILE.fullmatch(path.rpartition("/")[2]))

    def holds_expectations(self, path: str, data: bytes) -> bool:
        """Tell whether the file may hold expected values, and so stays out of the sealed checks' sandbox.

        A file outside the test folders that is named like a test but asserts nothing, such as a `tests.py`, goes in.
        """
        if is_under(path, self.withheld) or path == EXAMPLES_FILE:
            return True
        in_a_test_folder = is_test(f"{path.rpartition('/')[0]}/_")
        is_named_like_a_test = is_test(path) and not self.is_shipped(path)
        return is_named_like_a_test and (in_a_test_folder or bool(re.search(rb"assert|pytest", data)))


def is_cache_folder(name: str) -> bool:
    """Tell whether a folder of this name holds a cache, version control data or installed packages."""
    return bool(_CACHES.fullmatch(name))


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_clutter(path: str) -> bool:
    """Tell whether the path is a cache, a backup or build output. Each can hold another version of the code."""
    *folders, name = path.split("/")
    return any(map(is_cache_folder, folders)) or bool(_LEFTOVER_FILE.fullmatch(name) or _BUILD_OUTPUT.fullmatch(path))


def is_login_file(path: str) -> bool:
    """Tell whether the path is named like a file of credentials, such as `.env` or `.netrc`."""
    return bool(_LOGIN_FILE.fullmatch(path.rpartition("/")[2]))


def is_leftover(path: str) -> bool:
    """Tell whether the path is clutter or a file of credentials, and so no part of a patch's work."""
    return is_clutter(path) or is_login_file(path)


def top_module(path: str, roots: list[str]) -> str | None:
    """Return the top-level module that `path` would make importable from one of the import `roots`, if any."""
    for root in roots:
        prefix = f"{root}/" if root else ""
        if path.startswith(prefix) and (match := _TOP_MODULE.fullmatch(path, len(prefix))):
            return match[1]
    return None
