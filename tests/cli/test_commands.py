"""The command line's contract."""

import json
import keyword
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from swe_flywheel import Flywheel
from swe_flywheel.cli.main import app
from tests.helpers import case_for, flywheel
from tests.repositories import write


@pytest.fixture(autouse=True)
def _in_the_home(home, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLYWHEEL_HOME", str(home.path))
    monkeypatch.setenv("FLYWHEEL_SANDBOX", "native")


@pytest.fixture
def task(home):
    return case_for(home, "commit", "clamp").task.id


def plain(*arguments):
    return subprocess.run([sys.executable, "-m", "swe_flywheel", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["tasks", "list"]])
def test_short_commands_import_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "swe_flywheel", *arguments], capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"prefect", "torch", "great_expectations", "transformers", "datasets", "dask", "libcst"}


def test_tasks_are_listed_shown_and_checked_out(task, tmp_path):
    listed, _ = flywheel("tasks", "list")
    assert all(row.keys() >= {"id", "kind", "commit", "split", "state", "verifier_version"} for row in listed)
    assert {(row["kind"], len(row["commit"] or "")) for row in listed} == {("commit", 40), ("mutation", 0)}
    shown, _ = flywheel("tasks", "show", task[:7])
    assert shown.keys() >= {"statement", "gold_patch", "fail_to_pass", "pass_to_pass", "overlays", *listed[0]}
    assert shown["gold_patch"] in plain("tasks", "show", task).stdout
    flywheel("tasks", "checkout", task, "work")
    assert (tmp_path / "work/src/shop/prices.py").is_file()
    assert "not an empty folder" in flywheel("tasks", "checkout", task, "work", status=2)[1]


def test_a_fail_is_work_done_and_starts_no_server(task, tmp_path, home):
    write(tmp_path, {"empty": "", "malformed": "@@ nonsense"})
    assert flywheel("grade", task, "--gold")[0] == {
        "instance_id": task,
        "model_name_or_path": "gold",
        "rollout": None,
        "verdict": "pass",
        "reasons": [],
        "verifier_version": 1,
        "forgeable": False,
        "audit": "not yet",
    }
    assert flywheel("grade", task, "--patch", "empty")[0]["verdict"] == "fail"
    assert "malformed" in flywheel("grade", task, "--patch", "malformed")[0]["reasons"][0]
    assert not (home.path / "prefect").exists()


def test_predictions_are_graded_in_order_and_kept_once(task, tmp_path):
    gold = Flywheel().tasks_show(task)["gold_patch"]
    rows = [
        {"instance_id": task, "model_name_or_path": "\x1b[2J[red]m", "model_patch": p} for p in (gold, "", gold, None)
    ]
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    results, _ = flywheel("grade", "--predictions", "p.jsonl", "--no-cache")
    assert [one["verdict"] for one in results] == ["pass", "fail", "pass", "fail"]
    assert len({one["rollout"] for one in results}) == 4
    assert "by \\x1b[2J[red]m" in plain("grade", "--predictions", "p.jsonl").stdout
    assert Flywheel().status()["rollouts"] == {"prediction": 4}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mine nowhere", "'nowhere' does not exist"),
        ("run untested", "has no tests"),
        ("mine", "no source was given"),
        ("mine untested --kind typo", "unknown kind 'typo'"),
        ("mine untested --limit 0", "limit must be 1 or more"),
        ("mine untested --set ../up", "cannot name a set"),
        ("mine untested --overlays 4", "from 0 to 3 overlays"),
        ("sources log nothing", "unknown source 'nothing'"),
        ("mine --limit many", "--limit"),
        ("grade nothing --gold", "unknown task 'nothing'"),
        ("grade TASK", "either a patch"),
        ("grade TASK --patch nowhere", "cannot read the patch nowhere"),
        ("grade --predictions unknown.jsonl", "line 1: unknown task 'x'"),
        ("tasks show nothing", "unknown task"),
        ("audit --set other", "the sets are: default"),
        ("audit --set default@1", "no set is frozen as 'default@1'"),
        ("verifiers show TASK 7", "no verifier version 7"),
        ("verifiers rollback TASK", "none to go back to"),
        ("verifiers add-test TASK nowhere", "cannot read the test file"),
        ("rollouts show nothing", "unknown rollout"),
        ("eval promoted", "no checkpoint has been promoted"),
        ("status --config nowhere", "cannot read the settings file"),
        ("status --sandbox chroot", "'auto', 'native' or 'docker'"),
        ("status --home unknown.jsonl", "cannot use"),
    ],
)
def test_wrong_input_gets_one_line_and_status_2(task, tmp_path, arguments, cause):
    write(tmp_path, {"untested/a.py": "", "unknown.jsonl": '{"instance_id": "x", "model_patch": ""}'})
    before = Flywheel().status()
    document, said = flywheel(*arguments.replace("TASK", task).split(), status=2)
    assert said == f"error: {document['error']}\n" and cause in said
    assert Flywheel().status() == before


def test_common_options_go_before_or_after_the_command(tmp_path):
    assert json.loads(plain("--json", "--home", "other", "status").stdout)["home"] == str(tmp_path / "other")
    assert json.loads(plain("tasks", "--json", "list", "--home", "other").stdout) == []


def test_every_command_is_documented_and_has_a_method():
    page, top = (Path(__file__).parents[2] / "docs/commands.md").read_text(), typer.main.get_command(app).commands
    groups = {group: top.pop(group).commands for group in list(top) if hasattr(top[group], "commands")}
    commands = {f"{group} {name}": one for group, inner in groups.items() for name, one in inner.items()} | top
    for name, command in commands.items():
        assert f"`{name}" in page and hasattr(Flywheel, re.sub("[ -]", "_", name) + "_" * keyword.iskeyword(name))
        assert [flag for option in command.params for flag in option.opts if flag[0] == "-" and flag not in page] == []
