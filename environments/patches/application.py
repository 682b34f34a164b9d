"""Applies the parsed sections of a patch to a tree: edits, new files, deletions, renames, copies and modes."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.trees import MAX_TREE_BYTES, Tree, regular_mode
from swe_flywheel.environments.guest.rules.paths import is_cache_folder, is_leftover
from swe_flywheel.environments.guest.rules.screening import Leftovers
from swe_flywheel.environments.guest.rules.trees import folders_of
from swe_flywheel.environments.patches.binary import apply_binary_patch
from swe_flywheel.environments.patches.hunk_fitting import ComparisonBudget, HunkMismatch, apply_hunks, apply_what_fits
from swe_flywheel.environments.patches.parsing import FileSection, PatchError, malformed
from swe_flywheel.environments.patches.path_matching import PathMatcher
from swe_flywheel.environments.roles.credentials import is_credential
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.text import one_line

_USUAL_LEFTOVER_NAME = re.compile(
    r"\..*|(.*[_-])?v?env[\d.]*|build|_build|dist|__pypackages__|(repro(duce)?|scratch)([._].*)?|.*\.(log|patch|diff)"
)
_SUBMODULE_MODE = "160000"


class AppliedPatch(NamedTuple):
    """The result of applying a patch."""

    files: dict[str, File]
    guessed: set[str]
    """The ignored paths that took only a part of their hunks, and so are not as the patch's author left them."""


class PatchApplier:
    """Applies a patch's sections in order, each to what the earlier ones left.

    `ignored` is given for a submitted patch, and accepts the paths whose content decides no verdict. Those paths and
    leftovers never fail the patch. For a patch of our own it is `None`, and every section must apply.
    """

    def __init__(self, tree: Tree, sections: Sequence[FileSection], ignored: Callable[[str], bool] | None) -> None:
        self._tree = tree
        self._ignored = ignored
        self._is_submitted = ignored is not None
        self._sections = [section for section in sections if not _is_recursive_diff_noise(section, self._is_submitted)]
        self._budget = ComparisonBudget()
        self._paths = PathMatcher(tree, self._sections, self._budget, self._is_submitted)
        self._leftovers = Leftovers(tree)
        created = [(self._paths.path_of(section, tree), section.size) for section in self._sections if section.creates]
        self._new_leftovers = self._leftovers.among([path for path, _ in created]) if self._is_submitted else set()
        noise_bytes = sum(section.size for section in sections) - sum(section.size for section in self._sections)
        self.leftover_bytes = noise_bytes + sum(size for path, size in created if path in self._new_leftovers)
        """How much of the patch is about leftovers, and so does not count towards its limit."""
        self._files = dict(tree)
        self._guessed: set[str] = set()
        self._before_commit: dict[tuple[int, str], File | None] = {}

    def apply(self) -> AppliedPatch:
        """Return the patched tree, or raise `PatchError`."""
        for section in self._sections:
            if not _is_submodule(section):
                self._apply_section(section)
        self._resolve_folder_conflicts()
        written_bytes = sum(len(file.data) for path, file in self._files.items() if file is not self._tree.get(path))
        if written_bytes > MAX_TREE_BYTES:
            raise PatchError(f"the patch makes files larger than the limit of {MAX_TREE_BYTES >> 20} MB")
        return AppliedPatch(self._files, self._guessed)

    def _is_ignored(self, path: str) -> bool:
        if self._ignored is None:
            return False
        return path in self._new_leftovers or self._ignored(path) or bool(self._leftovers.among([path]))

    def _apply_section(self, section: FileSection) -> None:
        if section.move:
            source, path = self._paths.source_and_target(section, self._files)
        else:
            source = path = self._paths.path_of(section, self._files)
        is_ignored = self._is_ignored(path)
        old = self._files.get(source)
        if section.move == "copy":  # It copies the file as the commit found it.
            old = self._before_commit.get((section.commit, source), old)
        if section.binary == [] and not (section.deletes or section.move):
            return  # The diff has no content for it: a stray cache or dump.
        if section.is_mention and (is_ignored or self._is_ignored(f"{path}/_")):
            return
        if self._is_submitted and old is None and _edits_a_credential(section, source):
            return  # Mining left the file out.
        if not is_ignored:
            self._check_applicable(section, source, path, source_exists=old is not None)
        if old is None or section.creates:
            old = File(b"")
        data = self._new_content(section, path, old.data, is_ignored)
        if section.deletes and data and section.hunks and not is_ignored:
            raise _does_not_apply(path, "the file has lines that its deletion does not")
        if section.move == "rename":
            self._write(section, source, None)
        self._write(section, path, None if section.deletes else File(data, _new_mode(section, old.mode)))

    def _check_applicable(self, section: FileSection, source: str, path: str, source_exists: bool) -> None:
        """Raise `PatchError` if the section is malformed or empty, its file is missing, or its new path is taken."""
        if section.flaw:
            raise malformed(f"{one_line(path, 120)}: {section.flaw}")
        if not (section.has_file_change or section.hunks or section.binary or section.deletes or section.creates):
            raise malformed(f"it names {one_line(path, 120)}, and has no hunk for it")
        if (section.move or section.creates) and path in self._files:
            raise _does_not_apply(path, "the file exists already")
        if source_exists or section.creates or (section.only_adds and source == path):
            return
        if not all(hunk.is_counted or hunk.start is None for hunk in section.hunks):
            raise malformed(f"{one_line(source, 120)} does not exist, and its hunks are not as long as they say")
        raise _does_not_apply(source, "there is no such file")

    def _new_content(self, section: FileSection, path: str, old: bytes, is_ignored: bool) -> bytes:
        """Apply a section's hunks or binary data. An ignored file takes as much of them as fits."""
        if section.binary and path in self._new_leftovers:
            return b""  # Decoding is slow, and nothing reads a leftover's bytes.
        try:
            if section.binary:
                return apply_binary_patch(old, section.binary, self._budget)
            return apply_hunks(old, section.hunks, section.is_crlf, self._budget) if section.hunks else old
        except ValueError:
            if is_ignored:
                return old
            raise _does_not_apply(path, "its binary data is damaged, or is for another version") from None
        except HunkMismatch as mismatch:
            if not is_ignored:
                raise _does_not_apply(path, str(mismatch)) from None
        if not section.deletes:
            self._guessed.add(path)
        return apply_what_fits(old, section.hunks, section.is_crlf, self._budget)

    def _write(self, section: FileSection, path: str, file: File | None) -> None:
        """Set or delete a file, and remember what it was before the section's commit."""
        self._before_commit.setdefault((section.commit, path), self._files.get(path))
        if file is None:
            self._files.pop(path, None)
        else:
            self._files[path] = file

    def _resolve_folder_conflicts(self) -> None:
        """Make sure that no path is both a file and a folder, by dropping a new ignored file or raising `PatchError`.

        A link conflicts with a folder in any letter case, since some file systems ignore case.
        """
        new_paths = self._files.keys() - self._tree.keys()
        if not new_paths:
            return
        links = {path.casefold(): path for path, file in self._files.items() if file.mode == SYMLINK}
        for path in list(self._files):
            for folder in folders_of(path):
                obstacle = folder if folder in self._files else links.get(folder.casefold())
                if not obstacle or new_paths.isdisjoint([path, obstacle]):
                    continue
                droppable = [name for name in (path, obstacle) if name in new_paths and self._is_ignored(name)]
                if not droppable:
                    raise _does_not_apply(path, f"{one_line(obstacle, 120)} is not a folder")
                self._files.pop(droppable[0], None)


