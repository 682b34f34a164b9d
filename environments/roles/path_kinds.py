"""Tells from a path's name whether it is source, documentation, a changelog or a program.

Whole path components decide, never substrings. The rules for tests and leftovers are in `guest.rules.paths`, because
exported images need them too.
"""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import lru_cache

from swe_flywheel.environments.files.config_files import configured_test_paths, option_words
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import PATHS_REMEMBERED, is_under
from swe_flywheel.environments.guest.rules.paths import SCRIPT_TEST as SCRIPT_TEST
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier as belongs_to_verifier
from swe_flywheel.environments.guest.rules.paths import is_cache_folder as is_cache_folder
from swe_flywheel.environments.guest.rules.paths import is_clutter as is_clutter
from swe_flywheel.environments.guest.rules.paths import is_interpreter_hook as is_interpreter_hook
from swe_flywheel.environments.guest.rules.paths import is_leftover as is_leftover
from swe_flywheel.environments.guest.rules.paths import is_test as is_test
from swe_flywheel.environments.guest.rules.paths import top_module as top_module
from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.infra.sandbox.protocol import File

COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f90")
JAVASCRIPT_SUFFIXES = (".js", ".ts", ".jsx", ".tsx", ".mjs", ".cjs")
AUXILIARY_FOLDERS = {"bench", "benchmarks", "doc", "docs", "example", "examples"}
TOOL_FOLDERS = {"extra", "extras", "misc", "perf", "fuzz", "scripts", "tools"}
_BUILD_SCRIPTS = {"setup.py", "noxfile.py", "versioneer.py", "hatch_build.py", "tasks.py"}
_CHANGELOG = re.compile(
    r"(docs?/(source/)?)?(change(s|log)|history|news|release[_-]?notes|whats_?new)(\.(md|rst|txt))?", re.I
)
_NEWS_FRAGMENT = re.compile(r"(.*/)?(changelog(\.d)?|changes|news(fragments)?|\.changeset)/[^/]+\.(md|rst|txt)", re.I)
_PROGRAM = re.compile(
    r".*\.(py[iwx]?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kt|scala|swift|[ch](pp)?|cc|cs|php|p[lm]|lua|exs?|(ba|z)?sh|bats)"
)
_PROSE = re.compile(r"(.*/)?(\.[^/]+|[A-Z_]+)|.*\.(md|rst|pyi|lock)|[^/]+\.txt|\.[^/]+/.*")


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_source(path: str) -> bool:
    """Tell whether the path is named like Python code that the project ships."""
    return path.endswith(".py") and not (is_aside(path) or belongs_to_verifier(path))


def is_aside(path: str) -> bool:
    """Tell whether the path is an example, a benchmark, documentation or a build script."""
    return path.split("/")[0] in AUXILIARY_FOLDERS or path in _BUILD_SCRIPTS


def is_prose(path: str) -> bool:
    """Tell whether the file is plainly meant for people and tools, as a README, a stub, a lock or a dotfile is."""
    return bool(_PROSE.fullmatch(path))


def is_changelog(path: str) -> bool:
    """Tell whether the path is the project's changelog or release notes."""
    return bool(_CHANGELOG.fullmatch(path))


def is_news_fragment(path: str) -> bool:
    """Tell whether the path is one entry for a future changelog, as towncrier and changesets keep them."""
    return bool(_NEWS_FRAGMENT.fullmatch(path)) and not is_test(path)


def is_program(path: str, file: File) -> bool:
    """Tell whether the file is code in some language. Tests and scripts count."""
    return bool(_PROGRAM.fullmatch(path)) or file.data.startswith(b"#!")


@lru_cache(maxsize=PATHS_REMEMBERED)
def root_of_test(path: str) -> str:
    """Return the outermost test folder around a path, or the path itself if it is in none."""
    return next((folder for folder in folders_of(path) if is_test(f"{folder}/_")), path)


# SPLIT pytest_discovery

USUAL_NAMES = ("test*.py", "*_test.py", "*_tests.py")
_PYTEST_DEFAULT_PATTERNS = ("test_*.py", "*_test.py")
_UNITTEST_MODULE = re.compile(rb"^class \w+\([\w.,\s]*Test[\w.,\s]*\):|^def load_tests\(", re.M)
_TEST_FUNCTION = re.compile(rb"^[ \t]*(async +)?def test\w*\(", re.M)
_CHECKS = re.compile(rb"(^|:)[ \t]*assert\b|\.assert|pytest|unittest", re.M)
_SKIPPED_FOLDER = re.compile(r"\..*|.*\.egg|build|dist|venv|node_modules")
"""The folders that pytest does not enter."""


