"""Making and applying patches, as bytes from end to end."""

import codecs
import difflib
import os
import re
from collections.abc import Iterator
from functools import lru_cache

from swe_flywheel.environments.plain_patches import plain_changes
from swe_flywheel.environments.plumbing import GitRefused, scratch_repository
from swe_flywheel.environments.trees import (
    MAX_TREE_BYTES,
    Tree,
    changes_between,
    checked,
    content,
    with_changes,
)
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.text import one_line

MAX_PATCH_BYTES = 8 << 20
_HEADER_WITH_CR = re.compile(
    rb"^((?:diff |index |--- |\+\+\+ |@@ |\\ |(?:new|old|deleted) |rename |copy |similarity ).*?)\r+$", re.M
)
# What `git diff` writes for a binary file without `--binary`: a stray cache, whose content is not there to apply.
_BINARY_STUB = re.compile(
    rb"^diff --git .*\n(?:(?:new|old|deleted|index) .*\n){1,3}Binary files .* differ\r?$\n?", re.M
)
_PLAIN_PATH = re.compile(r"[\w ./+-]+", re.A)


class PatchError(Exception):
    """The patch is malformed, or does not fit the tree."""


def make_patch(old: Tree, new: Tree) -> bytes:
    changed = changes_between(old, new)
    if not changed:
        return b""
    before, after = ({path: tree[path] for path in changed if path in tree} for tree in (old, new))
    with scratch_repository(old=before, new=after) as git:
        return git("diff-tree", "-p", "--binary", "--no-renames", "old", "new")


def apply_patch(tree: Tree, patch: bytes) -> dict[str, File]:
    """All of the patch or none of it, with no fuzz."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    _refuse_oversized(patch)
    patch = _BINARY_STUB.sub(b"", patch)
    if not patch.strip():
        return dict(tree)
    changes = plain_changes(tree, patch)
    return with_changes(tree, changes) if changes else apply_with_git(tree, patch)


def apply_with_git(tree: Tree, patch: bytes) -> dict[str, File]:
    # Only files that the patch can name need to go through git.
    named = {p: f for p, f in tree.items() if not _PLAIN_PATH.fullmatch(p) or os.fsencode(p) in patch}
    complaints = []
    with scratch_repository(old=named) as git:
        git("read-tree", "old")
        for reading in _readings(patch):
            try:
                git("apply", "--cached", "--whitespace=nowarn", stdin=reading)
                return with_changes(tree, changes_between(named, checked(git.read_index())))
            except GitRefused as error:
                complaints.append(str(error))
    cause = one_line(re.sub(r"^(error|fatal): | \(allow with .*", "", complaints[0], flags=re.M))
    fits_badly = re.search("does not apply|in index|patch failed", cause)
    raise PatchError(f"the patch {'does not apply' if fits_badly else 'is malformed'}: {cause}")


def _refuse_oversized(patch: bytes) -> None:
    if len(patch) > MAX_PATCH_BYTES:
        raise PatchError(f"the patch is larger than the limit of {MAX_PATCH_BYTES >> 20} MB")
    if sum(map(int, re.findall(rb"^(?:literal|delta) (\d{1,30})", patch, re.M))) > MAX_TREE_BYTES:
        raise PatchError(f"the patch unpacks to more than the limit of {MAX_TREE_BYTES >> 20} MB")


def _readings(patch: bytes) -> Iterator[bytes]:
    """What the patch was before an editor changed its line endings or dropped the last one."""
    converted = re.search(rb"^(diff --git|\+\+\+) .*\r$", patch, re.M)
    if not patch.endswith(b"\n"):
        patch += b"\r\n" if converted and not patch.endswith(b"\r") else b"\n"
    if not converted:
        yield patch
        return
    yield patch.replace(b"\r\n", b"\n")
    yield _HEADER_WITH_CR.sub(rb"\1", patch)  # The patched file has CRLF of its own.


@lru_cache(maxsize=32)
def hunks(old: bytes, new: bytes) -> list[tuple[range, range]]:
    """Each run of changed lines, as line numbers from 1 in the old and the new text."""
    before, after = old.splitlines(True), new.splitlines(True)
    # The matcher is quadratic, so it sees only what lies between the equal head and tail.
    head = equal_run(before, after)
    tail = equal_run(before[head:][::-1], after[head:][::-1])
    before, after = (lines[head : len(lines) - tail] for lines in (before, after))
    steps = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    first = head + 1
    return [(range(first + a, first + b), range(first + c, first + d)) for tag, a, b, c, d in steps if tag != "equal"]


def equal_run(one: list[bytes], other: list[bytes]) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def lines_only_in(new: Tree, old: Tree) -> list[str]:
    """The stripped lines that `new` has and that stand nowhere in the same file of `old`."""
    lines = []
    for path in changes_between(old, new):
        known = set(map(bytes.strip, content(old, path).splitlines()))
        added = map(bytes.strip, content(new, path).splitlines())
        lines += [line.decode(errors="replace") for line in added if line and line not in known]
    return lines
