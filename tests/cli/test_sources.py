"""Mending a source that does not build, as a person would."""

import pytest

from tests.helpers import flywheel
from tests.repositories import one_fix, write

SETUP = "import os, setuptools\nos.environ['VAULT_PATH']\nsetuptools.setup(name='twice', py_modules=['twice'])\n"


@pytest.mark.slow
def test_a_failed_build_is_found_looked_into_and_mended(cli, tmp_path, on_server):
    one_fix(tmp_path / "twice", {"setup.py": SETUP})
    settings = 'mining.kinds = ["commit"]\n[[sources]]\nlocation = "twice"\n'
    write(tmp_path, {"flywheel.toml": settings})
    assert [source["state"] for source in cli("sources", "list", "--json").json] == ["new"]
    assert "KeyError: 'VAULT_PATH'; see `flywheel sources log twice`" in flywheel("mine", status=1)[0]["error"]
    (listed,) = cli("sources", "list", "--json").json
    assert (listed["state"], listed["rejected"]) == ("failed", {"the build failed": 1})
    assert "KeyError: 'VAULT_PATH'" in cli("sources", "log", "twice", "--json").json["log"]
    assert 'what to try for "the build failed": read' in cli("sources", "log", "twice").out
    shell, _ = flywheel("sources", "shell", "twice", input="grep -c VAULT_PATH setup.py; exit 3\n", status=1)
    assert shell["status"] == 3 and "$ 1\n" in shell["output"]

    write(tmp_path, {"flywheel.toml": settings + 'recipe.variables.VAULT_PATH = "/tmp"\n'})
    assert flywheel("sources", "shell", "twice", "-c", "pytest -q")[0]["output"].count("2 passed") == 1
    mined, _ = flywheel("mine")
    assert len(mined["tasks"]) == 1 and mined["dataset"]
    assert cli("status", "--json").json["funnel"]["commit"] == {"candidates": 1, "admitted": 1, "rejected": {}}

    write(tmp_path, {"flywheel.toml": 'quality.deny = ["team/Twice"]\n' + (tmp_path / "flywheel.toml").read_text()})
    retried, stderr = flywheel("sources", "retry", "twice")
    assert retried["tasks"] == retried["benchmark_tasks"] == mined["tasks"] and not retried["dataset"]
    assert stderr.startswith("twice is a benchmark's repository")
