"""The benchmarks take too long to run here, so this checks only that each starts, and the yardstick's format."""

import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.slow

COMMANDS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_a_benchmark_starts_and_shows_its_options(command, monkeypatch, capsys):
    monkeypatch.syspath_prepend(command.parent)
    monkeypatch.setattr(sys, "argv", [str(command), "--help"])
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(command), run_name="__main__")
    assert ending.value.code == 0 and "--json" in capsys.readouterr().out


OWN_EDITS = runpy.run_path(str(COMMANDS[0].parent / "support/own_edits.py"))
LINES = st.lists(st.sampled_from(["", "x = 1\n", "    return a_long_expression(of, the, project)\n", "é\r\n", "y"]))


@given(LINES.map("".join), LINES.map("".join))
def test_the_yardsticks_edits_give_the_new_text_and_quote_no_long_line_of_the_old(old, new):
    pieces = OWN_EDITS["edits_between"](old, new)
    assert OWN_EDITS["apply_edits"](old, pieces) == new
    assert "a_long_expression" not in old or "a_long_expression" not in str(pieces)
