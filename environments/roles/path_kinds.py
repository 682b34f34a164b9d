"""Tells from a path's name whether it is source, documentation, a changelog or a program.

Whole path components decide, never substrings. The rules for tests and leftovers are in `guest.rules.paths`.
"""

import re
from functools import lru_cache

from swe_flywheel.environments.guest.rules.paths import PATHS_REMEMBERED, belongs_to_verifier, is_test
from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.infra.sandbox.protocol import File

COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f90")
JAVASCRIPT_SUFFIXES = (".js", ".ts", ".jsx", ".tsx", ".mjs", ".cjs")
DECLARES_JAVASCRIPT_TESTS = re.compile(rb"^\s*(describe|it|test|suite)(\.\w+)*\(", re.M)
AUXILIARY_FOLDERS = {"bench", "benchmarks", "doc", "docs", "example", "examples"}
TOOL_FOLDERS = {"extra", "extras", "misc", "perf", "fuzz", "scripts", "tools"}
_BUILD_SCRIPTS = {"setup.py", "noxfile.py", "versioneer.py", "hatch_build.py", "tasks.py"}
_RELEASE_NOTES = r"change(s|logs?)|history|news|release[_-]?notes|whats_?new"
_FOR_USERS = r"(?!(.*/)?(dev|develop\w*|contribut\w*|internals?)[/.])"
_IN_THE_DOCS = rf"{_FOR_USERS}(?!.*/(api|reference)/)docs?/(.+/)?"
_CHANGELOG = re.compile(rf"({_IN_THE_DOCS})?({_RELEASE_NOTES})(\.(md|rst|txt))?|docs?/versions\.(md|rst)", re.I)
_NEWS_FRAGMENT = re.compile(
    r"(.*/)?(changelog(\.d)?|changes|_?news(fragments)?|\.changeset)/[^/]+\.(md|rst|txt)"
    r"|(.*/)?_?newsfragments/\d+\.\w+"
    rf"|{_IN_THE_DOCS}({_RELEASE_NOTES}|releases?|upcoming_changes)/([^/]+\.(md|rst|txt)|fragments/\d+\.[\w.]+)",
    re.I,
)
_MANUAL = re.compile(rf"{_FOR_USERS}(docs?/.+|README)\.(md|rst|txt)", re.I)
_PROGRAM = re.compile(
    r".*\.(py[iwx]?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kt|scala|swift|[ch](pp)?|cc|cs|php|p[lm]|lua|exs?|(ba|z)?sh|bats)"
)
_PROSE = re.compile(r"(.*/)?(\.[^/]+|[A-Z_]+)|.*\.(md|rst|pyi|lock)|[^/]+\.txt|\.[^/]+/.*")


@lru_cache(maxsize=PATHS_REMEMBERED)
def is_source(path: str) -> bool:
    """Tell whether the path is named like Python code that the project ships."""
    return path.endswith(".py") and not (is_auxiliary(path) or belongs_to_verifier(path))


def is_auxiliary(path: str) -> bool:
    """Tell whether the path is an example, a benchmark, documentation or a build script."""
    return path.split("/")[0] in AUXILIARY_FOLDERS or path in _BUILD_SCRIPTS


def is_prose(path: str) -> bool:
    """Tell whether the file is plainly meant for people and tools, as a README, a stub, a lock or a dotfile is."""
    return bool(_PROSE.fullmatch(path))


def is_changelog(path: str) -> bool:
    """Tell whether the path is the project's changelog or release notes."""
    return bool(_CHANGELOG.fullmatch(path))


def is_news_fragment(path: str) -> bool:
    """Tell whether the path is a part of a changelog that is kept in many files: one entry, or one release's."""
    return bool(_NEWS_FRAGMENT.fullmatch(path)) and not is_test(path)


def is_manual(path: str) -> bool:
    """Tell whether the path is a page of the project's documentation for its users."""
    return bool(_MANUAL.fullmatch(path)) and not is_test(path)


def is_program(path: str, file: File) -> bool:
    """Tell whether the file is code in some language. Tests and scripts count."""
    return bool(_PROGRAM.fullmatch(path)) or file.data.startswith(b"#!")


@lru_cache(maxsize=PATHS_REMEMBERED)
def outermost_test_folder(path: str) -> str:
    """Return the outermost test folder around a path, or the path itself if it is in none."""
    return next((folder for folder in folders_of(path) if is_test(f"{folder}/_")), path)
