"""Finds the files of a tree that a patch's names stand for, whatever prefixes its tool gave them.

A name may begin with git's `a/` and `b/`, with the folders of two copies of the tree, or with an absolute path. It may
also lack the subfolder in which the diff was made, or be that of a backup such as `x.py.orig`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.environments.patches.hunk_fitting import ComparisonBudget, HunkMismatch, apply_hunks
from swe_flywheel.environments.patches.line_diffs import common_prefix_length
from swe_flywheel.environments.patches.parsing import FileSection, malformed
from swe_flywheel.infra.text import one_line

_GIT_PREFIX = re.compile(r"[abciow12]/")
"""Git's usual prefixes and its mnemonic ones."""
_COPY_FOLDER = re.compile(r"^/?(new|fixed|modified|patched|after|work|testbed)/")
"""The names that people give to the changed one of two copies of a tree."""
_MAX_PATH_LENGTH = 1024
_MAX_DEPTH = 64


class PathMatcher:
    """Maps the sections of one patch to paths in the tree that it is applied to."""

    def __init__(
        self, tree: Tree, sections: Sequence[FileSection], budget: ComparisonBudget, is_submitted: bool
    ) -> None:
        """A patch that is not submitted is one of our own, and was never made between two copies of the tree."""
        self._tree = tree
        self._sections = sections
        self._budget = budget
        self._is_submitted = is_submitted

    def source_and_target(self, section: FileSection, files: Tree) -> tuple[str, str]:
        """Return the two paths of a rename or a copy. `files` are those that exist by now."""
        source = section.fields[f"{section.move} from"]
        target = section.fields[f"{section.move} to"]
        if source not in files and not self._starts_in_tree(source):
            # `git diff --no-index` puts the folder of its copy before each name.
            sources, targets = _path_suffixes(source), _path_suffixes(target)
            dropped = next((count for count, path in enumerate(sources) if path in files), 0)
            if dropped:
                source = sources[dropped]
                target = next(filter(self._starts_in_tree, targets), targets[min(dropped, len(targets) - 1)])
        return _require_safe(source), _require_safe(target)

    def path_of(self, section: FileSection, files: Tree) -> str:
        """Return the one of `files` that the section edits, or else the path at which it makes a new file."""
        candidates = self._candidates(section)
        if not (section.creates or section.only_adds) and (path := self._find_existing(section, candidates, files)):
            return path
        return _require_safe(self._path_of_new_file(section, candidates))

    def _starts_in_tree(self, path: str) -> bool:
        return path.partition("/")[0] in self._folders

    def _has_git_prefix(self, section: FileSection) -> bool:
        """Tell whether the names begin with git's prefixes. A folder can be called `a` too, but then on both sides."""
        names = _written_names(section)
        if not all(map(_GIT_PREFIX.match, names)):
            return False
        letter = names[0][0]
        return letter != names[-1][0] or letter not in self._folders or f"{letter}/" in self._git_prefixes

    def _unprefixed_names(self, section: FileSection) -> list[str]:
        names = _written_names(section)
        return [name[2:] for name in names] if self._has_git_prefix(section) else names

    def _candidates(self, section: FileSection) -> list[str]:
        """List the paths that the section may mean, likeliest first: its names, and the first less leading folders."""
        names = self._unprefixed_names(section)
        if names[0].startswith(names[-1]) and "/" not in names[0].removeprefix(names[-1]):
            names.reverse()  # As in `diff x.py x.py.new`.
        parts, other_parts = names[0].split("/"), names[-1].split("/")
        shared = common_prefix_length(parts[::-1], other_parts[::-1])
        if parts[0] in ("", "..") and not self._has_git_prefix(section):
            droppable = len(parts) - 1
        elif parts == other_parts or not shared:  # The name may begin with the folder of a copy.
            droppable = 0 if parts[0] in self._folders else 1
        else:
            droppable = len(parts) - shared
        shortened = ["/".join(parts[count:]) for count in range(1, min(droppable, len(parts) - 1) + 1)]
        return [*dict.fromkeys(names), *shortened]

    def _find_existing(self, section: FileSection, candidates: list[str], files: Tree) -> str | None:
        """Return the file that the section names or, if its hunks don't fit that, the only likely one that fits."""
        has_context = section.hunks and all(hunk.has_old_lines for hunk in section.hunks)
        if not has_context or (candidates[0] in files and self._has_git_prefix(section)):
            return next((path for path in candidates if path in files), None)
        in_subfolders = self._paths_by_suffix.get(candidates[0], [])  # The diff may have been made in a subfolder.
        likeliest = [candidates[0], *in_subfolders, *candidates[1:]] if len(in_subfolders) == 1 else candidates
        named = next((path for path in likeliest if path in files), None)
        if named and self._fits(section, files[named].data):
            return named
        others: set[str] = set()
        for name in self._unprefixed_names(section):
            others.update(self._paths_by_suffix.get(name, []))
            if name.startswith(("/", "../")):
                others.update(_path_suffixes(name))
        self._budget.spend(len(others))
        fitting = [path for path in others.union(candidates) if path in files and self._fits(section, files[path].data)]
        return fitting[0] if len(fitting) == 1 else named

    def _fits(self, section: FileSection, data: bytes) -> bool:
        self._budget.spend(sum(50 + 5 * len(hunk.lines) for hunk in section.hunks))
        try:
            apply_hunks(data, section.hunks, section.is_crlf, self._budget)
        except HunkMismatch:
            return False
        return True

    def _path_of_new_file(self, section: FileSection, candidates: list[str]) -> str:
        """Choose where a new file goes: as the patch's other files do, or else into a folder that the tree has."""
        name = candidates[0]
        if len(self._prefix_mappings) == 1:
            ((written, actual),) = self._prefix_mappings
            if name.startswith(written) and (written or name[0] not in "/."):
                return actual + name.removeprefix(written)
        names = set(self._unprefixed_names(section))
        if self._has_git_prefix(section) and len(names) == 1:
            return name.removeprefix(self._copy_folder_of_new_files)
        in_known_folders = [path for path in candidates if path.rpartition("/")[0] in self._folders]
        if plausible := in_known_folders or list(filter(self._starts_in_tree, candidates)):
            return plausible[0]
        if len(names) > 1:
            return next((path for path in candidates if all(_ends_with_path(side, path) for side in names)), name)
        return _COPY_FOLDER.sub("", name)

    @cached_property
    def _prefix_mappings(self) -> set[tuple[str, str]]:
        """From the files that the patch edits: each prefix that it writes, with the one that the tree has instead."""
        mappings = set()
        created = set()
        for section in self._sections:
            candidates = self._candidates(section)
            name = candidates[0]
            if section.move:
                created.add(name)
                prefix = name.removesuffix(self.source_and_target(section, self._tree)[1])
                if prefix.endswith("/") and self._has_git_prefix(section):
                    mappings.add((prefix, ""))
            elif section.creates or section.only_adds:
                created.add(name)
            elif section.deletes or name in created:
                continue
            elif path := self._find_existing(section, candidates, self._tree):
                if _ends_with_path(name, path):
                    mappings.add((name.removesuffix(path), ""))
                elif _ends_with_path(path, name):
                    mappings.add(("", path.removesuffix(name)))
        return mappings

    @cached_property
    def _copy_folder_of_new_files(self) -> str:
        """The folder, such as `work/`, that `git diff --no-index` put before every new file. Empty if there is none.

        A patch that only adds files has no edit that shows the prefix, so the folder's name has to decide.
        """
        names = [(section, self._candidates(section)[0]) for section in self._sections]
        top_folders = {name.partition("/")[0] for section, name in names if section.creates}
        if not self._is_submitted or len(top_folders) != 1 or any(name in self._tree for _, name in names):
            return ""
        (folder,) = top_folders
        return f"{folder}/" if folder not in self._folders and _COPY_FOLDER.match(f"{folder}/") else ""

    @cached_property
    def _git_prefixes(self) -> set[str]:
        """The prefixes that are surely git's, because some section has a different one on each side."""
        pairs = ({name[:2] for name in _written_names(section)} for section in self._sections)
        return {prefix for pair in pairs if len(pair) > 1 and all(map(_GIT_PREFIX.match, pair)) for prefix in pair}

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for path in self._tree for folder in folders_of(path)}

    @cached_property
    def _paths_by_suffix(self) -> dict[str, list[str]]:
        """The tree's paths, by each name that they have from within one of their folders."""
        paths = defaultdict(list)
        for path in self._tree:
            for folder in folders_of(path):
                paths[path[len(folder) + 1 :]].append(path)
        return paths


def _written_names(section: FileSection) -> list[str]:
    """Return the section's one or two names, the new one first, without `./` and doubled slashes."""
    names = [name for name in (section.new, section.old) if name]
    if not names or any(len(name) > _MAX_PATH_LENGTH or name.count("/") > _MAX_DEPTH for name in names):
        raise malformed("a file's name is missing or too long")
    return [re.sub(r"(?<![^/])\./|(?<=/)/", "", name) for name in names]


def _path_suffixes(path: str) -> list[str]:
    """Return the path, and then the path without its first folder, without its first two, and so on."""
    parts = path.split("/", _MAX_DEPTH)
    return ["/".join(parts[count:]) for count in range(len(parts))]


def _ends_with_path(path: str, suffix: str) -> bool:
    return f"/{path}".endswith(f"/{suffix}")


def _require_safe(path: str) -> str:
    """Return the path, or raise `PatchError` if it leaves the tree, enters `.git` or is too long."""
    parts = path.lower().split("/")
    is_too_long = len(path) > _MAX_PATH_LENGTH or len(parts) > _MAX_DEPTH
    if is_too_long or "\0" in path or {"", ".", "..", ".git"}.intersection(parts):
        raise malformed(f"{one_line(path, 120)} is no path within the tree")
    return path
