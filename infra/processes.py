"""End a process with all that it started, and find in its log why one ended.

As a program, `python -m swe_flywheel.infra.processes COMMAND...` runs a command until standard input closes, which it
does however the parent dies.
"""

import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from swe_flywheel.infra.text import one_line

_LAST_BYTES = 1 << 20
_LINES_BEFORE_DEATH = 200
# What vLLM, torchrun and pydantic write in a log.
_DEAD_ENGINE = "EngineDeadError"
_DEAD_WORKER = "died unexpectedly"
_SUMMARIES = ("ChildFailedError", "See root cause above")
_PYDANTICS_LINK = "For further information visit"


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process exists and is not a zombie."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_process_tree(root: psutil.Process) -> None:
    """Terminate a process and its descendants, and kill those that are still alive ten seconds later."""
    with suppress(psutil.Error):
        processes = [*root.children(recursive=True), root]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    end(process)
            deadline = time.monotonic() + 10
            while any(map(is_alive, processes)) and time.monotonic() < deadline:
                time.sleep(0.05)


def cause_in_log(log: Path) -> str:
    """Return the line of a log that says why its process ended, with the log's path.

    The summary that `torchrun` or vLLM writes after that line is skipped.
    """
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LAST_BYTES))
        written = file.read().decode(errors="replace").strip().splitlines()
    lines = [line for line in written if _PYDANTICS_LINK not in line]
    return f"{one_line(_line_with_cause(lines), 300)} (see {log})"


def _line_with_cause(lines: list[str]) -> str:
    """Pick the line of a log that says why its process ended."""
    death = next((index for index, line in enumerate(lines) if _DEAD_ENGINE in line), None)
    if death is not None:  # A server whose engine has died writes pages more as it shuts down.
        before = lines[max(0, death - _LINES_BEFORE_DEATH) : death]
        causes = [line for line in before if _DEAD_WORKER in line] or _error_lines(before)
        return causes[-1] if causes else "its engine died with no error, as when it is killed for memory"
    ends_with_summary = any(mark in line for line in lines[-40:] for mark in _SUMMARIES)
    if ends_with_summary and (errors := _error_lines(lines)):
        return errors[-1]
    return lines[-1] if lines else "it left no message"


def _error_lines(lines: list[str]) -> list[str]:
    return [line for line in lines if "Error: " in line and not any(mark in line for mark in (*_SUMMARIES, "WARNING"))]


def _run_attached(argv: list[str]) -> int:
    """Run a command and return its status. End it, with all that it started, when our standard input closes."""
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"cannot start {argv[0]}: {error.strerror}")
    while child.poll() is None:
        if select.select([sys.stdin], [], [], 0.2)[0]:
            kill_process_tree(psutil.Process(child.pid))
    return child.returncode


if __name__ == "__main__":
    sys.exit(_run_attached(sys.argv[1:]))
