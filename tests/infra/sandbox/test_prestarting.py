"""Which containers are started ahead for sessions, with a stand-in for the engine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.docker import prestarting
from swe_flywheel.infra.sandbox.docker.prestarting import session_container


class Engine:
    def __init__(self):
        self.is_up, self.started = True, []

    def __call__(self):
        if not self.is_up:
            raise SandboxError("no engine")
        self.started.append(container := Mock())
        return container

    def settled(self):
        """How many have been started, once no more are on their way."""
        for spare in getattr(prestarting._session_spares.get(self), "waiting", ()):
            spare.exception()
        return len(self.started)


def test_only_a_kind_that_is_asked_for_again_has_spares_and_single_ones_do_not_displace_it():
    engine = Engine()
    session_container(engine, engine)
    assert engine.settled() == 1
    session_container(engine, engine)
    assert engine.settled() == 4
    for _ in range(10):
        session_container(object(), Engine())
    ahead = engine.started[:]
    assert session_container(engine, engine) in ahead


def test_a_burst_leaves_two_spares():
    engine, together = Engine(), threading.Barrier(16)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: (together.wait(), session_container(engine, engine)), range(16)))
    assert engine.settled() == 16 + 2


def test_spares_that_failed_while_the_engine_was_down_cost_nothing_later():
    engine = Engine()
    session_container(engine, engine)
    engine.is_up = False
    with pytest.raises(SandboxError):
        session_container(engine, engine)
    engine.settled()
    engine.is_up = True
    assert session_container(engine, engine) in engine.started
