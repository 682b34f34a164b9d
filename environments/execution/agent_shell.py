"""An agent's files from one command to the next. A sandbox runs once, so the host carries them."""

import json
import tarfile
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import run_guest, with_products
from swe_flywheel.environments.files.git import GitRefused, history_of
from swe_flywheel.environments.files.trees import Tree, can_be_written, read_archive, with_changes
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, make_patch
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.leftovers import leads_out, leftovers_among
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File, Result
from swe_flywheel.infra.storage.store import Value

MAX_GROWTH_BYTES = 32 << 20
MAX_NEW_FILES = 20_000
_TOO_LARGE = f"a workspace may grow by {MAX_GROWTH_BYTES >> 20} MB and {MAX_NEW_FILES} files"


class Work(NamedTuple):
    """All that lasts between commands."""

    files: Tree
    """With those of `.git`, which only the sandbox ever interprets."""
    folders: tuple[str, ...] = ()
    """The empty ones."""
    patch: bytes = b""
    left_out: tuple[str, ...] = ()
    """New files that the patch does not have: caches, backups, build output, links out and the largest."""


class Turn(NamedTuple):
    status: int
    output: str
    exceeded: str | None
    discarded: str | None = None
    """Why the command's changes were not kept."""
    dropped: tuple[str, ...] = ()
    """What cannot be carried: pipes, sockets, nested repositories and overlong paths."""


class _Report(Value):
    status: int
    timed_out: bool
    too_large: bool
    folders: list[str]
    changed: list[str]
    removed: list[str]


class _Discarded(Exception):
    pass


class Shell:
    def __init__(self, home: Home, environment: Environment, start: Tree) -> None:
        self._home, self._environment, self._start = home, environment, start
        self.first = Work({**start, **history_of(with_products(home, environment, start))})

    def run(self, work: Work, command: str, seconds: float) -> tuple[Work, Turn]:
        """Whatever the command does, `work` is the worst that comes back."""
        request = {"command": command, "seconds": seconds, "folders": work.folders, "max_bytes": MAX_GROWTH_BYTES}
        # The guest stops the command in time to keep its changes. The cap leaves room for set-up and services.
        cap = seconds + self._home.settings.sandbox.suite_seconds
        result = run_guest(self._home, self._environment, work.files, "turn", request, self._home.limits(cap, cap))
        turn = Turn(result.status, result.output.decode(errors="replace"), result.exceeded)
        try:
            report, written = _unpack(result)
            turn = turn._replace(status=report.status, exceeded="wall" if report.timed_out else None)
            after = self._changed(work, report, written)
        except _Discarded as cause:
            return work, turn._replace(discarded=str(cause))
        return after, turn._replace(dropped=tuple(sorted(set(report.changed) - written.keys())))

    def _changed(self, work: Work, report: _Report, written: Tree) -> Work:
        files = with_changes(work.files, {**dict.fromkeys([*report.removed, *report.changed]), **written})
        new_files = len(files) + len(report.folders) - len(self.first.files)
        if report.too_large or new_files > MAX_NEW_FILES or _size(files) - _size(self.first.files) > MAX_GROWTH_BYTES:
            raise _Discarded(_TOO_LARGE)
        if not (report.removed or report.changed):
            return work._replace(folders=tuple(report.folders))
        tree = {path: file for path, file in files.items() if not path.startswith(".git/")}
        left_out = _strays(tree, self._start)
        try:  # Now, so that no command can leave files that will not submit.
            patch = make_patch(self._start, {path: file for path, file in tree.items() if path not in left_out})
        except GitRefused as error:
            raise _Discarded(f"git cannot make a patch of the files: {error}") from None
        return Work(files, tuple(report.folders), patch, tuple(sorted(left_out)))


def _strays(tree: Tree, start: Tree) -> set[str]:
    """Dumps and logs must not take the patch past its limit, nor a link to the interpreter fail it."""
    new = {path: file for path, file in tree.items() if path not in start}
    strays = leftovers_among(new, start) | {path for path in new if leads_out(path, tree)}
    by_size, size = sorted(new.keys() - strays, key=lambda path: (len(new[path].data), path)), 0
    for path in by_size:
        size += len(new[path].data) + new[path].data.count(b"\n")  # A patch marks each line.
        strays |= {path} if size > MAX_PATCH_BYTES // 2 else set()
    return strays


def _unpack(result: Result) -> tuple[_Report, dict[str, File]]:
    """The command could have written the archive itself."""
    if result.exceeded:
        raise _Discarded(f"the command passed the cap on {result.exceeded}")
    try:
        if not (archive := result.files["turn.tar"]).startswith(b"report.json\0"):  # So it is not compressed.
            raise ValueError
        members = read_archive(archive, 2 * MAX_GROWTH_BYTES)
        report = _Report.model_validate(json.loads(members.pop("report.json").data))
    except (KeyError, ValueError, RecursionError, InputError, tarfile.TarError):
        raise _Discarded("the command ended or disturbed the program that collects its changes") from None
    named = {
        name.removeprefix("work/") if name.startswith("work/") else f".{name}": file
        for name, file in members.items()
        if name.startswith(("work/", "git/"))
    }
    return report, {path: file for path, file in named.items() if can_be_written(path, file)}


def _size(tree: Tree) -> int:
    return sum(len(file.data) for file in tree.values())
