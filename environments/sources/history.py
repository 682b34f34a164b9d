"""A repository's history, read from a bare clone in the home. Nothing is checked out."""

import datetime
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock

from swe_flywheel.environments.files.trees import MAX_TREE_BYTES, Tree, check_size_limit, regular_mode, safe_tree
from swe_flywheel.environments.guest.rules.paths import is_clutter
from swe_flywheel.environments.roles.credentials import remove_credentials
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.licences import is_licence_file
from swe_flywheel.environments.sources.submodules import GITMODULES, read_submodules
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.text import one_line, printable, without_credentials

if TYPE_CHECKING:
    import git

_HEAD_REF = "refs/flywheel/head"
"""Where the mirror keeps the source's `HEAD`."""
_LONGEST_BRANCH = 20
"""A merge of more commits is a release or a long-lived branch, and not one piece of work."""


class Commit(NamedTuple):
    """A commit, or a merged pull request, that may become a task."""

    hash: str
    parent: str
    """The hash of the first parent."""
    message: str
    date: str


class _Blob(NamedTuple):
    """One file of a commit, as `git ls-tree` lists it."""

    path: str
    mode: int
    sha: str
    size: int
    in_submodule: bool


class _PullRequest(NamedTuple):
    """A merge that is held back until the walk through the history has passed the commits of its branch."""

    merge: Commit
    unseen: set[str]


def is_repository(path: Path) -> bool:
    """Tell whether a folder is a git repository, bare or not."""
    is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
    return is_bare or (path / ".git").exists()


def update_mirror(address: str, mirror: Path) -> "git.Repo":
    """Create or update a bare clone of a repository. The address may hold a login, so it is never written there."""
    try:
        import git
    except ImportError:
        raise FlywheelError("git is not installed; install it and try again") from None
    with FileLock(f"{mirror}.lock"):
        repository = git.Repo.init(mirror, bare=True)
        refs = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD:{_HEAD_REF}"
        options = "--quiet", "--prune", "--update-shallow", "--no-write-fetch-head"
        try:
            repository.git.fetch(*options, "--", address, *refs, env={"GIT_TERMINAL_PROMPT": "0"})
        except git.GitCommandError as error:
            raise _fetch_error(without_credentials(address), without_credentials(str(error.stderr))) from None
    return repository


def _fetch_error(address: str, stderr: str) -> FlywheelError:
    """Turn the output of a failed `git fetch` into an error that says what to do."""
    if "couldn't find remote ref HEAD" in stderr:
        return InputError(f"{address} has no commits on its current branch; commit first")
    fatal = re.search(r"fatal: (.*?)'?$", stderr, re.M)
    message = f"cannot clone {address}: {one_line(fatal[1] if fatal else stderr)}"
    if re.search("could not read|Authentication|Permission denied|Host key", stderr, re.I):
        message += "; for a private repository, load a key into your SSH agent or set a git credential helper"
    return FlywheelError(message)


