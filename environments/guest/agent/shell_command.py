"""Runs one shell command of an agent, and hands out what it changed in the tree."""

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
from typing import Any, NamedTuple

from ..runtime.logged_commands import Failed
from ..runtime.services import prepare

_SCRIPT = "/tmp/command.sh"  # A file, since one argument may hold only 128 KB.
_GIT_SETTINGS = "[user]\nname = agent\nemail = agent@example.invalid\n"


class FileState(NamedTuple):
    kind: int
    executable: bool
    size: int
    digest: bytes


def main(request: dict[str, Any]) -> None:
    for folder in request["folders"]:
        with suppress(OSError, ValueError):
            os.makedirs(folder)
    _prepare_quietly(request)
    with suppress(OSError), open(os.path.expanduser("~/.gitconfig"), "a") as settings:
        settings.write(_GIT_SETTINGS)  # The mount at /work is not ours, which git would refuse.
    before = _survey()[0]  # After the set-up, whose edits are not the agent's.
    status, timed_out = _run(request["command"], request["seconds"])
    after, folders = _survey()
    changed = [path for path, entry in after.items() if before.get(path) != entry]
    too_large = sum(after[path].size for path in changed) > request["max_bytes"]
    report = {"status": status, "timed_out": timed_out, "too_large": too_large, "folders": folders}
    report.update(changed=changed, removed=sorted(before.keys() - after.keys()))
    _pack(report, {} if too_large else {path: after[path] for path in changed})


def _prepare_quietly(request: dict[str, Any]) -> None:
    """If it fails the command still runs, so that the agent can mend what it broke."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as log:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
        try:
            prepare(request)
        except Failed:
            log.seek(0)
            os.write(saved[1], log.read()[-4000:])
        finally:
            sys.stdout.flush()
            for descriptor, copy in saved.items():
                os.dup2(copy, descriptor)


def _run(command: str, seconds: float) -> tuple[int, bool]:
    with open(_SCRIPT, "w", encoding="utf-8", errors="surrogateescape", newline="") as script:
        script.write(command)
    shell = subprocess.Popen([shutil.which("bash") or "sh", _SCRIPT], start_new_session=True)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(seconds)
    timed_out = shell.returncode is None
    with suppress(ProcessLookupError):  # What it left in the background must not write while we read.
        os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait(), timed_out


def _survey() -> tuple[dict[str, FileState], list[str]]:
    """All that is no folder, by path, and the folders that hold nothing. It follows no link."""
    entries, empty, due = {}, [], ["/work"]
    while due:
        folder = due.pop()
        with suppress(OSError):  # Its path is too long.
            _allow(folder, 0o500)
            found = list(os.scandir(folder))
            empty += [] if found else [folder]
            due += [one.path for one in found if one.is_dir(follow_symlinks=False)]
            for one in (one for one in found if not one.is_dir(follow_symlinks=False)):
                with suppress(OSError):
                    entries[one.path[len("/work/") :]] = _entry(one.path)
    return entries, empty


def _allow(path: str, permissions: int) -> None:
    mode = os.lstat(path).st_mode
    if mode & permissions != permissions:
        os.chmod(path, mode | permissions)


def _entry(path: str) -> FileState:
    about, digest = os.lstat(path), hashlib.sha256()
    if stat.S_ISLNK(about.st_mode):
        digest.update(os.fsencode(os.readlink(path)))
    elif stat.S_ISREG(about.st_mode):
        _allow(path, 0o400)
        with open(path, "rb") as file:
            for chunk in iter(lambda: file.read(1 << 20), b""):
                digest.update(chunk)
    return FileState(stat.S_IFMT(about.st_mode), bool(about.st_mode & 0o100), about.st_size, digest.digest())


def _pack(report: dict[str, Any], entries: dict[str, FileState]) -> None:
    with tarfile.open("/out/turn.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        _add(archive, "report.json", json.dumps(report).encode(), 0o644)
        for path, entry in entries.items():
            # The host reads no path with `.git` in it.
            name = path[1:] if path.startswith(".git/") else f"work/{path}"
            if entry.kind == stat.S_IFLNK:
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.SYMTYPE, os.readlink(f"/work/{path}")
                archive.addfile(link)
            elif entry.kind == stat.S_IFREG:
                with open(f"/work/{path}", "rb") as file:
                    _add(archive, name, file.read(), 0o755 if entry.executable else 0o644)


def _add(archive: tarfile.TarFile, name: str, data: bytes, mode: int) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(data), mode
    archive.addfile(member, io.BytesIO(data))
