"""Making and applying patches, as bytes from end to end."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.files.git import scratch_repository
from swe_flywheel.environments.files.trees import (
    MAX_TREE_BYTES,
    Tree,
    changes_between,
    content,
    folders_of,
    regular_mode,
)
from swe_flywheel.environments.patches.binary import with_binary
from swe_flywheel.environments.patches.hunk_fitting import ComparisonBudget, Misfit, with_hunks, with_what_fits
from swe_flywheel.environments.patches.line_diffs import changed_spans
from swe_flywheel.environments.patches.parsing import FileSection, malformed, read_sections
from swe_flywheel.environments.patches.parsing import PatchError as PatchError
from swe_flywheel.environments.patches.path_matching import PathMatcher
from swe_flywheel.environments.roles.credentials import is_credential
from swe_flywheel.environments.roles.leftovers import Leftovers, is_named_like_a_leftover
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.text import one_line

MAX_PATCH_BYTES = 8 << 20
MAX_BYTES_WITH_LEFTOVERS = 128 << 20
"""`git add --all` takes in a virtual environment, and the emptiest of those is past the limit of a patch."""
_MOST_LINES = 4_000_000


class Applied(NamedTuple):
    files: dict[str, File]
    guessed: set[str]
    """The ignored paths that took only a part of their hunks, and so are not as the patch's author left them."""


def make_patch(old: Tree, new: Tree) -> bytes:
    changed = changes_between(old, new)
    if not changed:
        return b""
    before, after = ({path: tree[path] for path in changed if path in tree} for tree in (old, new))
    with scratch_repository(old=before, new=after) as git:
        return git("diff-tree", "-p", "--binary", "--no-renames", "old", "new")


def apply_patch(tree: Tree, patch: bytes, ignored: Callable[[str], bool] | None = None) -> dict[str, File]:
    """All of the patch or none of it, with no fuzz.

    `ignored` tells the paths whose content decides no verdict. Those, and leftovers with them, take as much of the
    patch as fits them, and never keep it from applying.
    """
    return application_of(tree, patch, ignored).files


def application_of(tree: Tree, patch: bytes, ignored: Callable[[str], bool] | None) -> Applied:
    sections = _sections(patch)
    if not sections and patch.strip(b"\xef\xbb\xbf \t\r\n") and not patch.startswith((b"Binary files ", b"Only in ")):
        _refuse_oversized(len(patch))
        raise malformed("it holds no unified diff")
    return _Application(tree, sections, ignored).result(len(patch))


def is_oversized(patch: bytes) -> bool:
    """Whether it is past the limit, whatever tree it is for."""
    if len(patch) <= MAX_PATCH_BYTES:
        return False
    try:
        return len(patch) - _Application({}, _sections(patch), lambda _: False).leftover_bytes() > MAX_PATCH_BYTES
    except PatchError:
        return True


def _sections(patch: bytes) -> list[FileSection]:
    if len(patch) > MAX_BYTES_WITH_LEFTOVERS or patch.count(b"\n") > _MOST_LINES:
        raise PatchError(f"the patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MB or {_MOST_LINES:,} lines")
    if sum(map(int, re.findall(rb"\n(?:literal|delta) (\d{1,30})", patch))) > MAX_TREE_BYTES:
        raise PatchError(f"the patch unpacks to more than the limit of {MAX_TREE_BYTES >> 20} MB")
    return read_sections(patch)


def _refuse_oversized(size: int) -> None:
    if size > MAX_PATCH_BYTES:
        raise PatchError(f"the patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MB")


def _does_not_apply(path: str, cause: object) -> PatchError:
    return PatchError(f"the patch does not apply: {one_line(path, 120)}: {cause}")


