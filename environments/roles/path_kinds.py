"""What each path of a repository is. Decided by whole path components, never by substrings."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import lru_cache

from swe_flywheel.environments.files.config_files import configured_options, option_words
from swe_flywheel.environments.files.trees import PATHS_REMEMBERED, Tree, folders_of
from swe_flywheel.environments.guest.rules.paths import SCRIPT_TEST as SCRIPT_TEST
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier as belongs_to_verifier
from swe_flywheel.environments.guest.rules.paths import is_cache_folder as is_cache_folder
from swe_flywheel.environments.guest.rules.paths import is_clutter as is_clutter
from swe_flywheel.environments.guest.rules.paths import is_interpreter_hook as is_interpreter_hook
from swe_flywheel.environments.guest.rules.paths import is_leftover as is_leftover
from swe_flywheel.environments.guest.rules.paths import is_test as is_test
from swe_flywheel.environments.guest.rules.paths import is_under
from swe_flywheel.environments.guest.rules.paths import top_module as top_module
from swe_flywheel.infra.sandbox.protocol import File

COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f90")
USUAL_NAMES = ("test*.py", "*_test.py", "*_tests.py")
_CHANGELOG = re.compile(
    r"(docs?/(source/)?)?(change(s|log)|history|news|release[_-]?notes|whats_?new)(\.(md|rst|txt))?", re.I
)
_NEWS_FRAGMENT = re.compile(r"(.*/)?(changelog(\.d)?|changes|news(fragments)?|\.changeset)/[^/]+\.(md|rst|txt)", re.I)
_UNITTEST_MODULE = re.compile(rb"^class \w+\([\w.,\s]*Test[\w.,\s]*\):|^def load_tests\(", re.M)
_TEST_FUNCTION = re.compile(rb"^[ \t]*(async +)?def test\w*\(", re.M)
_CHECKS = re.compile(rb"(^|:)[ \t]*assert\b|\.assert|pytest|unittest", re.M)
_PROGRAM = re.compile(
    r".*\.(py[iwx]?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kt|scala|swift|[ch](pp)?|cc|cs|php|p[lm]|lua|exs?|(ba|z)?sh|bats)"
)
_NOT_ENTERED = re.compile(r"\..*|.*\.egg|build|dist|venv|node_modules")
"""The folders that pytest passes by."""
_SIDE_FOLDERS = {"bench", "benchmarks", "doc", "docs", "example", "examples"}
TOOL_FOLDERS = {"extra", "extras", "misc", "perf", "fuzz", "scripts", "tools"}
_BUILD_SCRIPTS = {"setup.py", "noxfile.py", "versioneer.py", "hatch_build.py", "tasks.py"}
_PROSE = re.compile(r"(.*/)?(\.[^/]+|[A-Z_]+)|.*\.(md|rst|pyi|lock)|[^/]+\.txt|\.[^/]+/.*")


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_source(path: str) -> bool:
    """Python code that the project ships."""
    return path.endswith(".py") and not (is_aside(path) or belongs_to_verifier(path))


def is_aside(path: str) -> bool:
    """An example, a benchmark, documentation or a build script."""
    return path.split("/")[0] in _SIDE_FOLDERS or path in _BUILD_SCRIPTS


def is_prose(path: str) -> bool:
    """Plainly meant for people and tools."""
    return bool(_PROSE.fullmatch(path))


def is_changelog(path: str) -> bool:
    return bool(_CHANGELOG.fullmatch(path))


def is_news_fragment(path: str) -> bool:
    return bool(_NEWS_FRAGMENT.fullmatch(path)) and not is_test(path)


@lru_cache(maxsize=PATHS_REMEMBERED)
def root_of_test(path: str) -> str:
    """The outermost test folder around a test module, or the module itself."""
    return next((folder for folder in folders_of(path) if is_test(f"{folder}/_")), path)


def is_program(path: str, file: File) -> bool:
    """Code in some language, tests and scripts included."""
    return bool(_PROGRAM.fullmatch(path)) or file.data.startswith(b"#!")


@lru_cache(maxsize=4096)
def holds_tests(source: bytes) -> bool:
    return bool(_TEST_FUNCTION.search(code := without_docstrings(source)) and _CHECKS.search(code))


def without_docstrings(source: bytes) -> bytes:
    return b"".join(source.split(b'"""')[::2])


