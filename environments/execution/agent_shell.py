"""An agent's shell: one sandbox that lasts for its whole attempt, and the patch that its changes amount to."""

import shlex
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.execution.run_guest import guest_command
from swe_flywheel.environments.files.git import GitCommandFailed, repository_files
from swe_flywheel.environments.files.trees import Tree, safe_tree, tree_digest
from swe_flywheel.environments.guest.agent.preparation import EXPORTS
from swe_flywheel.environments.guest.rules.screening import leftovers_among
from swe_flywheel.environments.guest.rules.trees import can_be_written, leads_out, with_changes
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, make_patch
from swe_flywheel.environments.records import Environment, Task
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.remote import open_on_worker
from swe_flywheel.infra.sandbox.inside.messages import Cleanup
from swe_flywheel.infra.sandbox.session import Session
from swe_flywheel.infra.text import join_first_few

MAX_FILE_BYTES = 32 << 20
"""The most that is read from a shell's sandbox at once: one file, or all that have changed."""
_MAX_CHANGED_FILES = 20_000
_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
_LOGS = "/logs"
"""Harbor's agents write here."""
_SHOWN_SETUP_BYTES = 4000
_DISOWNED = "the shell ended, so its background jobs go on but `jobs` no longer lists them"


class CommandResult(NamedTuple):
    """The result of one command."""

    status: int
    output: str
    exceeded: str | None
    """The limit that ended the command."""
    discarded: str | None = None
    """What else was lost since the command before."""
    dropped: tuple[str, ...] = ()
    """The files that were removed to make room."""
    seconds: float = 0


class ShellDiff(NamedTuple):
    """What an agent has changed under `/work`."""

    patch: bytes = b""
    left_out: tuple[str, ...] = ()
    """Changed files that the patch lacks: caches, backups, build output, links out of the tree and the largest."""


class Shell:
    """A sandbox with a task's files as a repository, its services running, and a shell that keeps its state."""

    def __init__(
        self, home: Home, environment: Environment, start: Tree, mounts: Mapping[str, Path] | None = None
    ) -> None:
        """`mounts` are more of the host's folders or sockets to show, by their paths in the sandbox."""
        self._start = start
        seconds = home.settings.sandbox.suite_seconds
        files = {**start, **_repository_of(with_products(home, environment, start))}
        # The one file without bytecode would give the fix away, and `git mv` fails on a shared layer. It gets neither.
        preparation = guest_command(home, environment, files, "preparation", {}, home.limits(seconds, seconds))
        shell = replace(
            preparation, argv=_SHELL, extra_scratch=[_LOGS], read_only={**preparation.read_only, **(mounts or {})}
        )
        self._session = Session(sandbox_for(home, environment.recipe), shell)
        prepared = self._session.run(shlex.join(preparation.argv).encode(), seconds)
        self._session.run(f". {EXPORTS}; :".encode(), seconds)
        self._session.mark()  # After the set-up, whose edits are not the agent's.
        self._unshown = prepared.output[-_SHOWN_SETUP_BYTES:] if prepared.status else b""

    def run(self, command: str, seconds: float) -> CommandResult:
        """Run a command for at most `seconds`. If the set-up failed, the first one's output begins with why."""
        began = time.monotonic()
        result = self._session.run(command.encode(errors="surrogateescape"), seconds)
        output, self._unshown = (self._unshown + result.output).decode(errors="replace"), b""
        ran = CommandResult(result.status, output, result.exceeded, seconds=time.monotonic() - began)
        if result.cleanup:
            return ran._replace(discarded=_describe(result.cleanup), dropped=tuple(result.cleanup["removed"]))
        return ran._replace(discarded=_DISOWNED if result.disowned else None)

    def read(self, path: str) -> bytes:
        """Read a file, by its absolute path or that from `/work`."""
        return self._session.read(path, MAX_FILE_BYTES)

    def write(self, path: str, data: bytes) -> None:
        """Write a file, and make its folder."""
        self._session.write(path, data)

    def diff(self) -> ShellDiff:
        """Compare the files with the starting ones, whatever git's state."""
        sizes = self._session.changes()
        written = {path: size for path, size in sizes.items() if size is not None}
        wanted = written.keys() - leftovers_among(written.keys() - self._start.keys(), self._start)
        ranked = sorted(wanted, key=lambda path: (path not in self._start, written[path], path))
        collected = safe_tree(self._session.collect(ranked[:_MAX_CHANGED_FILES], MAX_FILE_BYTES).items())
        changes = {path: file for path, file in collected.items() if can_be_written(path, file)}
        tree = with_changes(self._start, {**dict.fromkeys(sizes.keys() - written.keys()), **changes})
        left_out = (written.keys() - changes.keys()) | left_out_of_patch(tree, self._start)
        kept = {path: file for path, file in tree.items() if path in self._start or path not in left_out}
        try:
            return ShellDiff(make_patch(self._start, kept), tuple(sorted(left_out)))
        except GitCommandFailed:  # A name that git refuses is the agent's doing, and must not count as our error.
            make_patch(self._start, {})  # This raises if the trouble is ours.
            return ShellDiff(b"", tuple(sorted(sizes)))

    def close(self) -> None:
        """End the sandbox, with its processes and files."""
        self._session.close()


def open_shell(home: Home, environment: Environment, task: Task) -> Shell:
    """Open a shell on a task's files as an agent gets them. With a cluster, it is on one of the workers."""
    return open_on_worker(home, _shell_on_task, environment, task)


def _shell_on_task(home: Home, environment: Environment, task: Task) -> Shell:
    return Shell(home, environment, visible_tree(home, task))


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


@cached(LRUCache(16), key=tree_digest, lock=threading.Lock())
def _repository_of(tree: Tree) -> Tree:
    """Return the files under `.git`. A task is opened many times in a row, for the rollouts of a group."""
    return repository_files(tree)


def _describe(cleanup: Cleanup) -> str:
    steps = []
    if cleanup["removed"]:
        steps.append(f"these files were removed: {join_first_few(cleanup['removed'])}")
    if cleanup["ended_jobs"]:
        steps.append("the background jobs were ended")
    return f"to get back under the cap on {cleanup['cap']}, {'; '.join(steps)}"
