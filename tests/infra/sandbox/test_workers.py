"""The cache of warm workers, with workers that run nothing."""

import pytest
from cachetools import LRUCache

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox import workers
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command, Result, WarmParent


class FakeWorker:
    def __init__(self, command):
        self.key = command.parent.key
        self.closed = False

    def run(self, command):
        return Result(0, None, b"", {}, 0, 0)

    def close(self):
        self.closed = True


@pytest.fixture(autouse=True)
def room_for_two(monkeypatch):
    monkeypatch.setattr(workers, "_slots", LRUCache(2))


def run(key, start):
    return workers.run_warm("runtime", Command([], TRIAL_LIMITS, parent=WarmParent([], {}, key)), start)


def test_the_least_recently_used_worker_is_closed_to_make_room():
    started = []

    def start(command):
        started.append(FakeWorker(command))
        return started[-1]

    assert all(run(key, start).warm for key in "abac")
    assert [(worker.key, worker.closed) for worker in started] == [("a", False), ("b", True), ("c", False)]


def test_a_parent_that_fails_twice_is_not_tried_again():
    tries = []

    def start(command):
        tries.append(command)
        raise SandboxError("no")

    assert [run("a", start) for _ in range(4)] == [None] * 4
    assert len(tries) == 2
