"""A repository's history, read from a bare clone in the home. Nothing is checked out."""

import datetime
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock

from swe_flywheel.environments.files.trees import MAX_TREE_BYTES, Tree, checked, refuse_past, regular_mode
from swe_flywheel.environments.roles.credentials import cleaned
from swe_flywheel.environments.roles.path_kinds import is_clutter
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.licences import is_licence_file
from swe_flywheel.environments.sources.submodules import LISTING, read_submodules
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


class _Blob(NamedTuple):
    path: str
    mode: int
    sha: str
    size: int
    in_submodule: bool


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
    def __init__(
        self, repository: "git.Repo", address: str, ref: str | None, subfolder: str, test_files: Sequence[str]
    ) -> None:
        self._address, self._test_files, self._tried = address, test_files, set[tuple[str, str]]()
        self.credentials: dict[str, str] = {}
        """Those of all the trees that have been read, with what became of each."""
        self._repository, self._prefix = repository, f"{subfolder}/" if subfolder else ""
        self.head = self.find(_TIP if ref is None or ref == "HEAD" else ref)
        if not self.head:
            raise InputError(f"the repository has no branch, tag or commit named {ref!r}")

    def find(self, ref: str) -> str:
        """The commit's hash, or nothing."""
        arguments = "-q", "--verify", "--end-of-options", f"{printable(ref)}^{{commit}}"
        return str(self._repository.git.rev_parse(*arguments, with_exceptions=False))

    def tree(self, commit: str) -> Tree:
        """From tree objects, which `export-ignore` and line-ending rules do not touch. With its submodules."""
        blobs = list(self._blobs(commit, "", self._address))
        own = [blob for blob in blobs if not blob.in_submodule]
        refuse_past(MAX_TREE_BYTES, sum(blob.size for blob in own))
        fitting = blobs if sum(blob.size for blob in blobs) <= MAX_TREE_BYTES else own
        read = self._repository.git.get_object_data
        files = checked((blob.path.removeprefix(self._prefix), File(read(blob.sha)[3], blob.mode)) for blob in fitting)
        tree, credentials = cleaned(files, self._test_files)
        self.credentials = credentials | self.credentials
        return tree

    def _blobs(self, commit: str, folder: str, address: str) -> Iterator[_Blob]:
        """Those of a commit that is checked out in `folder`, and was fetched from `address`."""
        git = self._repository.git
        listing = git.ls_tree("-r", "-l", "-z", commit, stdout_as_string=False)
        for about, name in (row.split(b"\t", 1) for row in listing.split(b"\0") if row):
            (mode, kind, sha, size), path = about.decode().split(), folder + os.fsdecode(name)
            if not path.startswith(self._prefix) or is_clutter(path):
                continue
            if kind == "blob":
                bits = int(mode, 8)
                yield _Blob(path, bits if bits == SYMLINK else regular_mode(bits), sha, int(size), bool(folder))
            elif kind == "commit":
                text = git.cat_file("blob", f"{commit}:{LISTING}", stdout_as_string=False, with_exceptions=False)
                submodule = read_submodules(text).get(os.fsdecode(name))
                if submodule and (origin := self._fetched(submodule.addresses(address), sha)):
                    yield from self._blobs(sha, f"{path}/", origin)

    def _fetched(self, addresses: list[str], commit: str) -> str | None:
        """Bring a submodule's commit into the mirror. Returns the address that has it."""
        variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
        options = "--quiet", "--no-tags", "--update-shallow", "--no-write-fetch-head", "--no-recurse-submodules"
        for address in addresses:
            if not self.find(commit) and (address, commit) not in self._tried:
                self._tried.add((address, commit))
                wanted = f"+{commit}:refs/flywheel/submodules/{commit}"
                self._repository.git.fetch(
                    *options, "--", address, wanted, env=variables, with_exceptions=False, kill_after_timeout=300
                )
            if self.find(commit):
                return address
        return None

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
