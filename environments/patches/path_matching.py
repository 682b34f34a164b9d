"""Finding the files of a tree that a patch's names stand for, whatever prefixes its tool gave them. Pure."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from swe_flywheel.environments.files.trees import Tree, folders_of
from swe_flywheel.environments.patches.hunk_fitting import ComparisonBudget, Misfit, with_hunks
from swe_flywheel.environments.patches.line_diffs import equal_run
from swe_flywheel.environments.patches.parsing import FileSection, malformed
from swe_flywheel.infra.text import one_line

# Git's own, its mnemonic ones, and the names that people give to two copies of a tree.
_GIT_PREFIX = re.compile(r"[abciow12]/")
_COPY = re.compile(r"^/?(new|fixed|modified|patched|after|work|testbed)/")
_LONGEST, _DEEPEST = 1024, 64


class PathMatcher:
    def __init__(
        self, tree: Tree, sections: Sequence[FileSection], budget: ComparisonBudget, is_submitted: bool
    ) -> None:
        """A patch that is not submitted is one of our own, and was never made between two copies of the tree."""
        self._tree, self._sections, self._budget, self._is_submitted = tree, sections, budget, is_submitted

    def moved(self, section: FileSection, files: Tree) -> tuple[str, str]:
        """The source and the target of a rename or a copy. `git diff --no-index` gives each its copy's folder."""
        source, target = (section.fields[f"{section.verb} {side}"] for side in ("from", "to"))
        if source not in files and source.partition("/")[0] not in self._folders:
            sources, targets = _endings(source), _endings(target)
            if dropped := next((count for count, path in enumerate(sources) if path in files), 0):
                within = (path for path in targets if path.partition("/")[0] in self._folders)
                source, target = sources[dropped], next(within, targets[min(dropped, len(targets) - 1)])
        return safe_path(source), safe_path(target)

    def path_of(self, section: FileSection, files: Tree) -> str:
        """`files` are those that exist by now. Unless one of them is meant, this is where a new file goes."""
        readings = self._readings(section)
        if not (section.creates or section.only_adds) and (found := self._existing(section, readings, files)):
            return found
        return safe_path(self._new_path(section, readings))

    def _new_path(self, section: FileSection, readings: list[str]) -> str:
        name = readings[0]
        for written, meant in self._frames if len(self._frames) == 1 else ():
            if name.startswith(written) and (written or name[0] not in "/."):
                return meant + name.removeprefix(written)
        names = {name[2:] if self._has_git_prefix(section) else name for name in _written(section)}
        if self._has_git_prefix(section) and len(names) == 1:
            return name.removeprefix(self._copy_with_new_files)
        beside = [path for path in readings if path.rpartition("/")[0] in self._folders]
        if within := beside or [path for path in readings if path.partition("/")[0] in self._folders]:
            return within[0]
        if len(names) > 1:
            ending = (path for path in readings if all(f"/{side}".endswith(f"/{path}") for side in names))
            return next(ending, name)
        return _COPY.sub("", name)

    def _has_git_prefix(self, section: FileSection) -> bool:
        """A folder may have such a name too, but then both sides have the same one."""
        names = _written(section)
        if not all(map(_GIT_PREFIX.match, names)):
            return False
        return (
            len({name[0] for name in names}) > 1
            or names[0][0] not in self._folders
            or f"{names[0][0]}/" in self._git_prefixes
        )

    def _readings(self, section: FileSection) -> list[str]:
        """The paths that the section may mean, the likeliest first."""
        names = _written(section)
        if has_prefix := self._has_git_prefix(section):
            names = [name[2:] for name in names]
        if names[0].startswith(names[-1]) and "/" not in names[0].removeprefix(names[-1]):
            names.reverse()  # As in `diff x.py x.py.new`.
        first, last = (name.split("/") for name in (names[0], names[-1]))
        shared = equal_run(first[::-1], last[::-1])
        if first[0] in ("", "..") and not has_prefix:
            dropped = len(first) - 1
        elif first == last or not shared:  # The name may begin with the folder of a copy.
            dropped = int(first[0] not in self._folders)
        else:
            dropped = len(first) - shared
        shorter = ["/".join(first[count:]) for count in range(1, min(dropped, len(first) - 1) + 1)]
        return [names[0], *names[1:2] * (names[-1] != names[0]), *shorter]

    def _existing(self, section: FileSection, readings: list[str], files: Tree) -> str | None:
        """The file that is named. Of several that may be, and if that one does not fit, the only one that does."""
        # A hunk with no old lines would fit any file.
        has_context = section.hunks and all(any(line[:1] in b" -" for line in hunk.lines) for hunk in section.hunks)
        if not has_context or (readings[0] in files and self._has_git_prefix(section)):
            return next((path for path in readings if path in files), None)
        ending = self._by_ending.get(readings[0], [])  # The diff may have been made in a subfolder.
        likeliest = (readings[0], *ending[:1] * (len(ending) == 1), *readings[1:])
        named = next((path for path in likeliest if path in files), None)
        if named and self._fits(section, files[named].data):
            return named
        names = [name[2:] if self._has_git_prefix(section) else name for name in _written(section)]
        others = {path for name in names for path in self._by_ending.get(name, [])}
        others.update(path for name in names if name.startswith(("/", "../")) for path in _endings(name))
        self._budget.spend(len(others))
        fitting = [path for path in others.union(readings) if path in files and self._fits(section, files[path].data)]
        return fitting[0] if len(fitting) == 1 else named

    def _fits(self, section: FileSection, data: bytes) -> bool:
        self._budget.spend(sum(50 + 5 * len(hunk.lines) for hunk in section.hunks))
        try:
            with_hunks(data, section.hunks, section.is_crlf, self._budget)
        except Misfit:
            return False
        return True

    @cached_property
    def _copy_with_new_files(self) -> str:
        """Such as `work/`, where `git diff --no-index` shows no edit from which to tell that it is not a new folder."""
        readings = [(section.creates, self._readings(section)[0]) for section in self._sections]
        folders = {name.partition("/")[0] for creates, name in readings if creates}
        if not self._is_submitted or len(folders) != 1 or any(name in self._tree for _, name in readings):
            return ""
        return next((f"{name}/" for name in folders - self._folders if _COPY.match(f"{name}/")), "")

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for path in self._tree for folder in folders_of(path)}

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._tree:
            for folder in folders_of(path):
                found[path[len(folder) + 1 :]].append(path)
        return found

    @cached_property
    def _git_prefixes(self) -> set[str]:
        pairs = ({name[:2] for name in _written(section)} for section in self._sections)
        return {prefix for pair in pairs if len(pair) > 1 and all(map(_GIT_PREFIX.match, pair)) for prefix in pair}

    @cached_property
    def _frames(self) -> set[tuple[str, str]]:
        """From the files that the patch edits: a prefix that it writes, and the one that the tree has in its place."""
        frames, created = set(), set()
        for section in self._sections:
            readings = self._readings(section)
            if section.creates or section.only_adds or section.verb:
                created.add(readings[0])
                if section.verb and (folder := readings[0].removesuffix(self.moved(section, self._tree)[1])):
                    frames.update([(folder, "")] if self._has_git_prefix(section) and folder[-1] == "/" else [])
            elif section.deletes or readings[0] in created:
                continue
            elif path := self._existing(section, readings, self._tree):
                name = readings[0]
                if f"/{name}".endswith(f"/{path}"):
                    frames.add((name.removesuffix(path), ""))
                elif path.endswith(f"/{name}"):
                    frames.add(("", path.removesuffix(name)))
        return frames


def _written(section: FileSection) -> list[str]:
    """The new name first."""
    names = [name for name in (section.new, section.old) if name]
    if not names or any(len(name) > _LONGEST or name.count("/") > _DEEPEST for name in names):
        raise malformed("a file's name is missing or too long")
    return [re.sub(r"(?<![^/])\./|(?<=/)/", "", name) for name in names]


def _endings(name: str) -> list[str]:
    """The name, and then the name less each further folder."""
    parts = name.split("/", _DEEPEST)
    return ["/".join(parts[count:]) for count in range(len(parts))]


def safe_path(path: str) -> str:
    parts = path.lower().split("/")
    if {"", ".", "..", ".git"}.intersection(parts) or "\0" in path or len(path) > _LONGEST or len(parts) > _DEEPEST:
        raise malformed(f"{one_line(path, 120)} is no path within the tree")
    return path
