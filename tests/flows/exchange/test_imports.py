"""Bringing in our own exports, and what other tools made."""

import json

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.patches.unified_diff import make_patch
from tests.helpers import flywheel
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, tree, write
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY

pytestmark = pytest.mark.slow
STATEMENT = "twice <b>adds</b> two, and should double."
TEST_SIX = "\n\ndef test_six():\n    assert twice(6) == 12\n"


def diff(old, new):
    return make_patch(tree(old), tree(new)).decode()


def verdicts(ours, bench):
    return [ours.grade(bench.task.id, bench.patch(*edits))["verdict"] for edits in ([RIGHT], [TESTED_INPUTS_ONLY], [])]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return Flywheel(tmp_path_factory.mktemp("other"), sandbox="native")


def test_an_export_gives_the_same_verdicts_in_a_new_home(hardened, other, tmp_path):
    hardened.flywheel.export("datasets", tmp_path / "set", as_is=True)
    imported = other.import_(tmp_path / "set")
    assert len(imported["tasks"]) == 8 and imported["rejected"] == {}
    assert verdicts(other, hardened) == verdicts(hardened.flywheel, hardened) == ["pass", "fail", "fail"]
    assert other.verifiers_diff(hardened.task.id) == hardened.flywheel.verifiers_diff(hardened.task.id)
    assert other.sources_list()[0]["license"] == "proprietary" and other.import_(tmp_path / "set") == imported


def test_exported_rollouts_are_imported_for_their_tasks(hardened, other, tmp_path):
    hardened.flywheel.export("swebench", tmp_path / "tasks.jsonl", set="one")
    other.import_(tmp_path / "tasks.jsonl", set="rollouts")
    exported = hardened.flywheel.export("rollouts", tmp_path / "rollouts.parquet")
    assert len(other.import_(tmp_path / "rollouts.parquet")["rollouts"]) == exported["rollouts"] >= 2


@pytest.mark.parametrize(
    ("name", "out"),
    [("swebench", "a.json"), ("swebench", "a.parquet"), ("swesmith", "a.jsonl"), ("harbor", "a"), ("verifiers", "a")],
)
def test_every_export_of_tasks_can_be_imported(hardened, other, tmp_path, name, out):
    hardened.flywheel.export(name, tmp_path / out, set="one")
    assert other.import_(tmp_path / out, set=name)["tasks"] == [hardened.task.id]
    assert [task["verifier_version"] for task in other.tasks_list(set=name)] == [2]


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """A home with one task from SWE-bench's rows and one from SWE-smith's, in a file as Windows saves it."""
    root, tests = tmp_path_factory.mktemp("foreign"), {"test_twice.py": TEST_TWICE}
    base = commit(root / "twice", "Begin", TWICE | tests)
    fixed = commit(root / "twice", "Double", TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE})
    bench = {
        "instance_id": "Team__twice-7",
        "repo": "team/twice",
        "base_commit": base,
        "patch": diff(TWICE, TWICE_FIX).rstrip("\n"),
        "test_patch": diff(tests, {"test_twice.py": TEST_TWICE + TEST_FIVE + TEST_SIX}),
        "Problem_Statement": STATEMENT,
        "FAIL_TO_PASS": '["test_twice.py::test_five"]',
    }
    smith = {"instance_id": f"team__twice.{fixed[:8]}.lm_rewrite__x1", "repo": f"swesmith/team__twice.{fixed[:8]}"}
    smith["patch"] = diff(TWICE_FIX, {"twice.py": "def twice(x):\n    return x ** 2\n"})
    lost, stale = bench | {"instance_id": "lost", "base_commit": "f" * 40}, bench | {"base_commit": fixed}
    text = "\r\n\r\n".join(map(json.dumps, [bench, smith, lost, stale]))
    (root / "rows.jsonl").write_bytes(text.encode("utf-16"))
    options = "--source", root / "twice", "--home", root / "home", "--sandbox", "native"
    return Flywheel(root / "home", sandbox="native"), *flywheel("import", root / "rows.jsonl", *options)


def test_rows_become_tasks_with_their_own_statements_and_targets(foreign):
    ours, result, _ = foreign
    bench, smith = map(ours.tasks_show, result["tasks"])
    assert (bench["statement"], bench["kind"], bench["commit"]) == (STATEMENT, "commit", None)
    assert bench["fail_to_pass"] == ["test_twice.py::test_five"] and "test_six" not in json.dumps(bench["pass_to_pass"])
    assert (smith["change"], smith["fail_to_pass"]) == ("lm_rewrite", ["test_twice.py::test_five"])
    assert "+    return x * 2" in smith["gold_patch"] and "twice(5)" in smith["statement"]
    assert ours.grade("team__twice-7", gold=True)["instance_id"] == bench["id"]


