"""How a deployment's run reports the outcome of its command."""

import os

import pytest
from filelock import FileLock

from swe_flywheel.flows.served_home import ServedHome
from tests.repositories import write

pytestmark = pytest.mark.slow


@pytest.fixture
def served(on_server, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "FLYWHEEL_SERVED", "")  # So that it is removed afterwards.
    served = ServedHome(str(tmp_path / "home"), None, "native", [str(write(tmp_path / "source", {"a.py": ""}))])
    served.export()
    return served


def test_a_run_that_would_overlap_another_is_skipped(served):
    from swe_flywheel.flows import deployments

    with FileLock(served.open().folder("running") / "loop-default.lock"):
        state = deployments.loop.fn()
    assert (state.name, state.is_completed()) == ("Skipped", True) and "already running" in state.message


def test_wrong_input_fails_the_run_with_its_cause(served):
    from swe_flywheel.flows import deployments

    state = deployments.loop.fn(iterations=0)
    assert state.is_failed() and state.message == "iterations must be 1 or more, not 0"