def _does_not_apply(path: str, cause: str) -> PatchError:
    return PatchError(f"the patch does not apply: {one_line(path, 120)}: {cause}")


def _is_recursive_diff_noise(section: FileSection, is_submitted: bool) -> bool:
    """Tell whether `diff -r` wrote the section only because it compared `.git`, or found a leftover on one side."""
    path = section.new or section.old or ""
    if is_submitted and "/.git/" in f"/{path}":
        return True
    return section.is_mention and _is_named_like_a_leftover(path)


def _is_named_like_a_leftover(path: str) -> bool:
    """Guess whether a file or folder is a leftover, when only its name is known."""
    name = path.rpartition("/")[2]
    return is_leftover(path) or is_cache_folder(name) or bool(_USUAL_LEFTOVER_NAME.fullmatch(name))


def _edits_a_credential(section: FileSection, path: str) -> bool:
    """Tell whether the section may edit a credential. What its hunks don't show is taken to hold a password."""
    if section.creates or section.only_adds:
        return False
    shown = b"".join(line[1:] for hunk in section.hunks for line in hunk.lines)
    return is_credential(path, File(b"password=unknown\n" + shown))


def _is_submodule(section: FileSection) -> bool:
    """Tell whether the section is about a submodule, which no tree has. `git add --all` makes one of any clone."""
    modes = (section.fields.get(name, "") for name in ("new file mode", "deleted file mode", "index"))
    return any(mode.rpartition(" ")[2] == _SUBMODULE_MODE for mode in modes)


def _new_mode(section: FileSection, old_mode: int) -> int:
    written = section.fields.get("new mode", section.fields.get("new file mode"))
    if written is None:
        return old_mode
    if not re.fullmatch("[0-7]{3,6}", written.strip()):
        raise malformed(f"{one_line(written, 20)} is no mode of a file")
    mode = int(written, 8)
    return SYMLINK if mode == SYMLINK else regular_mode(mode)
