"""A Prefect server that goes away during a flow."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_killed_server_comes_back_and_a_stopped_one_ends_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_CLIENT_MAX_RETRIES", "0")
    command = [sys.executable, "-m", "tests.flows.runtime.lost_server", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.stdout == "It is back.\n" and "has gone; run the same command again" in done.stderr


@pytest.mark.slow
def test_events_reach_a_second_homes_server_after_the_first_is_stopped(tmp_path):
    command = [sys.executable, "-m", "tests.flows.runtime.two_homes", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Error logging to API" not in done.stderr, done.stderr
