"""The program `turn`: it runs one shell command of an agent, and hands out what it changed in the tree."""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ..runtime.logged_commands import CommandFailed
from ..runtime.services import prepare

if TYPE_CHECKING:
    from ..runtime.messages import TurnReply, TurnRequest

_SCRIPT = "/tmp/command.sh"  # A file, since one argument may hold only 128 KB.
_GIT_SETTINGS = "[user]\nname = agent\nemail = agent@example.invalid\n"


class FileState(NamedTuple):
    """Enough about a file to tell whether it has changed."""

    kind: int
    """As `stat.S_IFMT` gives it."""
    executable: bool
    size: int
    digest: bytes


def main(request: TurnRequest) -> None:
    """Run the command, and write `turn.tar` with a report and the files that changed."""
    for folder in request["folders"]:
        with suppress(OSError, ValueError):
            os.makedirs(folder)
    _prepare_quietly(request)
    with suppress(OSError), open(os.path.expanduser("~/.gitconfig"), "a") as settings:
        settings.write(_GIT_SETTINGS)  # The mount at /work is not ours, which git would refuse.
    before = _scan_workspace()[0]  # After the set-up, whose edits are not the agent's.
    status, timed_out = _run(request["command"], request["seconds"])
    after, folders = _scan_workspace()
    changed = [path for path, state in after.items() if before.get(path) != state]
    too_large = sum(after[path].size for path in changed) > request["max_bytes"]
    report: TurnReply = {
        "status": status,
        "timed_out": timed_out,
        "too_large": too_large,
        "folders": folders,
        "changed": changed,
        "removed": sorted(before.keys() - after.keys()),
    }
    _write_archive(report, {} if too_large else {path: after[path] for path in changed})


def _prepare_quietly(request: TurnRequest) -> None:
    """Start services and run the set-up, and show their output only if that fails.

    The agent's command runs even then, so that it can mend what it broke.
    """
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as log:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
        try:
            prepare(request)
        except CommandFailed:
            log.seek(0)
            os.write(saved[1], log.read()[-4000:])
        finally:
            sys.stdout.flush()
            for descriptor, copy in saved.items():
                os.dup2(copy, descriptor)


def _run(command: str, seconds: float) -> tuple[int, bool]:
    """Run a command for at most `seconds`. Return its exit status, and whether it timed out."""
    with open(_SCRIPT, "w", encoding="utf-8", errors="surrogateescape", newline="") as script:
        script.write(command)
    shell = subprocess.Popen([shutil.which("bash") or "sh", _SCRIPT], start_new_session=True)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(seconds)
    timed_out = shell.returncode is None
    with suppress(ProcessLookupError):  # What it left in the background must not write while we read.
        os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait(), timed_out


def _scan_workspace() -> tuple[dict[str, FileState], list[str]]:
    """Return the state of everything that is no folder, by path, and list the empty folders. No link is followed."""
    files = {}
    empty_folders = []
    pending = ["/work"]
    while pending:
        folder = pending.pop()
        with suppress(OSError):  # Its path is too long.
            _grant(folder, 0o500)
            entries = list(os.scandir(folder))
            if not entries:
                empty_folders.append(folder)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    with suppress(OSError):
                        files[entry.path[len("/work/") :]] = _file_state(entry.path)
    return files, empty_folders


def _grant(path: str, permissions: int) -> None:
    """Add permissions that the agent may have taken away."""
    mode = os.lstat(path).st_mode
    if mode & permissions != permissions:
        os.chmod(path, mode | permissions)


def _file_state(path: str) -> FileState:
    details = os.lstat(path)
    digest = hashlib.sha256()
    if stat.S_ISLNK(details.st_mode):
        digest.update(os.fsencode(os.readlink(path)))
    elif stat.S_ISREG(details.st_mode):
        _grant(path, 0o400)
        with open(path, "rb") as file:
            for chunk in iter(lambda: file.read(1 << 20), b""):
                digest.update(chunk)
    return FileState(stat.S_IFMT(details.st_mode), bool(details.st_mode & 0o100), details.st_size, digest.digest())


def _write_archive(report: TurnReply, files: dict[str, FileState]) -> None:
    """Write `turn.tar`: the report, and then those of the files that are regular files or links."""
    with tarfile.open("/out/turn.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        _add_file(archive, "report.json", json.dumps(report).encode(), 0o644)
        for path, state in files.items():
            # The host reads no path with `.git` in it.
            name = path[1:] if path.startswith(".git/") else f"work/{path}"
            if state.kind == stat.S_IFLNK:
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.SYMTYPE, os.readlink(f"/work/{path}")
                archive.addfile(link)
            elif state.kind == stat.S_IFREG:
                with open(f"/work/{path}", "rb") as file:
                    _add_file(archive, name, file.read(), 0o755 if state.executable else 0o644)


def _add_file(archive: tarfile.TarFile, name: str, data: bytes, mode: int) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(data), mode
    archive.addfile(member, io.BytesIO(data))
