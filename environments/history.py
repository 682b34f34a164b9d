"""A repository's history, read from a bare clone in the home. Nothing is checked out."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from swe_flywheel.environments.layout import is_leftover, is_source, is_test
from swe_flywheel.environments.trees import MAX_TREE_BYTES, Tree, checked, refuse_past, regular_mode
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.text import one_line, without_credentials

if TYPE_CHECKING:
    import git

_TIP = "refs/flywheel/head"


def is_repository(path: Path) -> bool:
    bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
    return bare or (path / ".git").exists()


def clone(address: str, mirror: Path) -> "git.Repo":
    """Bring the mirror up to date. The address, which may hold a secret, is never written to it."""
    try:
        import git
    except ImportError:
        raise FlywheelError("git is not installed; install it and try again") from None
    with FileLock(f"{mirror}.lock"):
        repository = git.Repo.init(mirror, bare=True)
        refs = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD:{_TIP}"
        options = "--quiet", "--prune", "--update-shallow", "--no-write-fetch-head"
        try:
            repository.git.fetch(*options, "--", address, *refs, env={"GIT_TERMINAL_PROMPT": "0"})
        except git.GitCommandError as error:
            shown, said = without_credentials(address), without_credentials(str(error.stderr))
            if "couldn't find remote ref HEAD" in said:
                raise InputError(f"{shown} has no commits on its current branch; commit first") from None
            cause = re.search(r"fatal: (.*?)'?$", said, re.M)
            raise FlywheelError(f"cannot clone {shown}: {one_line(cause[1] if cause else said)}") from None
    return repository


class History:
    def __init__(self, repository: "git.Repo", ref: str | None, subfolder: str) -> None:
        self._repository, self._prefix = repository, f"{subfolder}/" if subfolder else ""
        revision = f"{_TIP if ref in (None, 'HEAD') else ref}^{{commit}}"
        self.head: str = repository.git.rev_parse("-q", "--verify", "--end-of-options", revision, with_exceptions=False)
        if not self.head:
            raise InputError(f"the repository has no branch, tag or commit named {ref!r}")

    def tree(self, commit: str) -> Tree:
        """From tree objects, which `export-ignore` and line-ending rules do not touch."""
        listing = self._repository.git.ls_tree("-r", "-l", "-z", commit, stdout_as_string=False)
        blobs = []
        for about, name in (row.split(b"\t", 1) for row in listing.split(b"\0") if row):
            (mode, kind, sha, size), path = about.split(), os.fsdecode(name)
            if kind == b"blob" and path.startswith(self._prefix) and not is_leftover(path):
                blobs.append((path.removeprefix(self._prefix), int(mode, 8), sha, int(size)))
        refuse_past(MAX_TREE_BYTES, sum(size for *_, size in blobs))
        read = self._repository.git.get_object_data
        return checked(
            (path, File(read(sha)[3], mode if mode == SYMLINK else regular_mode(mode))) for path, mode, sha, _ in blobs
        )

    def fix_commits(self) -> Iterator[tuple[str, str, str]]:
        """Hash, parent and message of each commit that changes both source and tests, newest first."""
        for commit in self._repository.iter_commits(self.head, min_parents=1, max_parents=1):
            names = self._repository.git.diff_tree(
                "-r", "-z", "--name-only", "--no-commit-id", commit.hexsha, stdout_as_string=False
            )
            paths = [os.fsdecode(name) for name in names.split(b"\0")]
            paths = [path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)]
            if any(map(is_source, paths)) and any(map(is_test, paths)):
                message = commit.message
                text = message if isinstance(message, str) else message.decode(errors="replace")
                yield commit.hexsha, commit.parents[0].hexsha, text

    def version(self, commit: str) -> str | None:
        """The nearest release tag, for builds that take their version from git."""
        tag = self._repository.git.describe("--tags", "--abbrev=0", commit, with_exceptions=False)
        number = re.search(r"\d+(\.\d+)+", tag)
        return number[0] if number else None
