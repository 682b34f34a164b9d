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


@pytest.fixture
def task(home, in_mined_home):
    return case_for(home, "commit", "clamp").task.id


def all_commands():
    commands = {}
    for name, command in typer.main.get_command(app).commands.items():
        if hasattr(command, "commands"):
            commands |= {f"{name} {inner_name}": inner for inner_name, inner in command.commands.items()}
        else:
            commands[name] = command
    return commands


def method_of(command):
    return f"{command}_" if keyword.iskeyword(command) else re.sub("[ -]", "_", command)


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["tasks", "list"]])
def test_short_commands_import_nothing_heavy(in_mined_home, arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "swe_flywheel", *arguments], capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {
        "prefect",
        "torch",
        "great_expectations",
        "transformers",
        "datasets",
        "dask",
        "libcst",
        "matplotlib",
        "fastapi",
    }


def test_tasks_are_listed_and_shown(cli, task):
    listed = cli("tasks", "list", "--json").json
    assert all(row.keys() >= {"id", "kind", "commit", "split", "state", "verifier_version"} for row in listed)
    assert {(row["kind"], len(row["commit"] or "")) for row in listed} == {("commit", 40), ("mutation", 0)}
    shown = cli("tasks", "show", task[:7], "--json").json
    assert shown.keys() >= {"statement", "gold_patch", "fail_to_pass", "pass_to_pass", "overlays", *listed[0]}
    assert shown["gold_patch"] in cli("tasks", "show", task).out


def test_a_task_is_checked_out_only_into_an_empty_folder(cli, task, tmp_path):
    cli("tasks", "checkout", task, "work")
    assert (tmp_path / "work/src/shop/prices.py").is_file()
    assert "not an empty folder" in cli("tasks", "checkout", task, "work", status=2).err


def test_a_fail_is_work_done_and_starts_no_server(cli, task, tmp_path, home):
    write(tmp_path, {"empty": "", "malformed": "@@ nonsense"})
    assert cli("grade", task, "--gold", "--json").json == {
        "instance_id": task,
        "model_name_or_path": "gold",
        "rollout": None,
        "verdict": "pass",
        "reasons": [],
        "verifier_version": 1,
        "forgeable": False,
        "audit": "not yet",
    }
    assert cli("grade", task, "--patch", "empty", "--json").json["verdict"] == "fail"
    assert "malformed" in cli("grade", task, "--patch", "malformed", "--json").json["reasons"][0]
    assert not (home.path / "prefect").exists()


def test_predictions_are_graded_in_order_and_kept_once(cli, task, tmp_path):
    gold = Flywheel().tasks_show(task)["gold_patch"]
    rows = [
        {"instance_id": task, "model_name_or_path": "\x1b[2J[red]m", "model_patch": p} for p in (gold, "", gold, None)
    ]
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    results = cli("grade", "--predictions", "p.jsonl", "--no-cache", "--json").json
    assert [result["verdict"] for result in results] == ["pass", "fail", "pass", "fail"]
    assert len({result["rollout"] for result in results}) == 4
    assert "by \\x1b[2J[red]m" in cli("grade", "--predictions", "p.jsonl").out
    assert Flywheel().status()["rollouts"] == {"prediction": 4}


def test_measuring_prints_both_rates(cli, task, tmp_path):
    write(tmp_path, {"p.jsonl": json.dumps({"instance_id": task, "model_patch": "", "label": "correct"})})
    printed = cli("grade", "--predictions", "p.jsonl", "--measure", "--examine").out
    assert re.search(r"examined: correct patches that are not\W+100.0%", printed)
    assert "correct patch by unknown" in printed and re.search(r"correct patches that fail\W+100.0% of 1", printed)


def assert_refused(cli, arguments, cause):
    """Check that a command prints one line, exits with status 2, and changes nothing."""
    before = Flywheel().status()
    printed = cli(*arguments.split(), "--json", status=2)
    assert printed.err == f"error: {printed.json['error']}\n" and cause in printed.err
    assert Flywheel().status() == before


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
        ("grade --predictions unknown.jsonl", "line 1: unknown task 'x'"),
        ("grade nothing --gold --measure", "--measure needs --predictions"),
        ("tasks show nothing", "unknown task"),
        ("rollouts show nothing", "unknown rollout"),
        ("status --config nowhere", "cannot read the settings file"),
        ("status --sandbox chroot", "'auto', 'native' or 'docker'"),
        ("status --home unknown.jsonl", "cannot use"),
    ],
)
def test_wrong_input_gets_one_line_and_status_2(cli, tmp_path, arguments, cause):
    write(tmp_path, {"untested/a.py": "", "unknown.jsonl": '{"instance_id": "x", "model_patch": ""}'})
    assert_refused(cli, arguments, cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("grade TASK", "either a patch"),
        ("grade TASK --patch nowhere", "cannot read the patch nowhere"),
        ("audit --set other", "the sets are: default"),
        ("audit --set default@1", "no set is frozen as 'default@1'"),
        ("eval promoted", "no checkpoint has been promoted"),
        ("verifiers show TASK 7", "no verifier version 7"),
        ("verifiers rollback TASK", "none to go back to"),
        ("verifiers add-test TASK nowhere", "cannot read the test file"),
    ],
)
def test_wrong_input_about_a_task_or_set_gets_one_line_and_status_2(cli, task, arguments, cause):
    assert_refused(cli, arguments.replace("TASK", task), cause)


def test_a_real_process_reports_wrong_input_on_one_line(tmp_path):
    document, stderr = flywheel("mine", "nowhere", cwd=tmp_path, status=2)
    assert stderr == f"error: {document['error']}\n"


def test_common_options_go_before_or_after_the_command(cli, tmp_path):
    assert json.loads(cli("--json", "--home", "other", "status").out)["home"] == str(tmp_path / "other")
    assert json.loads(cli("tasks", "--json", "list", "--home", "other").out) == []


def test_help_imports_no_store_and_no_settings():
    code = "import sys; sys.modules |= dict.fromkeys(['sqlalchemy', 'pydantic']); import swe_flywheel.cli.main"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_method_that_is_no_trainers_tool_has_a_command():
    methods = {name for name, value in vars(Flywheel).items() if callable(value) and not name.startswith("_")}
    assert methods - set(map(method_of, all_commands())) == {
        "agrade",
        "grade_predictions",
        "measure_predictions",
        "reward_dataset",
        "reward_function",
        "workspace",
    }


def test_every_command_is_documented_and_has_a_method():
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    for name, command in all_commands().items():
        assert f"`{name}" in page and hasattr(Flywheel, method_of(name))
        assert [flag for option in command.params for flag in option.opts if flag[0] == "-" and flag not in page] == []
