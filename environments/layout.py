"""What each path of a repository is. Decided by whole path components, never by substrings."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import lru_cache

from swe_flywheel.environments.runner_options import CONFIG_FILES, option_words
from swe_flywheel.environments.trees import PATHS_REMEMBERED, Tree, folders_of

_TEST_FOLDERS = {"test", "tests", "unittests", "unit_tests", "testdata", "test_data", "__snapshots__"}
_TEST_FOLDERS |= {"__tests__", "__mocks__", "__fixtures__"}
_TEST_MODULE = re.compile(r"test_.*\.py|.*_tests?\.py|tests\.py|.*_(test\.go|spec\.rb)")
SCRIPT_TEST = re.compile(r"(.*[._-](test|spec)|test(-.*)?)\.[cm]?[jt]sx?")
COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f90")
_CHANGELOG = re.compile(
    r"(docs?/(source/)?)?(change(s|log)|history|news|release[_-]?notes|whats_?new)(\.(md|rst|txt))?", re.I
)
_NEWS_FRAGMENT = re.compile(r"(.*/)?(changelog(\.d)?|changes|news(fragments)?|\.changeset)/[^/]+\.(md|rst|txt)", re.I)
_UNITTEST_CLASS = re.compile(rb"^class \w+\([\w., ]*TestCase[\w., ]*\):", re.M)
_SIDE_FOLDERS = {"bench", "benchmarks", "doc", "docs", "example", "examples"}
_TOOL_FOLDERS = {"extra", "extras", "misc", "perf", "fuzz", "scripts", "tools"}
_BUILD_SCRIPTS = {"setup.py", "noxfile.py", "versioneer.py", "hatch_build.py", "tasks.py"}
_CACHES = re.compile(
    r"__pycache__|\.(git|hg|svn|tox|nox|eggs|venv|hypothesis|history|\w+_cache)|node_modules|htmlcov"
    r"|site-packages|.*\.(egg|dist)-info"
)
_LEFTOVER_FILE = re.compile(
    r".*(\.(py[co]|orig|rej|bak|sw[op])|~)|\.coverage(\..*)?"
    r"|\.env(\.(.*local|dev.*|prod.*|stag.*))?|\.(npm|pypi|net)rc|\.git-credentials"
)
_BUILD_OUTPUT = re.compile(
    r"(?!(.*/)?tests?/).*\.(whl|egg)|(dist/.*|[^/]+-\d[^/]*)\.(zip|tgz|tar\.\w+)"
    r"|build/(lib|bdist|temp)[^/]*/.*|docs?/_build/.*"
)
_PROSE = re.compile(r"(.*/)?(\.[^/]+|[A-Z_]+)|.*\.(md|rst|pyi|lock)|[^/]+\.txt|\.[^/]+/.*")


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
    return is_test(path) or is_interpreter_hook(path) or path.rpartition("/")[2] in CONFIG_FILES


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


def holds_expectations(path: str, data: bytes) -> bool:
    """A test, unless it is a shipped module that only has a test's name, such as a template engine's `tests.py`."""
    return is_test(path) and (is_test(f"{path.rpartition('/')[0]}/_") or bool(re.search(rb"assert|pytest", data)))


@lru_cache(maxsize=PATHS_REMEMBERED)
def root_of_test(path: str) -> str:
    """The outermost test folder around a test module, or the module itself."""
    return next((folder for folder in folders_of(path) if is_test(f"{folder}/_")), path)


def is_cache_folder(name: str) -> bool:
    return bool(_CACHES.fullmatch(name))


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_leftover(path: str) -> bool:
    """A cache, a backup, build output or a file of logins. Each can hold another version of the code, or a secret."""
    *folders, name = path.split("/")
    return any(map(is_cache_folder, folders)) or bool(_LEFTOVER_FILE.fullmatch(name) or _BUILD_OUTPUT.fullmatch(path))


def runnable_tests(tree: Tree) -> list[str]:
    """The modules to give to pytest."""
    patterns = ["test*.py", "*_test.py", "*_tests.py", *option_words(tree, "python_files")]

    def named(name: str) -> bool:
        return name != "__init__.py" and any(fnmatch(name, pattern.rpartition("/")[2]) for pattern in patterns)

    found = [
        path
        for path in sorted(tree)
        if path.endswith(".py")
        and is_test(path)
        and path.split("/")[0] not in _SIDE_FOLDERS
        and not path.endswith("conftest.py")
        and (named(path.rpartition("/")[2]) or _UNITTEST_CLASS.search(tree[path].data))
    ]
    folders = [folder.removeprefix("./").rstrip("/") for folder in option_words(tree, "testpaths")]
    configured = [path for path in found if any(fnmatch(f"{path}/", f"{folder}/*") for folder in folders)]
    # Unless they are all that there is, tests among a project's tools are not part of its suite.
    return configured or [path for path in found if path.rpartition("/")[0] not in _TOOL_FOLDERS] or found


def import_roots(tree: Tree, projects: Sequence[str] = ()) -> list[str]:
    configured = map(posixpath.normpath, option_words(tree, "pythonpath"))
    inner = [folder for project in projects if project for folder in (f"{project}/src", project)]
    folders = dict.fromkeys([*configured, "src", "lib", *inner])
    holders = [folder for folder in folders if f"{folder}/__init__.py" not in tree]
    return [*(folder for folder in holders if any(p.startswith(f"{folder}/") and is_source(p) for p in tree)), ""]


def top_module(path: str, roots: list[str]) -> str | None:
    """The top-level module that `path` would make importable."""
    for root in roots:
        inside = path.removeprefix(f"{root}/") if root else path
        if (inside != path or not root) and (match := re.fullmatch(r"(\w+)(/__init__)?\.(py|(.*\.)?so)", inside)):
            return match[1]
    return None


def provided_modules(tree: Tree, roots: list[str]) -> list[str]:
    return sorted({name for path in tree if is_source(path) and (name := top_module(path, roots))})


def dotted_names(sources: Sequence[str], roots: Sequence[str]) -> list[str]:
    """The names under which these files would be imported."""
    inside = (path.removeprefix(f"{root}/") for path in sources for root in roots if path.startswith(root))
    return sorted({path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in inside})
