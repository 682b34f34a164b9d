"""The benchmarks take too long to run here, so this checks only that each still imports what it uses."""

import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

COMMANDS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_a_benchmark_starts_and_shows_its_options(command, monkeypatch, capsys):
    monkeypatch.syspath_prepend(command.parent)
    monkeypatch.setattr(sys, "argv", [str(command), "--help"])
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(command), run_name="__main__")
    assert ending.value.code == 0 and "--json" in capsys.readouterr().out
