"""Makes and applies patches. They stay bytes throughout, so no encoding or line ending is lost."""

import re
from collections.abc import Callable
from functools import lru_cache

from swe_flywheel.environments.files.git import scratch_repository
from swe_flywheel.environments.files.trees import MAX_TREE_BYTES, Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.patches.application import AppliedPatch, PatchApplier
from swe_flywheel.environments.patches.line_diffs import changed_spans
from swe_flywheel.environments.patches.parsing import FileSection, PatchError, malformed, read_sections
from swe_flywheel.infra.sandbox.protocol import File

MAX_PATCH_BYTES = 8 << 20
MAX_BYTES_WITH_LEFTOVERS = 128 << 20
"""`git add --all` takes in a virtual environment, and even an empty one exceeds the limit of a patch."""
_MAX_LINES = 4_000_000
_BYTE_ORDER_MARK_AND_SPACE = b"\xef\xbb\xbf \t\r\n"


def make_patch(old: Tree, new: Tree) -> bytes:
    """Return git's diff from `old` to `new`, with binary files and without renames. Equal trees give no bytes."""
    changed = changes_between(old, new)
    if not changed:
        return b""
    old_files = {path: old[path] for path in changed if path in old}
    new_files = {path: new[path] for path in changed if path in new}
    with scratch_repository(old=old_files, new=new_files) as git:
        return git("diff-tree", "-p", "--binary", "--no-renames", "old", "new")


def apply_patch(tree: Tree, patch: bytes, ignored: Callable[[str], bool] | None = None) -> dict[str, File]:
    """Return the tree with the whole patch applied, with no fuzz, or raise `PatchError`.

    `ignored` accepts the paths whose content decides no verdict. Those, and leftovers with them, take as much of the
    patch as fits them, and never keep it from applying.
    """
    return apply_patch_and_report(tree, patch, ignored).files


def apply_patch_and_report(tree: Tree, patch: bytes, ignored: Callable[[str], bool] | None) -> AppliedPatch:
    """Apply a patch as `apply_patch` does, and also report which ignored files took only a part of it."""
    sections = _read_within_limits(patch)
    is_empty = not patch.strip(_BYTE_ORDER_MARK_AND_SPACE) or patch.startswith((b"Binary files ", b"Only in "))
    if not sections and not is_empty:
        _check_size(len(patch))
        raise malformed("it holds no unified diff")
    applier = PatchApplier(tree, sections, ignored)
    _check_size(len(patch) - applier.leftover_bytes)
    return applier.apply()


def is_oversized(patch: bytes) -> bool:
    """Tell whether the patch exceeds the size limit even without its leftovers, whatever tree it is for."""
    if len(patch) <= MAX_PATCH_BYTES:
        return False
    try:
        applier = PatchApplier({}, _read_within_limits(patch), ignored=lambda _: False)
    except PatchError:
        return True
    return len(patch) - applier.leftover_bytes > MAX_PATCH_BYTES


def _read_within_limits(patch: bytes) -> list[FileSection]:
    """Parse the patch, unless it is too large to be worth parsing or its binary files are too large to unpack."""
    if len(patch) > MAX_BYTES_WITH_LEFTOVERS or patch.count(b"\n") > _MAX_LINES:
        raise PatchError(f"the patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MB or {_MAX_LINES:,} lines")
    if sum(map(int, re.findall(rb"\n(?:literal|delta) (\d{1,30})", patch))) > MAX_TREE_BYTES:
        raise PatchError(f"the patch unpacks to more than the limit of {MAX_TREE_BYTES >> 20} MB")
    return read_sections(patch)


def _check_size(size: int) -> None:
    if size > MAX_PATCH_BYTES:
        raise PatchError(f"the patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MB")


@lru_cache(maxsize=32)
def changed_line_ranges(old: bytes, new: bytes) -> list[tuple[range, range]]:
    """Return each run of changed lines, as its line numbers in the old text and in the new, counted from 1."""
    return [
        (range(span.old_start + 1, span.old_stop + 1), range(span.new_start + 1, span.new_stop + 1))
        for span in changed_spans(old.splitlines(keepends=True), new.splitlines(keepends=True))
    ]


def lines_only_in(new: Tree, old: Tree) -> list[str]:
    """Return the stripped lines that `new` has and that stand nowhere in the same file of `old`."""
    lines = []
    for path in changes_between(old, new):
        old_lines = set(map(bytes.strip, content(old, path).splitlines()))
        new_lines = map(bytes.strip, content(new, path).splitlines())
        lines += [line.decode(errors="replace") for line in new_lines if line and line not in old_lines]
    return lines
