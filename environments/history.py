"""A repository's history, read from a bare clone in the home. Nothing is checked out."""

import datetime
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock

from swe_flywheel.environments.layout import is_leftover
from swe_flywheel.environments.licences import is_licence_file
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.trees import MAX_TREE_BYTES, Tree, checked, refuse_past, regular_mode
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.text import one_line, printable, without_credentials

if TYPE_CHECKING:
    import git

_TIP = "refs/flywheel/head"
_LONGEST_BRANCH = 20
"""A merge of more commits is a release or a long-lived branch, and not one piece of work."""


class Commit(NamedTuple):
    hash: str
    parent: str
    message: str
    date: str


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
            denied = re.search("could not read|Authentication|Permission denied|Host key", said, re.I)
            mend = "; for a private repository, load a key into your SSH agent or set a git credential helper"
            told = one_line(cause[1] if cause else said) + (mend if denied else "")
            raise FlywheelError(f"cannot clone {shown}: {told}") from None
    return repository


class History:
    def __init__(self, repository: "git.Repo", ref: str | None, subfolder: str) -> None:
        self._repository, self._prefix = repository, f"{subfolder}/" if subfolder else ""
        self.head = self.find(_TIP if ref is None or ref == "HEAD" else ref)
        if not self.head:
            raise InputError(f"the repository has no branch, tag or commit named {ref!r}")

    def find(self, ref: str) -> str:
        """The commit's hash, or nothing."""
        arguments = "-q", "--verify", "--end-of-options", f"{printable(ref)}^{{commit}}"
        return str(self._repository.git.rev_parse(*arguments, with_exceptions=False))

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

    def licence_files(self) -> Tree:
        """Those at the repository's top, which cover a subfolder too."""
        blobs = self._repository.commit(self.head).tree.blobs
        return {one.name: File(one.data_stream.read()) for one in blobs if is_licence_file(one.name)}

    def fix_commits(self, roles: Roles, depth: int) -> Iterator[Commit]:
        """The newest `depth` commits that change both source and tests, and the pull requests merged among them.

        A pull request comes after its own commits, and only if several of them hold its work.
        """
        trunk = set(self._repository.git.rev_list("--first-parent", self.head).split())
        waiting: list[tuple[Commit, set[str]]] = []
        for commit in self._repository.iter_commits(self.head, min_parents=1, date_order=True):
            if not depth:
                break
            if len(commit.parents) == 1 and all(self._changes(commit, roles)):
                depth -= 1
                yield _as_commit(commit, _message(commit))
            elif len(commit.parents) == 2 and commit.hexsha in trunk and all(self._changes(commit, roles)):
                span = "{}..{}".format(*(parent.hexsha for parent in commit.parents))
                branch = list(self._repository.iter_commits(span, no_merges=True, max_count=_LONGEST_BRANCH + 1))
                work = [one for one in branch if one.parents and any(self._changes(one, roles))]
                if len(work) > 1 and len(branch) <= _LONGEST_BRANCH:
                    waiting.append((_as_commit(commit, _merge_message(commit, work)), {one.hexsha for one in work}))
            waiting = [(merge, unseen - {commit.hexsha}) for merge, unseen in waiting]
            yield from (merge for merge, unseen in waiting if not unseen)
            waiting = [(merge, unseen) for merge, unseen in waiting if unseen]

    def _changes(self, commit: "git.Commit", roles: Roles) -> tuple[bool, bool]:
        """Whether it changes source, and whether it changes tests, against its first parent."""
        ends = commit.parents[0].hexsha, commit.hexsha
        names = self._repository.git.diff_tree("-r", "-z", "--name-only", *ends, stdout_as_string=False)
        paths = [os.fsdecode(name) for name in names.split(b"\0") if name]
        paths = [path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)]
        return any(map(roles.is_code, paths)), any(map(roles.is_test, paths))

    def date(self, commit: str) -> str:
        return _day(self._repository.commit(commit))

    def version(self, commit: str) -> str | None:
        """The nearest release tag, for builds that take their version from git."""
        options = "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*"
        return self._repository.git.describe(*options, commit, with_exceptions=False) or None


def _as_commit(commit: "git.Commit", message: str) -> Commit:
    return Commit(commit.hexsha, commit.parents[0].hexsha, message, _day(commit))


def _day(commit: "git.Commit") -> str:
    return datetime.datetime.fromtimestamp(commit.committed_date, datetime.UTC).date().isoformat()


def _message(commit: "git.Commit") -> str:
    return commit.message if isinstance(commit.message, str) else commit.message.decode(errors="replace")


def _merge_message(merge: "git.Commit", work: list["git.Commit"]) -> str:
    """The pull request's title, and what its first commit says. Later ones answer the review."""
    message = _message(merge)
    title = (message.partition("\n")[2] if message.startswith("Merge ") else message).strip().partition("\n")[0]
    first = _message(work[-1]).strip()
    return first if not title or first.startswith(title) else f"{title}\n\n{' '.join(first.split())}"
