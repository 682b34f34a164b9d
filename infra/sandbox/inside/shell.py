"""The shell of a session, which keeps its folder, variables, functions and jobs from one command to the next.

It reads lines that source each command from a file, and writes each status to a pipe. After each command it also saves
its state, so that a new shell can take over when a command has ended it.
"""

from __future__ import annotations

import fcntl
import os
import signal
from contextlib import suppress

from . import supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .messages import SupervisorRequest

_SCRIPT = "/tmp/.command"
"""The shell's error messages name it, so it is not among our own files, which an agent is to leave alone."""
_STATE = "/flywheel/state"
_OUTPUT = 8
_STATUSES = 9
# The shell's own output goes nowhere, so these lines may fail in a shell that is not bash. Within a function, `return`
# would let the rest of an interrupted command run, so there the shell ends instead.
_OPENING = f"""\
set -m
shopt -s expand_aliases
command . {_STATE} && {{ cd "$PWD" || cd /work; }}
__flywheel_save() {{ {{ declare -p || export -p; declare -f; alias -p; }} >|{_STATE} || :; }}
__flywheel_report() {{ __flywheel_save; command printf '%s %s\\n' "$1" "$2" >&{_STATUSES}; }}
__flywheel_status() {{ return "$1"; }}
trap '{{ __flywheel_save; }} 2>/dev/null' EXIT
trap '[ -z "${{BASH_SOURCE[1]-}}" ] || exit; return 2>/dev/null' USR1
"""
_REDIRECTIONS = f"</dev/null >&{_OUTPUT} 2>&{_OUTPUT} {_OUTPUT}>&- {_STATUSES}>&-"


class Shell:
    """Runs one command at a time in the request's program, which is started again whenever it has ended."""

    def __init__(self, request: SupervisorRequest, listeners: list[int]) -> None:
        self._request = request
        self._listeners = listeners
        self.output, self._output_writer = os.pipe()
        self.statuses, self._status_writer = os.pipe()
        for reader in (self.output, self.statuses):  # A command can open them too, and read first.
            os.set_blocking(reader, False)
        self.pid = 0
        """0 while there is no shell."""
        self.status: int | None = 0
        """That of the last command, or None while it runs."""
        self._input = -1
        self._number = 0

    def begin(self, command: bytes) -> None:
        """Start a command. Raise `OSError` if it cannot be handed to the shell."""
        # An earlier command may have put anything in these places, and a job may still be reading the script.
        _clear(_SCRIPT)
        if not os.path.isfile(_STATE):
            _clear(_STATE)
        with open(_SCRIPT, "xb") as script:
            script.write(command)
        self.reap()
        self._number += 1
        lines = (
            f"__flywheel_status {(self.status or 0) % 256} && :; command . {_SCRIPT} {_REDIRECTIONS};"
            f" __flywheel_report {self._number} $?\n"
        )
        if not self.pid:
            self._start()
            lines = _OPENING + lines
        self.status = None
        with suppress(OSError):  # It has just ended, or reads no more. Either shows as the command's outcome.
            os.write(self._input, lines.encode())

    def read_status(self) -> None:
        """Read from `statuses`, once that is readable."""
        with suppress(BlockingIOError):
            for line in os.read(self.statuses, 1 << 16).splitlines():
                number, _, status = line.partition(b" ")
                if number == b"%d" % self._number and status.isdigit() and len(status) <= 3:
                    self.status = int(status)

    def reap(self) -> None:
        """Reap the processes that have ended. If the shell is among them, its status is the command's."""
        with suppress(ChildProcessError):
            while (status := supervisor.reap(self.pid)) is not None:
                os.close(self._input)
                self.pid = 0
                self.status = status if self.status is None else self.status

    def interrupt(self) -> None:
        """Tell the shell to skip the rest of its command, once the process that it waits for has ended."""
        if self.pid:
            os.kill(self.pid, signal.SIGUSR1)

    def kill(self) -> None:
        """End the shell, and leave its jobs running."""
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
            self.reap()

    def _start(self) -> None:
        reader, self._input = os.pipe()
        os.set_blocking(self._input, False)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        streams = {0: reader, 1: nowhere, 2: nowhere, _OUTPUT: self._output_writer, _STATUSES: self._status_writer}
        # Above every target, so that none is overwritten before it is copied.
        copies = {target: fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 10) for target, source in streams.items()}
        try:
            self.pid = supervisor.spawn(self._request, self._listeners, copies)
        finally:
            for descriptor in (reader, nowhere, *copies.values()):
                os.close(descriptor)


def _clear(path: str) -> None:
    """Make a path in a scratch folder free to be written."""
    os.chmod(os.path.dirname(path), 0o1777)
    try:
        os.unlink(path)
    except IsADirectoryError:
        os.rename(path, f"{path}-{os.urandom(4).hex()}")
    except FileNotFoundError:
        return