def test_a_helper_that_the_test_patch_adds_to_the_source_is_not_asked_of_a_patch(foreign, tmp_path):
    before = {"test_twice.py": TEST_TWICE, "samples.py": "TWO = 2\n"}
    test = "from samples import FIVE\n" + TEST_TWICE + "\n\ndef test_five():\n    assert twice(FIVE) == 10\n"
    row = {
        "instance_id": "team__twice-8",
        "repo": "team/twice",
        "base_commit": commit(tmp_path / "twice", "Begin", TWICE | before),
        "patch": diff(TWICE, {"twice.py": "def twice(x):\n    return x + x\n"}),
        "test_patch": diff(before, {"test_twice.py": test, "samples.py": "TWO = 2\nFIVE = 5\n"}),
        "problem_statement": STATEMENT,
    }
    write(tmp_path, {"row.json": json.dumps(row)})
    ours = foreign[0]
    (task,) = ours.import_(tmp_path / "row.json", set="helper", sources=[str(tmp_path / "twice")])["tasks"]
    assert ours.grade(task, row["patch"])["verdict"] == "pass"


def test_a_row_that_cannot_be_admitted_is_counted_and_named_by_its_line(foreign):
    _, result, stderr = foreign
    assert result["rejected"] == {"the commit is not in the repository": 1, "a patch does not apply": 1}
    assert "rows.jsonl, line 5: the commit is not" in stderr and "line 7: a patch does not apply" in stderr


def test_a_name_that_only_starts_an_id_names_no_task(foreign, tmp_path):
    write(tmp_path, {"a.json": json.dumps({"instance_id": foreign[1]["tasks"][0][:3], "model_patch": ""})})
    assert foreign[0].import_(tmp_path / "a.json")["rejected"] == {"unknown task": 1}


def test_mini_swe_agents_own_files_become_rollouts(foreign, peers, tmp_path):
    write(tmp_path, {"fix.diff": diff(TWICE, TWICE_FIX)})
    code = """
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output
commands = ["git log --all -p | head -0", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat fix.diff"]
model = DeterministicModel(outputs=[make_output("Next.", [{"command": command}]) for command in commands])
agent = DefaultAgent(model, LocalEnvironment(), system_template="s", instance_template="{{task}}", cost_limit=0)
result = agent.run("Mend it")
agent.save(Path("run/Team__twice-7/Team__twice-7.traj.json"))
"""
    patch = peers("harbor", code, tmp_path)["submission"]
    predictions = {name: {"instance_id": name, "model_patch": patch} for name in ("Team__twice-7", "never-seen")}
    bare = {"schema_version": "ATIF-v1.8", "agent": {"name": "a"}, "steps": [], "extra": {"task": "Team__twice-7"}}
    write(tmp_path / "run", {"preds.json": json.dumps(predictions), "bare.json": json.dumps(bare), "other.json": "[1]"})
    result = foreign[0].import_(tmp_path / "run")
    assert result["rejected"] == {"the trajectory has no patch": 1, "unknown task": 1}
    (rollout,) = map(foreign[0].rollouts_show, result["rollouts"])
    assert (rollout["verdict"], rollout["author"]) == ("pass", "deterministic")
    assert [flag["command"] for flag in rollout["flags"]] == ["git log --all -p | head -0"]
    behaviour = foreign[0].eval(str(tmp_path / "run/Team__twice-7"), suite="behaviour")
    assert [behaviour[name]["value"] for name in ("steps", "cost", "cheated", "tested")] == [2, 2, 1, 0]
    assert [name for name, rate in behaviour["categories"].items() if rate["value"]] == ["final", "git"]


@pytest.mark.docker
def test_another_tools_harbor_task_becomes_ours(docker_sandbox, tmp_path):
    task = {
        "task.toml": 'schema_version = "1.4"\n',
        "instruction.md": "Mend /app/twice.py.\r\n".encode("utf-8-sig"),
        "environment/Dockerfile": f"FROM {docker_sandbox.image}\nWORKDIR /app\nCOPY twice.py .\n",
        "environment/twice.py": TWICE["twice.py"],
        "solution/solve.sh": b"sed -i 's/x + 2/x * 2/' /app/twice.py\r\n",
        "tests/test.sh": "pytest /tests/test_outputs.py && echo 1 > /logs/verifier/reward.txt\n",
    }
    write(tmp_path / "tasks/script-only", task)
    hidden = f"import os\n{TEST_TWICE}{TEST_FIVE}    assert os.path.exists('/app/twice.py')\n"
    write(tmp_path / "tasks/double", task | {"tests/test_outputs.py": hidden})
    result = (ours := Flywheel(tmp_path / "home", sandbox="native")).import_(tmp_path / "tasks")
    assert result["rejected"] == {"the Harbor task has no pytest files": 1}
    assert ours.tasks_show("double")["statement"] == "Mend /work/twice.py."
    assert [ours.grade("double", patch)["verdict"] for patch in (diff(TWICE, TWICE_FIX), b"")] == ["pass", "fail"]
