"""The examples in the last release's manual still work, straight after `mine`."""

import ast
import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from swe_flywheel import Flywheel
from swe_flywheel.cli.main import app
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.settings.loading import load_settings
from tests.helpers import mine_into, needs, open_home
from tests.test_docs import blocks, commands
from tests.upgrade.conftest import SETTINGS, attempt, attempts

pytestmark = pytest.mark.slow
ONLY_PARSED = {"run", "serve", "grader", "images", "doctor"}
"""They take minutes or depend on the machine, and have tests of their own."""


class Reader:
    """Follows the manual in the current folder, with our task and repository in place of its own."""

    def __init__(self, release, repository, task):
        self.release, self.task = release, task
        self.words = dict.fromkeys(("3fa8", "9f51", "TASK"), task)
        self.words |= dict.fromkeys(("path/to/repository", "pypi:funcy==2.0", "clones/marshmallow"), str(repository))
        self.words["mine inflection"] = f"mine {repository}"
        self.words["sets freeze"] = "sets freeze --as-is"  # The changelog's step for keeping version 1.

    def examples(self, page, kinds):
        ours = partial(re.sub, "|".join(map(re.escape, self.words)), lambda found: self.words[found[0]])
        return list(map(ours, blocks(self.release / page, kinds)))

    def run_commands(self, example):
        """Run its `flywheel` and `git` lines. Returns the last JSON document of each command, by name."""
        results = {}
        for program, rest in re.findall(r"(?m)^(?:\$ )?(flywheel|git) (.*)", example):
            words = shlex.split(rest, comments=True)
            if program == "git":
                subprocess.run(f"git {rest}", shell=True, check=True)
            elif words[0] not in ONLY_PARSED:
                done = CliRunner().invoke(app, [*words, "--json"])
                assert done.exit_code == 0, (rest, done.output)
                results[words[0]] = json.loads(done.stdout)
        return results

    def run_python(self, example, names):
        code = compile(example, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if coroutine := eval(code, names):
            asyncio.run(coroutine)


@pytest.fixture(scope="module")
def mined(project, tmp_path_factory):
    home = open_home(tmp_path_factory.mktemp("mined") / "home")
    (task,) = mine_into(home, project / "inflection", kinds=["commit"]).tasks
    home.store.engine.dispose()
    return home.path, task


@pytest.fixture
def reader(release, project, mined, tmp_path, monkeypatch):
    shutil.copytree(mined[0], tmp_path / ".flywheel", symlinks=True)
    (tmp_path / "flywheel.toml").write_text(SETTINGS)
    (tmp_path / "fix.diff").write_text(attempt("letters"))
    monkeypatch.chdir(tmp_path)
    return Reader(release, project / "inflection", mined[1])


def test_every_command_parses_and_all_settings_load(release, tmp_path):
    pages = [release / "README.md", *release.glob("docs/*.md")]
    settings = [block for page in pages for block in blocks(page, "toml")]
    for text in (*settings, *(path.read_text() for path in release.glob("examples/*.toml"))):
        (tmp_path / "a.toml").write_text(text)
        assert load_settings(tmp_path / "a.toml").model_fields_set
    for words in (words for page in pages for words in commands(page)):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("flywheel", words)


def test_the_readme_and_the_reference(reader, on_server, capsys):
    reader.run_python(reader.examples("docs/commands.md", "python")[0], {})
    assert capsys.readouterr().out == "pass\n"
    checkout, rest = reader.examples("docs/commands.md", "sh")[0].split("# edit files in work/")
    reader.run_commands(checkout)
    subprocess.run(["git", "-C", "work", "apply", "../fix.diff"], check=True)
    assert reader.run_commands(rest)["grade"]["verdict"] == "pass"
    ran = reader.run_commands(reader.examples("README.md", "sh")[1])
    assert (ran["mine"]["tasks"], ran["grade"]["verdict"], ran["export"]["tasks"]) == ([reader.task], "pass", 1)


def test_re_hardening_by_hand(reader, on_server):
    Path("attempts.jsonl").write_text(attempts(reader.task))
    Path("test_greek.py").write_text(reader.examples("docs/re-hardening.md", "python")[0])
    graded, _, _, hardened, added, restored = map(
        reader.run_commands, reader.examples("docs/re-hardening.md", "console")
    )
    assert {row["verdict"] for row in graded["grade"]} == {"pass"}
    verdicts = {row["author"]: row["verdict"] for row in hardened["rollouts"]}
    assert verdicts == {"lookup": "fail", "latin": "fail", "letters": "pass"}
    assert len(added["verifiers"]["tests_added"]) == 1 and restored["verifiers"]["restored"] == 2


@needs("curl")
def test_the_reward_service(reader, small_model, monkeypatch, capsys):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    import trl

    sizes = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 2}
    short = trl.GRPOConfig("trl", use_cpu=True, bf16=False, report_to="none", save_strategy="no", **sizes)
    monkeypatch.setattr(trl, "GRPOTrainer", partial(trl.GRPOTrainer, args=short))
    reader.words["HuggingFaceTB/SmolLM2-135M-Instruct"] = small_model
    batches, training, workspace = reader.examples("docs/reward-service.md", "python")
    names = {"patch": attempt("letters"), "reply": "I give up."}
    reader.run_python(batches, names)
    assert [row["reward"] for row in names["results"]] == [1.0, 0.0]
    reader.run_python(training, names)
    assert [row["author"] for row in Flywheel().rollouts_list()].count("run-1@0") == 2
    reader.run_python(workspace, names)
    assert re.search(r"2 passed.*\n0\.0\n$", capsys.readouterr().out, re.S)
    with Flywheel().grader(port=0) as service:
        reader.words["localhost:8765"] = service.url.replace("http://127.0.0.1", "localhost")
        curl = reader.examples("docs/reward-service.md", "sh")[0].splitlines()[1]
        answer = subprocess.run(curl, shell=True, capture_output=True, env={"PATH": os.environ["PATH"]}).stdout
    assert json.loads(answer)["reward"] == 0.0


def test_exchange_and_housekeeping(reader, released, project):
    for name, theirs in {"swebench.jsonl": "swe-bench.jsonl", "swebench.jsonl.pack": "swe-bench.jsonl.pack"}.items():
        shutil.copy(project / "exports" / name, theirs)
    shutil.copytree(project / "exports/atif", "trajectories")
    ran = reader.run_commands(reader.examples("docs/exchange.md", "sh")[0].replace("flywheel harden", ""))
    assert ran["export"]["tasks"] == 1 and len(ran["import"]["rollouts"]) == 3
    assert reader.run_commands(reader.examples("docs/operating.md", "sh")[0])["report"]["tasks"] == 2