class _Application:
    """The sections in their order, each on what the earlier ones left."""

    def __init__(self, tree: Tree, sections: Sequence[FileSection], ignored: Callable[[str], bool] | None) -> None:
        self._tree, self._files, self._ignored = tree, dict(tree), ignored
        self._sections = [section for section in sections if not _is_passed_over(section, bool(ignored))]
        self._bytes_passed_over = sum(one.size for one in sections) - sum(one.size for one in self._sections)
        self._budget, self._guessed = ComparisonBudget(), set[str]()
        self._names = PathMatcher(tree, self._sections, self._budget, is_submitted=bool(ignored))
        self._created = [(self._names.path_of(one, tree), one.size) for one in self._sections if one.creates]
        leftovers = Leftovers(tree)
        self._leftovers = leftovers.among([path for path, _ in self._created]) if ignored else set()
        self._is_ignored = lambda path: bool(
            ignored and (path in self._leftovers or ignored(path) or leftovers.among([path]))
        )
        self._before_commit: dict[tuple[int, str], File | None] = {}

    def leftover_bytes(self) -> int:
        return self._bytes_passed_over + sum(size for path, size in self._created if path in self._leftovers)

    def result(self, size: int) -> Applied:
        _refuse_oversized(size - self.leftover_bytes())
        for section in self._sections:
            if not _is_submodule(section):
                self._apply(section)
        self._settle_folders()
        if (
            sum(len(file.data) for path, file in self._files.items() if file is not self._tree.get(path))
            > MAX_TREE_BYTES
        ):
            raise PatchError(f"the patch makes files larger than the limit of {MAX_TREE_BYTES >> 20} MB")
        return Applied(self._files, self._guessed)

    def _apply(self, section: FileSection) -> None:
        if verb := section.verb:
            source, path = self._names.moved(section, self._files)
        else:
            source = path = self._names.path_of(section, self._files)
        loosely, old = self._is_ignored(path), self._files.get(source)
        if verb == "copy":  # It is of the file as the commit found it.
            old = self._before_commit.get((section.commit, source), old)
        if section.binary == [] and not (section.deletes or verb):
            return  # The diff has no content for it: a stray cache or dump.
        if section.is_mention and (loosely or self._is_ignored(f"{path}/_")):
            return
        if self._ignored and old is None and _is_in_a_credential(section, source):
            return  # Mining left the file out.
        if section.flaw and not loosely:
            raise malformed(f"{one_line(path, 120)}: {section.flaw}")
        if not loosely:
            _check_presence(section, source, old, path, bool(verb or section.creates) and path in self._files)
        old = File(b"") if old is None or section.creates else old
        # Decoding is slow, and nothing reads a leftover's bytes.
        data = b"" if section.binary and path in self._leftovers else self._edited(section, path, old.data, loosely)
        if section.deletes and data and section.hunks and not loosely:
            raise _does_not_apply(path, "the file has lines that its deletion does not")
        if verb == "rename":
            self._write(section, source, None)
        self._write(section, path, None if section.deletes else File(data, _mode(section, old.mode)))

    def _edited(self, section: FileSection, path: str, data: bytes, loosely: bool) -> bytes:
        try:
            if section.binary:
                return with_binary(data, section.binary, self._budget)
            return with_hunks(data, section.hunks, section.is_crlf, self._budget) if section.hunks else data
        except ValueError:
            if loosely:
                return data
            raise _does_not_apply(path, "its binary data is damaged, or is for another version") from None
        except Misfit as misfit:
            if not loosely:
                raise _does_not_apply(path, misfit) from None
        self._guessed.update([] if section.deletes else [path])
        return with_what_fits(data, section.hunks, section.is_crlf, self._budget)

    def _write(self, section: FileSection, path: str, file: File | None) -> None:
        self._before_commit.setdefault((section.commit, path), self._files.get(path))
        if file is None:
            self._files.pop(path, None)
        else:
            self._files[path] = file

    def _settle_folders(self) -> None:
        """No path may be both a file and a folder, in any letter case if it is a link."""
        if not (new := self._files.keys() - self._tree.keys()):
            return
        links = {path.casefold(): path for path, file in self._files.items() if file.mode == SYMLINK}
        for path in list(self._files):
            for folder in folders_of(path):
                obstacle = folder if folder in self._files else links.get(folder.casefold())
                if obstacle and not new.isdisjoint([path, obstacle]):
                    if not (spare := [name for name in (path, obstacle) if name in new and self._is_ignored(name)]):
                        raise _does_not_apply(path, f"{one_line(obstacle, 120)} is not a folder")
                    self._files.pop(spare[0], None)


def _is_passed_over(section: FileSection, is_submitted: bool) -> bool:
    """`diff -r` also compares `.git`, and names the leftovers that one side has."""
    name = section.new or section.old or ""
    return (is_submitted and "/.git/" in f"/{name}") or (section.is_mention and is_named_like_a_leftover(name))


def _is_in_a_credential(section: FileSection, path: str) -> bool:
    """The hunks show only a part of the file, so the rest is taken to hold a password."""
    if section.creates or section.only_adds:
        return False
    shown = b"".join(line[1:] for hunk in section.hunks for line in hunk.lines)
    return is_credential(path, File(b"password=unknown\n" + shown))


def _is_submodule(section: FileSection) -> bool:
    """A tree has no such entries. `git add --all` makes one of any clone that lies in the checkout."""
    modes = (section.fields.get(name, "") for name in ("new file mode", "deleted file mode", "index"))
    return any(mode.rpartition(" ")[2] == "160000" for mode in modes)


def _check_presence(section: FileSection, source: str, old: File | None, path: str, is_taken: bool) -> None:
    changes = section.fields.keys() - {"index"} or section.hunks or section.binary or section.deletes or section.creates
    if not changes:
        raise malformed(f"it names {one_line(path, 120)}, and has no hunk for it")
    if is_taken:
        raise _does_not_apply(path, "the file exists already")
    if old is None and not section.creates and not (section.only_adds and source == path):
        if not all(hunk.is_counted or hunk.start is None for hunk in section.hunks):
            raise malformed(f"{one_line(source, 120)} does not exist, and its hunks are not as long as they say")
        raise _does_not_apply(source, "there is no such file")


def _mode(section: FileSection, old: int) -> int:
    if (written := section.fields.get("new mode", section.fields.get("new file mode"))) is None:
        return old
    if not re.fullmatch("[0-7]{3,6}", written.strip()):
        raise malformed(f"{one_line(written, 20)} is no mode of a file")
    return SYMLINK if int(written, 8) == SYMLINK else regular_mode(int(written, 8))


@lru_cache(maxsize=32)
def hunks(old: bytes, new: bytes) -> list[tuple[range, range]]:
    """Each run of changed lines, as line numbers from 1 in the old and the new text."""
    spans = changed_spans(old.splitlines(True), new.splitlines(True))
    return [(range(a + 1, b + 1), range(c + 1, d + 1)) for a, b, c, d in spans]


def lines_only_in(new: Tree, old: Tree) -> list[str]:
    """The stripped lines that `new` has and that stand nowhere in the same file of `old`."""
    lines = []
    for path in changes_between(old, new):
        known = set(map(bytes.strip, content(old, path).splitlines()))
        added = map(bytes.strip, content(new, path).splitlines())
        lines += [line.decode(errors="replace") for line in added if line and line not in known]
    return lines