def configured_names(tree: Tree) -> list[str]:
    """The project's own patterns for test modules. One that takes every module says nothing."""
    return [pattern for pattern in option_words(tree, "python_files") if pattern != "*.py"]


def is_named(path: str, patterns: Sequence[str]) -> bool:
    name = path.rpartition("/")[2]
    return name != "__init__.py" and any(fnmatch(name, pattern.rpartition("/")[2]) for pattern in patterns)


def runner_settings(tree: Tree) -> list[object]:
    return list(configured_options(tree).values())


def runnable_tests(tree: Tree, test_code: Sequence[str] = ()) -> list[str]:
    """The modules to give to pytest, whatever the project's own command is."""
    patterns = [*USUAL_NAMES, *option_words(tree, "python_files")]

    def is_module(path: str) -> bool:
        data = tree[path].data
        beside_tests = root_of_test(path) == path.rpartition("/")[0] or path in test_code
        return is_named(path, patterns) or _is_unittest(data) or (beside_tests and holds_tests(data))

    found = [
        path
        for path in sorted(tree)
        if path.endswith(".py")
        and (is_test(path) or is_under(path, test_code))
        and path.split("/")[0] not in _SIDE_FOLDERS
        and not path.endswith("conftest.py")
        and is_module(path)
    ]
    folders = [folder.removeprefix("./").rstrip("/") for folder in option_words(tree, "testpaths")]
    configured = [path for path in found if any(fnmatch(f"{path}/", f"{folder}/*") for folder in folders)]
    # Unless they are all that there is, tests among a project's tools are left to its own command.
    return configured or [path for path in found if path.rpartition("/")[0] not in TOOL_FOLDERS] or found


@lru_cache(maxsize=4096)
def _is_unittest(source: bytes) -> bool:
    return bool(_UNITTEST_MODULE.search(source))


def files_within(tree: Tree, places: Sequence[str]) -> list[str]:
    """The files that pytest comes by when it is given these files and folders."""

    def is_reached(path: str, place: str) -> bool:
        rest = path if place == "." else path.removeprefix(f"{place}/") if path.startswith(f"{place}/") else None
        return path == place or (rest is not None and not any(map(_NOT_ENTERED.fullmatch, rest.split("/")[:-1])))

    return [path for path in sorted(tree) if any(is_reached(path, place) for place in places)] if places else []


def modules_within(tree: Tree, places: Sequence[str]) -> list[str]:
    """Those of `files_within` that pytest takes for test modules."""
    patterns = option_words(tree, "python_files") or ["test_*.py", "*_test.py"]
    found = (path for path in files_within(tree, places) if path.endswith(".py") and not path.endswith("conftest.py"))
    return [path for path in found if (is_named(path, patterns) or path in places) and b"def test" in tree[path].data]


def import_roots(tree: Tree, projects: Sequence[str] = ()) -> list[str]:
    configured = map(posixpath.normpath, option_words(tree, "pythonpath"))
    inner = [folder for project in projects if project for folder in (f"{project}/src", project)]
    folders = dict.fromkeys([*configured, "src", "lib", *inner])
    holders = [folder for folder in folders if f"{folder}/__init__.py" not in tree]
    return [*(folder for folder in holders if any(p.startswith(f"{folder}/") and is_source(p) for p in tree)), ""]


def provided_modules(tree: Tree, roots: list[str]) -> list[str]:
    return sorted({name for path in tree if is_source(path) and (name := top_module(path, roots))})


def dotted_names(sources: Sequence[str], roots: Sequence[str]) -> list[str]:
    """The names under which these files would be imported."""
    inside = (path.removeprefix(f"{root}/") for path in sources for root in roots if path.startswith(root))
    return sorted({path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in inside})
