"""Finds the data files that belong to the tests, though they lie outside the test folders.

The evidence is who opened a file while gold's tests ran, and whose code names it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content, folders_of
from swe_flywheel.environments.guest.runtime.messages import FileReader
from swe_flywheel.environments.roles.path_kinds import is_changelog, is_program
from swe_flywheel.environments.roles.recipe_roles import Roles

_QUOTED = re.compile(rb"""(?=["'`]([^\s"'`]{1,200})["'`])""")
_BARE_PATH = re.compile(rb"(?<![\w.*${}%/-])[\w.*${}%-]*/[\w.*${}%/-]+")
_DOCUMENT = re.compile(r"docs?/.*|[^/]*\.(md|rst)|\..*")
_TEST_DATA_SUFFIX = re.compile(
    r".*\.(in(put)?|out(put)?|std(in|out|err)|err|gold(en)?|exp(ected)?|want|ok|ans|dat|log|jsonl)"
)


class MentionedPaths:
    """The names of files and folders that the text of some files spells out."""

    def __init__(self, tree: Tree, paths: Iterable[str], unquoted: bool = False) -> None:
        """Read the quoted paths in these files. With `unquoted`, also the bare ones, as a shell script has them."""
        self._names = {name for path in paths for name in _path_components(content(tree, path), unquoted)}
        self._globs = [name for name in self._names if re.fullmatch(r"[\w.-]*\*[\w-]*\.\w+", name)]

    def names_file(self, path: str) -> bool:
        """Tell whether the last component of `path` is mentioned."""
        return path.rpartition("/")[2] in self._names

    def names_folder_of(self, path: str) -> bool:
        """Tell whether any folder around `path` is mentioned."""
        return not self._names.isdisjoint(path.split("/")[:-1])

    def has_name_starting(self, prefix: str) -> bool:
        """Tell whether any mentioned name starts with `prefix`."""
        return any(name.startswith(prefix) for name in self._names)

    def covers(self, path: str) -> bool:
        """Tell whether a folder around the file is mentioned or, for a top-level file, its name or a glob for it."""
        if "/" in path:
            return self.names_folder_of(path)
        return self.names_file(path) or any(fnmatchcase(path, pattern) for pattern in self._globs)


@lru_cache(maxsize=4096)
def _path_components(text: bytes, unquoted: bool) -> frozenset[str]:
    paths = _QUOTED.findall(text)
    if unquoted:
        paths += _BARE_PATH.findall(text)
    return frozenset(name.decode(errors="replace") for path in paths for name in path.split(b"/"))


def find_test_data(tree: Tree, roles: Roles, readers: Mapping[str, FileReader] | None = None) -> set[str]:
    """Return the files outside the test folders that only tests read.

    `readers` says who opened each file in a run of the tests. Without it, only the text of the code is evidence.
    """
    opened_by = readers or {}
    programs = [path for path, file in tree.items() if is_program(path, file)]
    source = [path for path in programs if roles.is_code(path)]
    source_mentions = MentionedPaths(tree, source)
    test_mentions = MentionedPaths(tree, filter(roles.is_test, programs), unquoted=True)
    source_folders = {path.rpartition("/")[0] for path in source} - {""}

    def is_in_a_package(path: str) -> bool:
        return not source_folders.isdisjoint(folders_of(path))

    def belongs_to_source(path: str) -> bool:
        if not source_mentions.names_file(path):
            return False
        # The name alone is not enough: the source may write a `report.txt` that a test compares with its own.
        is_where_source_looks = is_in_a_package(path) or "/" not in path or source_mentions.names_folder_of(path)
        return is_where_source_looks or opened_by.get(path) in ("library", "source")

    def belongs_to_tests(path: str) -> bool:
        if roles.owns(path) or roles.ownership.is_shipped(path) or belongs_to_source(path) or is_changelog(path):
            return False
        reader = opened_by.get(path)
        if is_program(path, tree[path]):  # Only a sample that tests read as text, such as a formatter's.
            return reader == "test" and "/" in path and f"{path.rpartition('/')[0]}/__init__.py" not in tree
        if reader == "test":
            return True
        if reader is None and _DOCUMENT.fullmatch(path):
            return False
        if roles.is_code(path) and not _TEST_DATA_SUFFIX.fullmatch(path):  # It may be in a language that we don't know.
            return False
        if is_in_a_package(path) or source_mentions.names_folder_of(path):
            return False
        return reader == "library" or test_mentions.covers(path)

    return set(filter(belongs_to_tests, tree))


def collapse_to_folders(tree: Tree, paths: Collection[str]) -> tuple[str, ...]:
    """Return `paths`, with a folder in place of its files wherever they are all that it holds.

    A file that a patch adds to such a folder is then covered too.
    """
    mixed_folders = {folder for path in tree if path not in paths for folder in folders_of(path)}
    outermost = {next((folder for folder in folders_of(path) if folder not in mixed_folders), path) for path in paths}
    return tuple(sorted(outermost))
