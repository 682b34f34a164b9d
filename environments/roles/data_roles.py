"""Which data files are the tests' own, wherever they lie. Pure.

The evidence is who opened a file while gold's tests ran, and whose code names it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from swe_flywheel.environments.files.trees import Tree, content, folders_of
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.environments.roles.recipe_roles import Roles

Reader = Literal["test", "library", "source"]
"""Who opened a file: a test or pytest itself, a dependency, or the project's code."""
_QUOTED = re.compile(rb"""(?=["'`]([^\s"'`]{1,200})["'`])""")
_BARE_PATH = re.compile(rb"(?<![\w.*${}%/-])[\w.*${}%-]*/[\w.*${}%/-]+")
_DOCUMENT = re.compile(r"docs?/.*|[^/]*\.(md|rst)|\..*")
_EXPECTATION = re.compile(
    r".*\.(in(put)?|out(put)?|std(in|out|err)|err|gold(en)?|exp(ected)?|want|ok|ans|dat|log|jsonl)"
)


class MentionedPaths:
    """The parts of the paths that some files spell out."""

    def __init__(self, tree: Tree, paths: Iterable[str], unquoted: bool = False) -> None:
        self._parts = {part for path in paths for part in _path_parts(content(tree, path), unquoted)}
        self._globs = [part for part in self._parts if re.fullmatch(r"[\w.-]*\*[\w-]*\.\w+", part)]

    def has_file(self, path: str) -> bool:
        return path.rpartition("/")[2] in self._parts

    def has_folder(self, path: str) -> bool:
        return not self._parts.isdisjoint(path.split("/")[:-1])

    def has_start(self, start: str) -> bool:
        return any(part.startswith(start) for part in self._parts)

    def covers(self, path: str) -> bool:
        """By the name of a folder around it, or at the top by its own name or a pattern."""
        if "/" in path:
            return self.has_folder(path)
        return self.has_file(path) or any(fnmatchcase(path, pattern) for pattern in self._globs)


@lru_cache(maxsize=4096)
def _path_parts(data: bytes, unquoted: bool) -> frozenset[str]:
    found = [*_QUOTED.findall(data), *(_BARE_PATH.findall(data) if unquoted else ())]
    return frozenset(part.decode(errors="replace") for path in found for part in path.split(b"/"))


def data_of_tests(tree: Tree, roles: Roles, readers: Mapping[str, Reader] | None = None) -> set[str]:
    """The files outside the test folders that only tests read. Without `readers`, as far as the text shows."""
    readers, programs = readers or {}, [path for path, file in tree.items() if layout.is_program(path, file)]
    source = [path for path in programs if roles.is_code(path)]
    by_source, by_tests = (
        MentionedPaths(tree, source),
        MentionedPaths(tree, filter(roles.is_test, programs), unquoted=True),
    )
    packages = {path.rpartition("/")[0] for path in source} - {""}

    def is_the_sources(path: str, in_a_package: bool) -> bool:
        """A name alone is not enough: the source may write a `report.txt` that a test compares with its own."""
        return by_source.has_file(path) and (
            in_a_package or "/" not in path or by_source.has_folder(path) or readers.get(path, "test") != "test"
        )

    def is_the_tests_own(path: str) -> bool:
        reader, in_a_package = readers.get(path), not packages.isdisjoint(folders_of(path))
        if (
            roles.owns(path)
            or roles.ownership.is_shipped(path)
            or is_the_sources(path, in_a_package)
            or layout.is_changelog(path)
        ):
            return False
        if layout.is_program(path, tree[path]):  # Only a sample that tests read as text, such as a formatter's.
            return reader == "test" and "/" in path and f"{path.rpartition('/')[0]}/__init__.py" not in tree
        if reader == "test":
            return True
        if reader is None and _DOCUMENT.fullmatch(path):
            return False
        if roles.is_code(path) and not _EXPECTATION.fullmatch(path):  # It may be in a language that we don't know.
            return False
        return not (in_a_package or by_source.has_folder(path)) and (reader == "library" or by_tests.covers(path))

    return set(filter(is_the_tests_own, tree))


def by_folder(tree: Tree, paths: Collection[str]) -> tuple[str, ...]:
    """`paths`, with a folder in place of its files where they are all that it holds. New files there then count too."""
    mixed = {folder for path in tree if path not in paths for folder in folders_of(path)}
    return tuple(sorted({next((part for part in folders_of(path) if part not in mixed), path) for path in paths}))
