"""A pytest plugin that runs the collected tests several times, each time in a new child process."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from typing import Any

import pytest


class Rounds:
    def __init__(self, request: dict[str, Any], outcomes: Callable[[], dict[str, Any]]) -> None:
        self._rounds, self._backwards, self._seconds = request["rounds"], request["backwards"], request["seconds"]
        self._outcomes = outcomes

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = session.items[:: -1 if self._backwards else 1]
        passed: list[list[str]] = []
        began = time.monotonic()
        for _ in range(self._rounds):
            if passed and self._seconds is not None and time.monotonic() - began > self._seconds:
                break
            passed.append(self._round(items))
            with open("/out/rounds.json", "w") as file:  # Each time, since a cap may end the run.
                json.dump({"passed": passed}, file)
        return True

    def _round(self, items: list[pytest.Item]) -> list[str]:
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                for item, following in zip(items, [*items[1:], None]):
                    item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                with open(writer, "w") as pipe:
                    json.dump([test for test, one in self._outcomes().items() if one["status"] == "passed"], pipe)
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            reply = pipe.read()
        os.waitpid(pid, 0)
        return list(json.loads(reply or "[]"))
