"""Ending a process with all that it started.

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

_LAST_BYTES, _DYING_LINES = 1 << 20, 200
_DEAD_ENGINE, _DEAD_WORKER = "EngineDeadError", "died unexpectedly"
_SUMMARIES, _PYDANTICS_LINK = ("ChildFailedError", "See root cause above"), "For further information visit"


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def end_tree(root: psutil.Process) -> None:
    with suppress(psutil.Error):
        processes = [*root.children(recursive=True), root]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    end(process)
            deadline = time.monotonic() + 10
            while any(map(is_alive, processes)) and time.monotonic() < deadline:
                time.sleep(0.05)


def last_words(log: Path) -> str:
    """Less the summary that `torchrun` or vLLM writes after the error that says why."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LAST_BYTES))
        written = file.read().decode(errors="replace").strip().splitlines()
    lines = [line for line in written if _PYDANTICS_LINK not in line]
    return f"{one_line(_cause(lines), 300)} (see {log})"


def _cause(lines: list[str]) -> str:
    # A server whose engine has died writes pages more as it shuts down.
    if (death := next((at for at, line in enumerate(lines) if _DEAD_ENGINE in line), None)) is not None:
        before = lines[max(0, death - _DYING_LINES) : death]
        killed = [line for line in before if _DEAD_WORKER in line]
        return (killed or _errors(before) or ["its engine died with no error, as when it is killed for memory"])[-1]
    summarised = any(mark in line for line in lines[-40:] for mark in _SUMMARIES)
    return ((summarised and _errors(lines)) or lines or ["it left no message"])[-1]


def _errors(lines: list[str]) -> list[str]:
    return [line for line in lines if "Error: " in line and not any(mark in line for mark in (*_SUMMARIES, "WARNING"))]


def _run_attached(argv: list[str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"cannot start {argv[0]}: {error.strerror}")
    while child.poll() is None:
        if select.select([sys.stdin], [], [], 0.2)[0]:
            end_tree(psutil.Process(child.pid))
    return child.returncode


if __name__ == "__main__":
    sys.exit(_run_attached(sys.argv[1:]))
