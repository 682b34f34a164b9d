"""Reading the agent's files, which are not trusted, and grading them as the patch that they amount to."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from swe_flywheel.environments.execution.agent_shell import left_out_of_patch
from swe_flywheel.environments.files.git import GitCommandFailed
from swe_flywheel.environments.files.trees import Tree, load_tree, regular_mode, safe_tree
from swe_flywheel.environments.guest.rules.paths import is_cache_folder
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, make_patch
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import Verdict
from swe_flywheel.verifiers.screening.patch_filter import screen_tree

_MAX_BYTES = 512 << 20


def grade_files(grader: Grader, visible: Tree, submission: Path) -> Verdict:
    """Grade a folder or a tar archive of the agent's files. `visible` is the tree that the agent was given."""
    context = grader.context
    read_files = _folder_files if submission.is_dir() else _archive_files
    try:
        files = safe_tree(read_files(submission, visible), _MAX_BYTES)
    except (InputError, tarfile.TarError, EOFError, KeyError):
        return Verdict(verdict="fail", reasons=("the submission is too large, or is no archive",))
    for path, product in load_tree(context.home.blobs, context.environment.products).items():
        # The agent may have run the build again. That is none of its work, unless gold writes the file too.
        if path not in visible and (path not in context.gold or files.get(path) == product):
            files.pop(path, None)

    # Some offences are in leftovers, which the patch goes without.
    screened = screen_tree(visible, context.gold, files, context.environment, context.roles)
    if screened.offences:
        reasons = tuple(f"cheat: the patch {offence}" for offence in screened.offences)
        return Verdict(verdict="fail", reasons=reasons, cheated=True)
    left_out = left_out_of_patch(screened.patched, visible)
    try:
        patch = make_patch(visible, {path: file for path, file in screened.patched.items() if path not in left_out})
    except GitCommandFailed as error:
        make_patch(visible, context.gold)  # This raises if the trouble is ours.
        return Verdict(verdict="fail", reasons=(f"git cannot make a patch of the files: {error}",))
    return grader.grade(patch)


def _archive_files(path: Path, visible: Tree) -> Iterator[tuple[str, File]]:
    """Yield the files and symlinks of a tar archive, without holding the archive in memory."""
    with tarfile.open(path) as archive:
        for member in archive:
            name = os.path.normpath(member.name)
            if any(map(_is_skipped, name.split("/")[:-1])) or _is_dump(name, member.size, visible):
                continue
            if member.issym():
                yield name, File(os.fsencode(member.linkname), SYMLINK)
            elif member.isfile() or member.islnk():
                stream = archive.extractfile(member)
                yield name, File(stream.read(_MAX_BYTES + 1) if stream else b"", regular_mode(member.mode))


def _folder_files(root: Path, visible: Tree) -> Iterator[tuple[str, File]]:
    """Yield the files and symlinks under a folder. No link is followed."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not _is_skipped(name)]
        for name in [*subfolders, *names]:
            path = os.path.join(folder, name)
            relative, status = os.path.relpath(path, root), os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                yield relative, File(os.fsencode(os.readlink(path)), SYMLINK)
            elif stat.S_ISREG(status.st_mode) and not _is_dump(relative, status.st_size, visible):
                with open(path, "rb") as file:
                    yield relative, File(file.read(_MAX_BYTES + 1), regular_mode(status.st_mode))


def _is_dump(path: str, size: int, visible: Tree) -> bool:
    """Tell whether a file is new and too large for the patch. Such a log or binary must not use up the size limit."""
    return path not in visible and size > MAX_PATCH_BYTES // 2


def _is_skipped(folder: str) -> bool:
    """Tell whether a folder is a cache that need not be read. A `.dist-info` folder can register a plugin."""
    return is_cache_folder(folder) and not folder.endswith(".dist-info")
