"""The benchmarks take too long to run here, so this checks only that each still imports what it uses."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

COMMANDS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_a_benchmark_starts_and_shows_its_options(command):
    process = subprocess.run([sys.executable, command, "--help"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "--json" in process.stdout
