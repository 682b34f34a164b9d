"""A pytest plugin that runs the collected tests several times, each time in a new child process."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..runtime.messages import OutcomeReply, RoundsReply, SuiteOptions


class RoundRepeater:
    """Replaces pytest's loop over the tests. `outcomes` returns the results that the calling process has seen."""

    def __init__(self, options: SuiteOptions, outcomes: Callable[[], dict[str, OutcomeReply]]) -> None:
        self._rounds = options["rounds"]
        self._backwards = options["backwards"]
        self._seconds = options["seconds"]
        self._outcomes = outcomes

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Run the rounds, at least one, and write `rounds.json` after each, since a limit may end the run."""
        items = session.items[::-1] if self._backwards else list(session.items)
        reply: RoundsReply = {"passed": []}
        began = time.monotonic()
        for _ in range(self._rounds):
            reply["passed"].append(self._run_round(items))
            with open("/out/rounds.json", "w") as file:
                json.dump(reply, file)
            if self._seconds is not None and time.monotonic() - began > self._seconds:
                break
        return True

    def _run_round(self, items: list[pytest.Item]) -> list[str]:
        """Run the tests in a forked child, and return those that passed. If the child dies, none did."""
        reader, writer = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                for item, following in zip(items, [*items[1:], None]):
                    item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                passed = [test for test, outcome in self._outcomes().items() if outcome["status"] == "passed"]
                with open(writer, "w") as pipe:
                    json.dump(passed, pipe)
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            text = pipe.read()
        os.waitpid(pid, 0)
        return list(json.loads(text or "[]"))
