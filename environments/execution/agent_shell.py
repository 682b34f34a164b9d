"""Running an agent's shell commands. Each gets a new sandbox, so the host carries the files from one to the next."""

import json
import tarfile
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.files.git import GitCommandFailed, repository_files
from swe_flywheel.environments.files.trees import Tree, read_archive
from swe_flywheel.environments.guest.rules.screening import leftovers_among
from swe_flywheel.environments.guest.rules.trees import can_be_written, leads_out, with_changes
from swe_flywheel.environments.guest.runtime.messages import TurnRequest
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, make_patch
from swe_flywheel.environments.records import Environment
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File, Result
from swe_flywheel.infra.storage.records import Value

MAX_GROWTH_BYTES = 32 << 20
MAX_NEW_FILES = 20_000
_TOO_LARGE = f"a workspace may grow by {MAX_GROWTH_BYTES >> 20} MB and {MAX_NEW_FILES} files"


class WorkspaceState(NamedTuple):
    """The state of a workspace between two commands."""

    files: Tree
    """With those of `.git`, which only the sandbox ever interprets."""
    folders: tuple[str, ...] = ()
    """The empty folders."""
    patch: bytes = b""
    """The changes since the start."""
    left_out: tuple[str, ...] = ()
    """New files that the patch does not have: caches, backups, build output, links out of the tree and the largest."""


class CommandResult(NamedTuple):
    """The result of one command."""

    status: int
    output: str
    exceeded: str | None
    """The limit that ended the command."""
    discarded: str | None = None
    """Why the command's changes were not kept."""
    dropped: tuple[str, ...] = ()
    """What cannot be carried: pipes, sockets, nested repositories and overlong paths."""


class _TurnReport(Value):
    """A validated `TurnReply`."""

    status: int
    timed_out: bool
    too_large: bool
    folders: list[str]
    changed: list[str]
    removed: list[str]


class _Discarded(Exception):
    """A command's changes cannot be kept. The message says why."""


class Shell:
    """Runs commands in the workspace of one task. `first` is the workspace before any command."""

    def __init__(self, home: Home, environment: Environment, start: Tree) -> None:
        self._home = home
        self._environment = environment
        self._start = start
        self.first = WorkspaceState({**start, **repository_files(with_products(home, environment, start))})

    def run(self, work: WorkspaceState, command: str, seconds: float) -> tuple[WorkspaceState, CommandResult]:
        """Run a command for at most `seconds`, and return the new workspace and the command's result.

        If its changes cannot be kept, `work` comes back unchanged, so no command can ruin a workspace.
        """
        request: TurnRequest = {
            "command": command,
            "seconds": seconds,
            "folders": work.folders,
            "max_bytes": MAX_GROWTH_BYTES,
        }
        # The guest stops the command in time to keep its changes. The limit leaves room for set-up and services.
        limit = seconds + self._home.settings.sandbox.suite_seconds
        result = run_guest(self._home, self._environment, work.files, "turn", request, self._home.limits(limit, limit))
        turn = CommandResult(result.status, result.output.decode(errors="replace"), result.exceeded)
        try:
            report, written = _unpack(result)
            turn = turn._replace(status=report.status, exceeded="wall" if report.timed_out else None)
            after = self._apply(work, report, written)
        except _Discarded as cause:
            return work, turn._replace(discarded=str(cause))
        return after, turn._replace(dropped=tuple(sorted(set(report.changed) - written.keys())))

    def _apply(self, work: WorkspaceState, report: _TurnReport, written: Tree) -> WorkspaceState:
        """Return the workspace with a command's changes and a new patch, or raise `_Discarded`."""
        # A changed path that is not among `written` could not be carried, and goes too.
        removals = dict.fromkeys([*report.removed, *report.changed])
        files = with_changes(work.files, {**removals, **written})
        new_files = len(files) + len(report.folders) - len(self.first.files)
        if report.too_large or new_files > MAX_NEW_FILES or _size(files) - _size(self.first.files) > MAX_GROWTH_BYTES:
            raise _Discarded(_TOO_LARGE)
        if not removals:
            return work._replace(folders=tuple(report.folders))
        tree = {path: file for path, file in files.items() if not path.startswith(".git/")}
        left_out = left_out_of_patch(tree, self._start)
        try:  # After each command, so that none can leave files that will not submit.
            patch = make_patch(self._start, {path: file for path, file in tree.items() if path not in left_out})
        except GitCommandFailed as error:
            raise _Discarded(f"git cannot make a patch of the files: {error}") from None
        return WorkspaceState(files, tuple(report.folders), patch, tuple(sorted(left_out)))


def left_out_of_patch(tree: Tree, start: Tree) -> set[str]:
    """Choose the new files that the patch goes without.

    Dumps and logs must not take it over its size limit, and a link to the interpreter must not fail it.
    """
    new = {path: file for path, file in tree.items() if path not in start}
    left_out = leftovers_among(new, start) | {path for path in new if leads_out(path, tree)}
    smallest_first = sorted(new.keys() - left_out, key=lambda path: (len(new[path].data), path))
    patch_size = 0
    for path in smallest_first:
        patch_size += len(new[path].data) + new[path].data.count(b"\n")  # A patch marks each line.
        if patch_size > MAX_PATCH_BYTES // 2:
            left_out.add(path)
    return left_out


def _unpack(result: Result) -> tuple[_TurnReport, dict[str, File]]:
    """Read the guest's report and the changed files, or raise `_Discarded`. The command could have forged both."""
    if result.exceeded:
        raise _Discarded(f"the command passed the cap on {result.exceeded}")
    try:
        archive = result.files["turn.tar"]
        if not archive.startswith(b"report.json\0"):  # This also rules out a compressed archive.
            raise ValueError
        members = read_archive(archive, 2 * MAX_GROWTH_BYTES)
        report = _TurnReport.model_validate(json.loads(members.pop("report.json").data))
    except (KeyError, ValueError, RecursionError, InputError, tarfile.TarError):
        raise _Discarded("the command ended or disturbed the program that collects its changes") from None
    written = {}
    for name, file in members.items():
        if name.startswith("work/"):
            written[name.removeprefix("work/")] = file
        elif name.startswith("git/"):
            written[f".{name}"] = file
    return report, {path: file for path, file in written.items() if can_be_written(path, file)}


def _size(tree: Tree) -> int:
    return sum(len(file.data) for file in tree.values())
