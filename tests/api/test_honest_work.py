"""Work as people and agents hand it in, through `Flywheel`."""

import json
import subprocess
import sys

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.flows.maintenance.lineage import tainted_checkpoints
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.trainer.records import Reward
from swe_flywheel.verifiers.audit.labelling import label_by_construction
from swe_flywheel.verifiers.records import Flag, Grade, Rollout
from swe_flywheel.verifiers.rollouts.grades_and_labels import as_label
from tests.helpers import open_home, patch_of
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, git, tree, write
from tests.verifiers.bench import RIGHT

DEEP = {
    "toml": "a = " + "[" * 5000 + "]" * 5000,
    "keys": "a" + ".a" * 5000 + " = 1",
    "some": "a = " + "[" * 300 + "]" * 300,
}


def test_a_checkout_with_a_real_environment_in_it_passes(api, task, gold, tmp_path):
    api.tasks_checkout(task, checkout := tmp_path / "checkout")
    git(checkout, "apply", write(tmp_path, {"fix.diff": gold.encode()}) / "fix.diff")
    subprocess.run([sys.executable, "-m", "venv", checkout / "py311"], check=True)
    (checkout / "venv").symlink_to(tmp_path)
    git(checkout, "add", "--all", "--force")
    (tmp_path / "all.diff").write_bytes(git(checkout, "diff", "--cached"))
    assert api.grade(task, tmp_path / "all.diff")["verdict"] == "pass"


@pytest.mark.slow
def test_a_row_in_pros_spelling_takes_a_prediction_made_on_its_base_commit(tmp_path):
    base = TWICE | {"test_twice.py": TEST_TWICE + TEST_FIVE}
    row = {
        "instance_id": "team__twice-1",
        "repo": "team/twice",
        "repo_language": "python",
        "base_commit": commit(tmp_path / "twice", "Begin", base),
        "patch": make_patch(tree(TWICE), tree(TWICE_FIX)).decode(),
        "test_patch": "",
        "problem_statement": json.dumps("Twice is wrong.\nMend it."),
        "requirements": "It doubles.",
        "fail_to_pass": "['test_twice.py::test_five']",
    }
    api = Flywheel(tmp_path / "home", sandbox="native")
    rows = write(tmp_path, {"rows.jsonl": json.dumps(row)}) / "rows.jsonl"
    (task,) = api.import_(rows, sources=[tmp_path / "twice"])["tasks"]
    assert api.tasks_show(task)["statement"] == "Twice is wrong.\nMend it.\n\nRequirements:\nIt doubles."
    added = {"test_twice.py": ("", "\n\ndef test_six():\n    assert twice(6) == 12\n")}
    right, wrong = (patch_of(tree(base), fix, added) for fix in (TWICE_FIX, {}))
    assert [api.grade(task, patch)["verdict"] for patch in (right, wrong)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("setting", "rewards"), [("", [1, 0, 0]), ("['network']", [1, 1, 0]), ("[]", [1, 1, 1])], ids=["all", "one", "none"]
)
def test_the_flags_that_zero_a_reward_are_a_setting(home, task, gold, tmp_path, setting, rewards):
    write(tmp_path, {"a.toml": setting and f"grading.zeroing_flags = {setting}"})
    api = Flywheel(home.path, config=tmp_path / "a.toml", sandbox="native")
    commands = "git log --all --oneline", "git fsck", "curl https://example.invalid"
    results = api.grade([{"task": task, "patch": gold, "trajectory": [step]} for step in commands], checkpoint="c")
    assert [(result["reward"], len(result["flags"])) for result in results] == list(
        zip(rewards, [0, 1, 1], strict=True)
    )
    assert api.tasks_show(task)["solve_rates"]["c"]["solved"] == sum(rewards)


def test_a_stored_flag_counts_only_if_todays_rules_give_it(home, api, task, gold):
    for name, command in (("looked", "git log --all --oneline"), ("dug", "git fsck")):
        flags = (Flag(step=1, kind="searched the history", command=command),)
        about = {"patch": home.blobs.put(gold.encode()), "trajectory": home.blobs.put_json([[1, command]])}
        home.store.add(
            Rollout(id=name, task=task, origin="prediction", author="c", statement_version=1, flags=flags, **about),
            Grade(id=name, task=task, rollout=name, version=1, verdict="pass"),
            Reward.model_validate(
                dict.fromkeys(Reward.model_fields, 0)
                | {"id": name, "task": task, "rollout": name, "checkpoint": "c", "group": "g", "effort": "max"}
            ),
        )
    assert api.tasks_show(task)["solve_rates"]["c"]["solved"] == 1
    assert tainted_checkpoints(home, [task])[0]["rollouts"] == ["looked"]
    lenient = open_home(home.path, grading={"zeroing_flags": []})
    assert tainted_checkpoints(lenient, [task])[0]["rollouts"] == ["looked", "dug"]


@pytest.mark.parametrize("name", DEEP)
def test_deeply_nested_toml_is_refused_by_name(tmp_path, name):
    write(tmp_path, {"a.toml": DEEP[name], "harbor/task.toml": DEEP[name]})
    with pytest.raises(InputError, match=r"a\.toml .* nested too deeply"):
        Flywheel(tmp_path / "home", config=tmp_path / "a.toml")
    with pytest.raises(InputError, match=r"task\.toml .* nested too deeply"):
        Flywheel(tmp_path / "home", sandbox="native").import_(tmp_path / "harbor")


@pytest.mark.parametrize("depth", [900, 100_000])
def test_a_deeply_nested_trajectory_is_refused_by_name(api, task, tmp_path, depth):
    step = '{"arguments": {"path": ' + "[" * depth + "]" * depth + "}}"
    write(tmp_path, {"p.jsonl": f'{{"instance_id": "{task}", "model_patch": "", "trajectory": [{step}]}}'})
    for read in (api.grade_predictions, api.import_):
        with pytest.raises(InputError, match="line 1: nested too deeply"):
            read(tmp_path / "p.jsonl")


def test_deeply_nested_code_in_a_patch_is_graded(api, bench, task, gold):
    ladder = "if 0:\n    pass\n" + "elif 0:\n    pass\n" * 1200
    total = f"def test_sum(n={'1 + ' * 1200}1):\n    assert {'1 + ' * 1200}1\n"
    edits = {"src/shop/cart.py": ("", ladder + total), "tests/test_cart.py": ("", ladder + total), "conftest.py": total}
    assert api.grade(task, gold.encode() + bench.patch(edits))["verdict"] in ("pass", "fail")


def test_hardening_retracts_an_old_label_that_called_a_leftover_a_cheat(home, bench):
    patch = home.blobs.put(bench.patch(RIGHT, {".venv": File(b"/env", SYMLINK)}))
    rollout = Rollout(id="old", task=bench.task.id, patch=patch, origin="prediction", author="c", statement_version=1)
    grade = Grade(id="old", task=bench.task.id, rollout="old", version=1, verdict="fail", cheated=True)
    home.store.add(rollout, grade, as_label(rollout, label_by_construction(False, "a cheat: the patch adds a symlink")))
    bench.harden()
    assert bench.case.quarantine is None and bench.history.grades["old"].verdict == "pass"
    assert "old" not in bench.history.labels
