"""Most benchmarks take too long to run here, so this checks that each starts, and the yardstick's format."""

import json
import os
import runpy
import subprocess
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


def test_the_gpu_benchmark_meets_its_targets_on_a_tiny_model_with_none_of_our_dependencies():
    blocked = ("prefect", "sqlalchemy", "docker", "dask", "typer", "fastapi")
    folder = COMMANDS[0].parent
    start = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked})); sys.path.insert(0, {str(folder)!r})\n"
    start += f"runpy.run_path({str(folder / 'gpu.py')!r}, run_name='__main__')"
    variables = os.environ | {"FLYWHEEL_DTYPE": "float32", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", start, "--tiny", "--json"], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    figures = {target["name"]: target for target in json.loads(done.stdout)["targets"]}
    assert [name for name, target in figures.items() if not target["met"]] == []
    assert figures["% between the two gradients"]["value"] < 0.01
    assert figures["plain loop: bytes for each logit (no target)"]["value"] > 4
