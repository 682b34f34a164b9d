"""What each path of a repository is. Decided by whole path components, never by substrings."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import lru_cache

from swe_flywheel.environments.guest.portable.paths import SCRIPT_TEST as SCRIPT_TEST
from swe_flywheel.environments.guest.portable.paths import belongs_to_verifier as belongs_to_verifier
from swe_flywheel.environments.guest.portable.paths import holds_expectations as holds_expectations
from swe_flywheel.environments.guest.portable.paths import is_cache_folder as is_cache_folder
from swe_flywheel.environments.guest.portable.paths import is_interpreter_hook as is_interpreter_hook
from swe_flywheel.environments.guest.portable.paths import is_leftover as is_leftover
from swe_flywheel.environments.guest.portable.paths import is_test as is_test
from swe_flywheel.environments.guest.portable.paths import top_module as top_module
from swe_flywheel.environments.runner_options import option_words
from swe_flywheel.environments.trees import PATHS_REMEMBERED, Tree, folders_of

COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f90")
_CHANGELOG = re.compile(
    r"(docs?/(source/)?)?(change(s|log)|history|news|release[_-]?notes|whats_?new)(\.(md|rst|txt))?", re.I
)
_NEWS_FRAGMENT = re.compile(r"(.*/)?(changelog(\.d)?|changes|news(fragments)?|\.changeset)/[^/]+\.(md|rst|txt)", re.I)
_UNITTEST_CLASS = re.compile(rb"^class \w+\([\w., ]*TestCase[\w., ]*\):", re.M)
_SIDE_FOLDERS = {"bench", "benchmarks", "doc", "docs", "example", "examples"}
_TOOL_FOLDERS = {"extra", "extras", "misc", "perf", "fuzz", "scripts", "tools"}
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


def provided_modules(tree: Tree, roots: list[str]) -> list[str]:
    return sorted({name for path in tree if is_source(path) and (name := top_module(path, roots))})


def dotted_names(sources: Sequence[str], roots: Sequence[str]) -> list[str]:
    """The names under which these files would be imported."""
    inside = (path.removeprefix(f"{root}/") for path in sources for root in roots if path.startswith(root))
    return sorted({path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in inside})
