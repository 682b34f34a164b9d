"""Running tests that are already loaded several times, each time in a new child process."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from .monitor import write_output

if TYPE_CHECKING:
    from ..runtime.messages import RoundsReply, RunRequest

Test = TypeVar("Test")


def run_rounds(
    request: RunRequest, tests: list[Test], id_of: Callable[[Test], str], run: Callable[[list[Test]], Iterable[str]]
) -> None:
    """Run the request's rounds, at least one, and write `rounds.json` after each, since a limit may end the run.

    `run` runs some of the tests, and returns the ids of those that passed.
    """
    reply: RoundsReply = {"passed": []}
    seconds = request.get("seconds")
    began = time.monotonic()
    for chosen in _tests_of_each_round(request, tests, id_of):
        reply["passed"].append(_run_in_child(chosen, run) if chosen else [])
        write_output("rounds.json", reply)
        if seconds is not None and time.monotonic() - began > seconds:
            break


def _tests_of_each_round(request: RunRequest, tests: list[Test], id_of: Callable[[Test], str]) -> Iterator[list[Test]]:
    if request.get("alone"):
        by_id: dict[str, list[Test]] = {}
        for test in tests:
            by_id.setdefault(id_of(test), []).append(test)
        yield from (by_id.get(name, []) for name in request["only"] or ())
    else:
        yield from [tests[::-1] if request.get("backwards") else tests] * request["rounds"]


def _run_in_child(tests: list[Test], run: Callable[[list[Test]], Iterable[str]]) -> list[str]:
    """Run the tests in a forked child, and return those that passed. If the child dies, none did."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            passed = list(run(tests))
            with open(writer, "w") as pipe:
                json.dump(passed, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    os.waitpid(pid, 0)
    return list(json.loads(text or "[]"))
