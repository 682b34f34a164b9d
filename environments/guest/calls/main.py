"""The program `calls`: it runs calls in child processes, and writes what each gave. It is never told what to expect."""

from __future__ import annotations

import gc
import json
import marshal
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from typing import TYPE_CHECKING

from .evaluate import CompiledCall, observe, prepare_for_calls
from .frozen_clock import ChanceDetector
from .hang_detection import read_unless_stuck

if TYPE_CHECKING:
    from ..runtime.messages import CallsReply, CallsRequest, ObservationReply, ParentRequest

BYTECODE = "/flywheel/calls.bytecode"
"""Where the host may put the compiled calls."""


def main_when_warm(parent: ParentRequest, wait: Callable[[], CallsRequest]) -> None:
    """Get ready as a warm parent, and run each command's calls."""
    chance = ChanceDetector(watch=parent["watch"])
    prepare_for_calls([])  # Before the dependencies load, since one may keep its own name for the clock.
    main(wait(), chance)


def main(request: CallsRequest, chance: ChanceDetector | None = None) -> None:
    """Run the calls and write `observations.json`.

    Each child runs the calls up to the next of the request's `ends`, since sharing a process is many times quicker.
    If a call ends its child, a new child goes on with the next call.
    """
    chance = chance or ChanceDetector(watch=request["watch"])
    prepare_for_calls(request["calls"])
    codes = _precompiled()
    gc.freeze()  # Or each child would copy the whole heap when it collects.
    # Cut only after all the imports, so that these calls give what they would among the rest.
    calls = request["calls"][: request["first"]]
    observations: list[ObservationReply] = []
    hangs = 0
    while len(observations) < len(calls) and hangs < request["hangs"]:
        start = len(observations)
        end = next(end for end in request["ends"] if end > start)
        observations += _run_in_child(calls[start:end], codes, request, chance)
        hangs += sum(observation.get("kind") == "hangs" for observation in observations[start:])
    reply: CallsReply = {"observations": dict(enumerate(observations))}
    with open("/out/observations.json", "w") as file:
        file.write(json.dumps(reply))
    os._exit(0)


def _precompiled() -> dict[str, CompiledCall]:
    """Load the host's bytecode for the calls, if there is any and the host has our version of Python."""
    with suppress(FileNotFoundError), open(BYTECODE, "rb") as file:
        if file.read(4) == MAGIC_NUMBER:
            return dict(marshal.loads(file.read()))
    return {}


def _run_in_child(
    calls: list[str], codes: dict[str, CompiledCall], request: CallsRequest, chance: ChanceDetector
) -> Iterator[ObservationReply]:
    """Run calls in one forked child, and yield their observations, up to and including one that ends the child."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            with open(writer, "w") as pipe:
                for call in calls:
                    signal.setitimer(signal.ITIMER_PROF, request["seconds"])
                    signal.alarm(request["alarm"])
                    chance.drawn = False
                    observation = observe(call, codes.get(call))
                    if chance.drawn:
                        observation["varies"] = True
                    print(json.dumps(observation), file=pipe, flush=True)
        finally:
            os._exit(0)
    os.close(writer)
    written, stuck = read_unless_stuck(reader, request["asleep"])
    os.close(reader)
    if stuck:
        os.kill(pid, signal.SIGKILL)
    whole_lines = written.decode(errors="replace").split("\n")[:-1]
    status = os.waitpid(pid, 0)[1]
    yield from map(_parse_observation, whole_lines[: len(calls)])
    if len(whole_lines) < len(calls):
        timed_out = os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGPROF, signal.SIGALRM)
        yield {"kind": "hangs" if timed_out or stuck else "crashes"}


def _parse_observation(line: str) -> ObservationReply:
    """Parse one line from a child. The project's code may have written it, so a malformed one counts as a crash."""
    observation: ObservationReply = {}
    try:
        observation.update(json.loads(line))
    except (ValueError, TypeError):
        return {"kind": "crashes"}
    return observation