class History:
    """The commits that lead up to one ref of a repository, and their trees within one subfolder."""

    def __init__(
        self, repository: "git.Repo", address: str, ref: str | None, subfolder: str, test_files: Sequence[str]
    ) -> None:
        self._repository = repository
        self._address = address
        self._prefix = f"{subfolder}/" if subfolder else ""
        self._test_files = test_files
        self._submodule_fetches: set[tuple[str, str]] = set()
        self._last_read: dict[tuple[str, int], File] = {}
        """The files of the tree that was read last, by hash and mode. The next one has mostly the same."""
        self.credentials: dict[str, str] = {}
        """What was done with each credential in the trees that have been read so far, by path."""
        self.head = self.find(_HEAD_REF if ref is None or ref == "HEAD" else ref)
        if not self.head:
            raise InputError(f"the repository has no branch, tag or commit named {ref!r}")

    def find(self, ref: str) -> str:
        """Return the hash of the commit that `ref` names, or an empty string if there is none."""
        arguments = "-q", "--verify", "--end-of-options", f"{printable(ref)}^{{commit}}"
        return str(self._repository.git.rev_parse(*arguments, with_exceptions=False))

    def date(self, commit: str) -> str:
        """Return the day on which a commit was committed, in UTC and ISO format."""
        return _date_of(self._repository.commit(commit))

    def first_authored(self, commit: str) -> datetime.datetime:
        """Return when work on a commit began: its own earliest date, or that of the branch that it merges."""
        dates = self._repository.git.log("--format=%at %ct", f"{commit}^..{commit}").split()
        return datetime.datetime.fromtimestamp(min(map(int, dates)), datetime.UTC)

    def version(self, commit: str) -> str | None:
        """Return the release tag nearest to a commit, for builds that take their version from git."""
        options = "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*"
        return self._repository.git.describe(*options, commit, with_exceptions=False) or None

    def licence_files(self) -> Tree:
        """Return the licence files at the top of the repository, which cover a subfolder too."""
        blobs = self._repository.commit(self.head).tree.blobs
        return {blob.name: File(blob.data_stream.read()) for blob in blobs if is_licence_file(blob.name)}

    def tree(self, commit: str) -> Tree:
        """Read a commit's files, without clutter or credentials. Its submodules are included if they fit.

        They are read from git's objects, so `export-ignore` and rules about line endings do not touch them.
        """
        blobs = list(self._blobs(commit, "", self._address))
        if sum(blob.size for blob in blobs) > MAX_TREE_BYTES:
            blobs = [blob for blob in blobs if not blob.in_submodule]
            check_size_limit(MAX_TREE_BYTES, sum(blob.size for blob in blobs))
        read = {(blob.sha, blob.mode): self._read(blob) for blob in blobs}
        self._last_read = read
        files = safe_tree((blob.path.removeprefix(self._prefix), read[blob.sha, blob.mode]) for blob in blobs)
        tree, credentials = remove_credentials(files, self._test_files)
        self.credentials = credentials | self.credentials
        return tree

    def _read(self, blob: _Blob) -> File:
        if known := self._last_read.get((blob.sha, blob.mode)):
            return known
        _sha, _type, _size, data = self._repository.git.get_object_data(blob.sha)
        return File(data, blob.mode)

    def _blobs(self, commit: str, folder: str, address: str) -> Iterator[_Blob]:
        """List the files of a commit and of its submodules. It came from `address`, and belongs in `folder`."""
        git = self._repository.git
        listing = git.ls_tree("-r", "-l", "-z", commit, stdout_as_string=False)
        for row in filter(None, listing.split(b"\0")):
            columns, raw_name = row.split(b"\t", 1)
            mode, kind, sha, size = columns.decode().split()
            name = os.fsdecode(raw_name)
            path = folder + name
            if not path.startswith(self._prefix) or is_clutter(path):
                continue
            if kind == "blob":
                bits = int(mode, 8)
                yield _Blob(path, bits if bits == SYMLINK else regular_mode(bits), sha, int(size), bool(folder))
            elif kind == "commit":
                text = git.cat_file("blob", f"{commit}:{GITMODULES}", stdout_as_string=False, with_exceptions=False)
                submodule = read_submodules(text).get(name)
                if submodule and (origin := self._fetch_submodule(submodule.addresses(address), sha)):
                    yield from self._blobs(sha, f"{path}/", origin)

    def _fetch_submodule(self, addresses: list[str], commit: str) -> str | None:
        """Bring a submodule's commit into the mirror, and return the address that has it. Each is asked only once."""
        variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
        options = "--quiet", "--no-tags", "--update-shallow", "--no-write-fetch-head", "--no-recurse-submodules"
        refspec = f"+{commit}:refs/flywheel/submodules/{commit}"
        for address in addresses:
            if not self.find(commit) and (address, commit) not in self._submodule_fetches:
                self._submodule_fetches.add((address, commit))
                self._repository.git.fetch(
                    *options, "--", address, refspec, env=variables, with_exceptions=False, kill_after_timeout=300
                )
            if self.find(commit):
                return address
        return None

    def fix_commits(self, roles: Roles, count: int) -> Iterator[Commit]:
        """Yield the newest `count` commits that change both source and tests, and the pull requests among them.

        A pull request comes after its own commits, and only if its work is spread over several of them.
        """
        trunk = set(self._repository.git.rev_list("--first-parent", self.head).split())
        waiting: list[_PullRequest] = []
        for commit in self._repository.iter_commits(self.head, min_parents=1, date_order=True):
            if not count:
                break
            if len(commit.parents) == 1 and self._is_fix(commit, roles):
                count -= 1
                yield _as_commit(commit, _message_of(commit))
            elif len(commit.parents) == 2 and commit.hexsha in trunk and (merged := self._pull_request(commit, roles)):
                waiting.append(merged)
            for pull_request in waiting:
                pull_request.unseen.discard(commit.hexsha)
            yield from (pull_request.merge for pull_request in waiting if not pull_request.unseen)
            waiting = [pull_request for pull_request in waiting if pull_request.unseen]

    def _pull_request(self, merge: "git.Commit", roles: Roles) -> _PullRequest | None:
        """Return a merge as a pull request, if it is a fix that was made in several commits of a short branch."""
        if not self._is_fix(merge, roles):
            return None
        base, tip = merge.parents
        span = f"{base.hexsha}..{tip.hexsha}"
        branch = list(self._repository.iter_commits(span, no_merges=True, max_count=_LONGEST_BRANCH + 1))
        if len(branch) > _LONGEST_BRANCH:
            return None
        work = [
            commit
            for commit in branch
            if commit.parents and any(roles.is_code(path) or roles.is_test(path) for path in self._changed(commit))
        ]
        if len(work) < 2:
            return None
        message = _pull_request_message(merge, first_commit=work[-1])
        return _PullRequest(_as_commit(merge, message), {commit.hexsha for commit in work})

    def _is_fix(self, commit: "git.Commit", roles: Roles) -> bool:
        """Tell whether a commit changes both source and tests."""
        paths = self._changed(commit)
        return any(map(roles.is_code, paths)) and any(map(roles.is_test, paths))

    def _changed(self, commit: "git.Commit") -> list[str]:
        """List the paths in the subfolder that differ between a commit and its first parent."""
        ends = commit.parents[0].hexsha, commit.hexsha
        names = self._repository.git.diff_tree("-r", "-z", "--name-only", *ends, stdout_as_string=False)
        paths = [os.fsdecode(name) for name in names.split(b"\0") if name]
        return [path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)]


def _as_commit(commit: "git.Commit", message: str) -> Commit:
    return Commit(commit.hexsha, commit.parents[0].hexsha, message, _date_of(commit))


def _date_of(commit: "git.Commit") -> str:
    return datetime.datetime.fromtimestamp(commit.committed_date, datetime.UTC).date().isoformat()


def _message_of(commit: "git.Commit") -> str:
    return commit.message if isinstance(commit.message, str) else commit.message.decode(errors="replace")


def _pull_request_message(merge: "git.Commit", first_commit: "git.Commit") -> str:
    """Join a pull request's title and the message of its first commit. Later commits only answer the review."""
    merge_message = _message_of(merge)
    if merge_message.startswith("Merge "):
        merge_message = merge_message.partition("\n")[2]
    title = merge_message.strip().partition("\n")[0]
    first_message = _message_of(first_commit).strip()
    if first_message.startswith(title):
        return first_message
    return f"{title}\n\n{first_message}"
