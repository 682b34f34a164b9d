"""Finds the modules that hold a project's tests, from their names and text, without running pytest."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import lru_cache

from swe_flywheel.environments.files.pytest_config import configured_test_paths, option_words
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import is_conftest, is_test, is_under
from swe_flywheel.environments.roles.path_kinds import AUXILIARY_FOLDERS, TOOL_FOLDERS, outermost_test_folder

USUAL_TEST_PATTERNS = ("test*.py", "*_test.py", "*_tests.py")
_PYTEST_DEFAULT_PATTERNS = ("test_*.py", "*_test.py")
_UNITTEST_MODULE = re.compile(rb"^class \w+\([\w.,\s]*Test[\w.,\s]*\):|^def load_tests\(", re.M)
_MAY_HOLD_CASES = re.compile(rb"^[ \t]*class \w+\(|^(def )?load_tests\b|^from \S+ import \*", re.M)
_TEST_FUNCTION = re.compile(rb"^[ \t]*(async +)?def test\w*\(", re.M)
_CHECKS = re.compile(rb"(^|:)[ \t]*assert\b|\.assert|pytest|unittest", re.M)
_SKIPPED_FOLDER = re.compile(r"\..*|.*\.egg|build|dist|venv|node_modules")
"""The folders that pytest does not enter."""


def runnable_tests(tree: Tree, test_code: Sequence[str] = ()) -> list[str]:
    """Return the test modules to give to pytest, whatever the project's own command is.

    `test_code` has the files and folders that hold tests though their names do not say so.
    """
    patterns = [*USUAL_TEST_PATTERNS, *option_words(tree, "python_files")]

    def is_test_module(path: str) -> bool:
        if not path.endswith(".py") or is_conftest(path) or path.split("/")[0] in AUXILIARY_FOLDERS:
            return False
        if not (is_test(path) or is_under(path, test_code)):
            return False
        if matches_test_pattern(path, patterns) or _defines_unittest_cases(tree[path].data):
            return True
        is_beside_tests = outermost_test_folder(path) == path.rpartition("/")[0] or path in test_code
        return is_beside_tests and holds_tests(tree[path].data)

    modules = list(filter(is_test_module, sorted(tree)))
    folders = configured_test_paths(tree)
    configured = [path for path in modules if any(fnmatch(f"{path}/", f"{folder}/*") for folder in folders)]
    # Unless they are all that there is, tests among a project's tools are left to its own command.
    return configured or [path for path in modules if path.rpartition("/")[0] not in TOOL_FOLDERS] or modules


def unittest_modules(tree: Tree, test_code: Sequence[str] = ()) -> list[str]:
    """Return the modules in which unittest's discovery may find cases. `test_code` is as for `runnable_tests`."""

    def is_test_module(path: str) -> bool:
        if not path.endswith(".py") or path.split("/")[0] in AUXILIARY_FOLDERS:
            return False
        if not (is_test(path) or is_under(path, test_code)):
            return False
        if path.endswith("/__init__.py"):
            return _defines_unittest_cases(tree[path].data)
        return matches_test_pattern(path, USUAL_TEST_PATTERNS) and _may_hold_cases(tree[path].data)

    return sorted(filter(is_test_module, tree))


def files_visited_by_pytest(tree: Tree, targets: Sequence[str]) -> list[str]:
    """Return the files that pytest looks at when it is given these files and folders."""
    if not targets:
        return []
    return [path for path in sorted(tree) if any(_is_visited(path, target) for target in targets)]


def _is_visited(path: str, target: str) -> bool:
    if path == target:
        return True
    prefix = "" if target == "." else f"{target}/"
    if not path.startswith(prefix):
        return False
    folders = path.removeprefix(prefix).split("/")[:-1]
    return not any(map(_SKIPPED_FOLDER.fullmatch, folders))


def modules_collected_by_pytest(tree: Tree, targets: Sequence[str]) -> list[str]:
    """Return the modules from which pytest collects tests when it is given these files and folders."""
    patterns = option_words(tree, "python_files") or _PYTEST_DEFAULT_PATTERNS
    return [
        path
        for path in files_visited_by_pytest(tree, targets)
        if path.endswith(".py") and not is_conftest(path)
        if (matches_test_pattern(path, patterns) or path in targets) and b"def test" in tree[path].data
    ]


def configured_test_patterns(tree: Tree) -> list[str]:
    """Return the project's own patterns for test modules, except `*.py`, which says nothing."""
    return [pattern for pattern in option_words(tree, "python_files") if pattern != "*.py"]


def matches_test_pattern(path: str, patterns: Sequence[str]) -> bool:
    """Tell whether the file matches one of these patterns for test modules. `__init__.py` never does.

    As in pytest, a pattern with a slash is matched against the end of the path, and any other against the name.
    """
    name = path.rpartition("/")[2]
    matches = (
        fnmatch(f"/{path}", f"*/{pattern}") if "/" in pattern else fnmatch(name, pattern) for pattern in patterns
    )
    return name != "__init__.py" and any(matches)


@lru_cache(maxsize=4096)
def holds_tests(source: bytes) -> bool:
    """Tell whether the source defines a test function and checks something, outside its docstrings."""
    code = without_docstrings(source)
    return bool(_TEST_FUNCTION.search(code) and _CHECKS.search(code))


def without_docstrings(source: bytes) -> bytes:
    """Remove all text between triple double quotes, without parsing the source."""
    return b"".join(source.split(b'"""')[::2])


def _may_hold_cases(source: bytes) -> bool:
    return bool(_MAY_HOLD_CASES.search(source))


@lru_cache(maxsize=4096)
def _defines_unittest_cases(source: bytes) -> bool:
    return bool(_UNITTEST_MODULE.search(source))
