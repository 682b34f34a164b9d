"""Runs calls in child processes, and writes what each gave. It is never told what to expect."""

from __future__ import annotations

import gc
import json
import marshal
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from typing import Any

from .evaluate import Compiled, get_ready, observe
from .frozen_clock import Chance
from .hang_detection import read_unless_stuck

BYTECODE = "/flywheel/calls.bytecode"


def main_when_warm(request: dict[str, Any], wait: Callable[[], dict[str, Any]]) -> None:
    chance = Chance(watch=request["watch"])
    get_ready([])  # Before the dependencies load, since one may keep its own name for the clock.
    main(wait(), chance)


def main(request: dict[str, Any], chance: Chance | None = None) -> None:
    """A process runs the calls up to the next of the `ends`. Sharing one is many times quicker."""
    calls = request["calls"]
    chance = chance or Chance(watch=request["watch"])
    get_ready(calls)
    codes = _precompiled()
    gc.freeze()  # Or each child would copy the whole heap when it collects.
    observations: list[dict[str, Any]] = []
    calls = calls[: request["first"]]  # After all the imports, so that these give what they would among the rest.
    while len(observations) < len(calls) and sum(one.get("kind") == "hangs" for one in observations) < request["hangs"]:
        done = len(observations)
        turn = calls[done : next(end for end in request["ends"] if end > done)]
        observations += _in_child(turn, codes, request, chance)
    with open("/out/observations.json", "w") as file:
        file.write(json.dumps({"observations": dict(enumerate(observations))}))
    os._exit(0)


def _precompiled() -> dict[str, Compiled]:
    """The host's bytecode for the calls, if it has our version of Python."""
    with suppress(FileNotFoundError), open(BYTECODE, "rb") as file:
        return dict(marshal.loads(file.read())) if file.read(4) == MAGIC_NUMBER else {}
    return {}


def _in_child(
    calls: list[str], codes: dict[str, Compiled], request: dict[str, Any], chance: Chance
) -> Iterator[dict[str, Any]]:
    """Up to and including the call that ends the child."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with open(writer, "w") as pipe:
                for call in calls:
                    signal.setitimer(signal.ITIMER_PROF, request["seconds"])
                    signal.alarm(request["alarm"])
                    chance.drawn = False
                    seen = observe(call, codes.get(call))
                    print(json.dumps({**seen, "varies": True} if chance.drawn else seen), file=pipe, flush=True)
        finally:
            os._exit(0)
    os.close(writer)
    written, stuck = read_unless_stuck(reader, request["asleep"])
    os.close(reader)
    if stuck:
        os.kill(pid, signal.SIGKILL)
    replies = written.decode(errors="replace").split("\n")[:-1][: len(calls)]
    status = os.waitpid(pid, 0)[1]
    yield from map(_read, replies)
    if len(replies) < len(calls):
        timed_out = os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGPROF, signal.SIGALRM)
        yield {"kind": "hangs" if timed_out or stuck else "crashes"}


def _read(reply: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(reply))
    return {"kind": "crashes"}
