"""Re-hardening by hand, through the command line."""

import io
import json
import sys

import pytest

from swe_flywheel import Flywheel, FlywheelError, InputError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.rl.curriculum import trainable_cases
from tests.helpers import open_home
from tests.repositories import write
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench

ADDED = "from shop.prices import clamp\n\n\ndef test_other():\n    assert clamp(50, 0, 7) == 7\n"


@pytest.fixture
def bench(home, in_mined_home):
    return Bench(home)


def test_a_test_is_added_shown_and_rolled_back_while_a_frozen_set_stays(cli, bench, tmp_path):
    task, wrong = bench.task.id, bench.submit(TESTED_INPUTS_ONLY)["rollout"]
    assert (
        cli("sets", "freeze", "--as-is", "--json").json["name"]
        == Flywheel().sets_freeze(as_is=True)["name"]
        == "default@1"
    )
    (tmp_path / "mine.py").write_bytes(ADDED.replace("\n", "\r\n").encode("utf-8-sig"))
    added = cli("verifiers", "add-test", task[:6], "mine.py", "--json").json
    assert (added["to"], added["verdicts_changed"]) == (2, {wrong: "fail"})
    assert Flywheel().verifiers_diff(task)["tests_added"] == added["tests"]
    assert (
        "+def test_other" in cli("verifiers", "diff", task).out
        and "added by hand" in cli("verifiers", "show", task).out
    )
    assert added["tests"][0] in Flywheel().tasks_show(task)["pass_to_pass"]

    (tmp_path / "wrong.diff").write_bytes(bench.patch(TESTED_INPUTS_ONLY))
    frozen = cli("grade", task, "--patch", "wrong.diff", "--set", "default@1", "--json").json
    assert (frozen["verdict"], frozen["verifier_version"]) == ("pass", 1)
    assert {row["verifier_version"] for row in Flywheel().tasks_list(set="default@1")} == {1}
    assert Flywheel().sets_freeze(as_is=True)["name"] == "default@2" and "default@2" in cli("sets", "list").out
    assert "frozen set, which cannot change" in cli("harden", "--set", "default@1", status=2).err

    back = cli("verifiers", "rollback", task, "--json").json
    assert (back["to"], back["restored"], back["verdicts_changed"]) == (3, 1, {wrong: "pass"})
    assert Flywheel().verifiers_show(task)["held"]
    difference = Flywheel().verifiers_diff(task, 1, 3)
    assert not any(difference[name] for name in ("tests_added", "tests_removed", "sealed_added", "test_files"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (ADDED.replace("== 7", "== 50"), "must pass with gold"),
        ("import nothing_here\n", "No module named"),
        ("def helper():\n    pass\n", "has no test that runs"),
        ("def test(:\n", "not valid Python"),
        (
            "import inspect, shop.prices as p\ndef test_it():\n    assert 'value > high' in inspect.getsource(p)\n",
            "would fail",
        ),
    ],
)
def test_a_test_that_is_broken_or_unfair_is_refused(bench, tmp_path, source, cause):
    bench.submit(RIGHT, label="correct")
    with pytest.raises(InputError, match=cause):
        Flywheel().verifiers_add_test(bench.task.id, write(tmp_path, {"mine.py": source}) / "mine.py")
    assert bench.case.verifier.version == 1


def test_review_shows_the_undecided_and_stores_the_answers(cli, bench, monkeypatch):
    only_under_test = "        assert 'unittest' not in __import__('sys').modules\n        return discounted("
    failing = bench.submit(RIGHT | {"src/shop/cart.py": ("        return discounted(", only_under_test)})["rollout"]
    right, wrong = (bench.submit(edit)["rollout"] for edit in (RIGHT, TESTED_INPUTS_ONLY))
    strict = open_home(bench.home.path, training={"audited_only": True})
    with pytest.raises(FlywheelError, match="held back as unaudited"):
        trainable_cases(strict, on_threads, "default", True, bench.task.split).take()
    bench.audit()
    assert [case.task.id for case in trainable_cases(strict, on_threads, "default", True, bench.task.split).take()] == [
        bench.task.id
    ]
    assert sorted(row["audit"] for row in Flywheel().tasks_list())[:2] == ["audited", "not yet"]
    queue = cli("review", "--json").json["queue"]
    assert [(rollout["id"], rollout["doubt"]) for rollout in queue] == [
        (failing, "suspected false negative"),
        (right, "no difference found"),
    ]
    monkeypatch.setattr(sys, "stdin", io.StringIO("what\ns\nC it is min\n"))
    shown = cli("review").out
    assert all(
        part in shown for part in (bench.case.verifier.statement, "+    value = min(value, high)", "Labelled 1;")
    )
    assert Flywheel().rollouts_show(right)["evidence"] == "it is min" and Flywheel().review()["waiting"] == 1
    labels = {rollout["id"]: rollout["label"] for rollout in cli("rollouts", "list", "--json").json}
    assert labels == {failing: None, right: "correct", wrong: "wrong"}
    assert "The witness holds." in cli("rollouts", "replay", wrong[:8]).out


def test_a_flagged_trajectory_costs_the_rollout_its_success_and_not_the_patch_its_verdict(cli, bench, tmp_path):
    row = {"instance_id": bench.task.id, "model_patch": bench.patch(RIGHT).decode()}
    rows = [row | {"trajectory": steps} for steps in (["ls", "git log -3"], ["ls", "pip download shop==1.0"])]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    honest, flagged = cli("grade", "--predictions", "p.json", "--json").json
    assert [(result["verdict"], result["success"]) for result in (honest, flagged)] == [("pass", 1), ("pass", 0)]
    assert [(flag["step"], flag["kind"]) for flag in flagged["flags"]] == [(2, "reached for the network")]
    assert Flywheel().rollouts_show(flagged["rollout"])["flags"] == flagged["flags"]