def runnable_tests(tree: Tree, test_code: Sequence[str] = ()) -> list[str]:
    """Return the test modules to give to pytest, whatever the project's own command is.

    `test_code` has the files and folders that hold tests though their names do not say so.
    """
    patterns = [*USUAL_NAMES, *option_words(tree, "python_files")]

    def is_test_module(path: str) -> bool:
        if not path.endswith(".py") or path.endswith("conftest.py") or path.split("/")[0] in AUXILIARY_FOLDERS:
            return False
        if not (is_test(path) or is_under(path, test_code)):
            return False
        if is_named(path, patterns) or _defines_unittest_cases(tree[path].data):
            return True
        is_beside_tests = root_of_test(path) == path.rpartition("/")[0] or path in test_code
        return is_beside_tests and holds_tests(tree[path].data)

    modules = list(filter(is_test_module, sorted(tree)))
    folders = configured_test_paths(tree)
    configured = [path for path in modules if any(fnmatch(f"{path}/", f"{folder}/*") for folder in folders)]
    # Unless they are all that there is, tests among a project's tools are left to its own command.
    return configured or [path for path in modules if path.rpartition("/")[0] not in TOOL_FOLDERS] or modules


def files_within(tree: Tree, targets: Sequence[str]) -> list[str]:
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


def modules_within(tree: Tree, targets: Sequence[str]) -> list[str]:
    """Return the modules from which pytest collects tests when it is given these files and folders."""
    patterns = option_words(tree, "python_files") or _PYTEST_DEFAULT_PATTERNS
    return [
        path
        for path in files_within(tree, targets)
        if path.endswith(".py") and not path.endswith("conftest.py")
        if (is_named(path, patterns) or path in targets) and b"def test" in tree[path].data
    ]


def configured_names(tree: Tree) -> list[str]:
    """Return the project's own patterns for test modules, except `*.py`, which says nothing."""
    return [pattern for pattern in option_words(tree, "python_files") if pattern != "*.py"]


def is_named(path: str, patterns: Sequence[str]) -> bool:
    """Tell whether the file's name matches one of these patterns for test modules. `__init__.py` never does."""
    name = path.rpartition("/")[2]
    return name != "__init__.py" and any(fnmatch(name, pattern.rpartition("/")[2]) for pattern in patterns)


@lru_cache(maxsize=4096)
def holds_tests(source: bytes) -> bool:
    """Tell whether the source defines a test function and checks something, outside its docstrings."""
    code = without_docstrings(source)
    return bool(_TEST_FUNCTION.search(code) and _CHECKS.search(code))


def without_docstrings(source: bytes) -> bytes:
    """Remove all text between triple double quotes, without parsing the source."""
    return b"".join(source.split(b'"""')[::2])


@lru_cache(maxsize=4096)
def _defines_unittest_cases(source: bytes) -> bool:
    return bool(_UNITTEST_MODULE.search(source))


# SPLIT import_paths


def import_roots(tree: Tree, projects: Sequence[str] = ()) -> list[str]:
    """Return the folders to put on Python's import path. The last is always the top of the tree, `""`.

    They are those that hold source and are not packages, among pytest's `pythonpath`, `src`, `lib` and the `projects`
    nested in the tree.
    """
    folders = [*map(posixpath.normpath, option_words(tree, "pythonpath")), "src", "lib"]
    for project in filter(None, projects):
        folders += [f"{project}/src", project]

    def is_root(folder: str) -> bool:
        is_package = f"{folder}/__init__.py" in tree
        return not is_package and any(path.startswith(f"{folder}/") and is_source(path) for path in tree)

    return [*filter(is_root, dict.fromkeys(folders)), ""]


def provided_modules(tree: Tree, roots: list[str]) -> list[str]:
    """Return the top-level modules and packages that the project's source provides."""
    names = (top_module(path, roots) for path in tree if is_source(path))
    return sorted(set(filter(None, names)))


def dotted_names(sources: Sequence[str], roots: Sequence[str]) -> list[str]:
    """Return every name under which these files could be imported from one of the roots."""
    relative = (path.removeprefix(f"{root}/") for path in sources for root in roots if path.startswith(root))
    return sorted({path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in relative})
