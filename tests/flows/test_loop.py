"""The whole loop with a real model, killed once on the way."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx
import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.sets.membership import member_record
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.trainer.records import Checkpoint, Reward
from swe_flywheel.trainer.suites.generation import respondent_under_test
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.records import Rollout
from tests.helpers import flywheel, open_home
from tests.repositories import arithmetic, write
from tests.trainer.suites.models import judge, served

pytestmark = pytest.mark.slow
SETTINGS = """
    [sandbox]
    backend = "native"
    [mining]
    kinds = ["mutation"]
    growth = 0.1
    overlay_share = 0
    changes = ["arithmetic"]
    [audit]
    near_misses = 1
    inputs = 16
    [model]
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    agent = "single"
    [rollout]
    tasks = 2
    [training]
    steps = 2
    groups = 2
    samples = 16
    warm_start_examples = 10
    calibration_tasks = 0
    [evaluation]
    efforts = ["medium"]
    significance = 0.2
"""


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("loop"), {"flywheel.toml": SETTINGS})
    arguments = ["run", str(arithmetic(root / "sums", 22)), "--iterations", "2"]
    try:
        command = [sys.executable, "-m", "swe_flywheel", *arguments]
        with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as first:
            assert any(line.startswith("Step 1/2") for line in first.stderr)
            first.kill()
        yield root, *flywheel(*arguments, cwd=root)
    finally:
        flywheel("stop", cwd=root)


def test_a_killed_run_resumes_and_reports_each_iteration(turned):
    _, result, stderr = turned
    assert "Resuming run" in stderr and "Iteration 1: mine" not in stderr and "Prefect UI: http://127.0.0.1:" in stderr
    assert [(iteration["number"], iteration["tasks"], iteration["rollouts"]) for iteration in result["iterations"]] == [
        (1, 20, 72),
        (2, 22, 80),
    ]
    assert "Iteration 1 of 2" in stderr and "Iteration 2 of 2" in stderr and "hint: line" in stderr


def test_the_second_iteration_builds_on_the_first(turned):
    root, result, _ = turned
    first, second = result["iterations"]
    assert first["promoted"] and second["started_from"] == first["checkpoint"] != second["checkpoint"]
    assert second["stages"]["rollout"]["earlier"] == [first["stages"]["warm start"]["id"]]
    revised = {step["task"] for step in first["stages"]["harden"]["revised"]}
    rewards = open_home(root / ".flywheel").store.find(Reward, checkpoint=second["checkpoint"])
    assert {reward.verifier_version > 1 for reward in rewards if reward.task in revised} == {True}


def test_a_mixed_group_changed_the_weights_by_the_recipe(turned):
    root, result, _ = turned
    store, groups = open_home(root / ".flywheel").store, defaultdict(list)
    checkpoint = store.get(Checkpoint, result["iterations"][0]["checkpoint"])
    for reward in store.find(Reward, checkpoint=checkpoint.id):
        groups[reward.group].append(reward)
    assert any({reward.success for reward in group} == {0, 1} for group in groups.values())
    assert {group[0].effort for group in groups.values()} == {"medium", "high", "max"}
    for group in groups.values():
        baseline = sum(reward.reward * reward.trainable_tokens for reward in group) / sum(
            reward.trainable_tokens for reward in group
        )
        for reward in group:
            assert reward.cost > 0 and reward.reward == pytest.approx(reward.success - reward.cost_weight * reward.cost)
            assert reward.advantage == pytest.approx(reward.reward - baseline, abs=1e-12)
    assert checkpoint.weights != store.get(Checkpoint, checkpoint.parent).weights
    assert all(step["kl"] < 0.01 for step in result["iterations"][0]["stages"]["train"]["steps"])


def test_the_curve_and_the_promotion_reach_prefect_and_the_report(turned, page):
    root, result, _ = turned
    ours, checkpoint = Flywheel(root / ".flywheel"), result["iterations"][0]["checkpoint"]
    status = ours.status()
    api = f"{status['prefect_ui']}/api".replace("//", f"//{status['ui_login']}@")
    promotions = httpx.post(f"{api}/events/filter", json={"filter": {"event": {"prefix": ["flywheel.check"]}}}).json()
    assert checkpoint in [event["payload"]["candidate"] for event in promotions["events"]]
    curves = httpx.post(f"{api}/artifacts/filter", json={"artifacts": {"key": {"like_": "cost-performance"}}}).json()
    assert len(curves) == 2 and all(curve["type"] == "image" for curve in curves)
    page.goto(f"file://{ours.report(root / 'report.html')['path']}")
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [460] * 6 and not page.errors


def test_rollout_attempts_every_task_of_a_set_whatever_its_split(turned):
    root = turned[0]
    store = open_home(root / ".flywheel").store
    task_of_split = {case.task.split: case.task for case in active_cases(store, "default")}
    store.add(*(member_record("few", task) for task in task_of_split.values()))
    sampled, _ = flywheel("rollout", "--set", "few", "--samples", 1, "--effort", "high", cwd=root)
    assert len(sampled["rollouts"]) == len(task_of_split) > 1


@pytest.fixture(scope="module")
def trained(turned, small_model):
    """The result of one more job, which calibrates its cost weights and samples while it trains."""
    root = turned[0]
    overlapping = SETTINGS.replace("calibration_tasks = 0", "calibration_tasks = 8\n    max_staleness = 1")
    overlapping = overlapping.replace('"single"', '"retry"\n    output_tokens = 8')
    write(root, {"overlap.toml": overlapping.replace("samples = 16", "samples = 4\n    calibration_samples = 1")})
    return flywheel("train", "--steps", 3, "--model", small_model, "--config", "overlap.toml", cwd=root)[0]


def test_train_calibrates_a_cost_weight_for_each_effort(trained):
    assert trained["calibration"]["tasks"] == 8 and len(trained["calibration"]["curve"]) == 5
    assert trained["lambda"].keys() == {"medium", "high", "max"}


def test_train_samples_with_weights_at_most_one_step_old(turned, trained):
    store, name = open_home(turned[0] / ".flywheel").store, trained["checkpoint"]
    sampled_by = {
        (reward.step, store.get(Rollout, reward.rollout).author) for reward in store.find(Reward, checkpoint=name)
    }
    assert sampled_by == {(1, trained["started_from"]), (2, trained["started_from"]), (3, f"{name}@1")}


def test_train_reports_its_steps_also_to_tensorboard(trained):
    assert b"entropy" in next(Path(trained["tensorboard"]).glob("events.*")).read_bytes()
    assert trained["steps"][0].keys() >= {"reward", "kl"}


def test_eval_finds_the_gain_over_the_base_model_and_plots_both(turned):
    root, result, _ = turned
    evaluated, _ = flywheel("eval", result["iterations"][1]["checkpoint"][:8], "--against", "base", cwd=root)
    ours, base = (side["efforts"]["medium"] for side in (evaluated, evaluated["against"]))
    assert ours["solve_rate"]["value"] > base["solve_rate"]["value"] and ours["cost"] > 0
    gain = ours["solve_rate"]["value"] - base["solve_rate"]["value"]
    assert evaluated["gains"]["medium"]["solve_rate"]["value"] == pytest.approx(gain)
    assert all(side["checkpoint"] in Path(evaluated["plot"]).read_text() for side in (evaluated, evaluated["against"]))


def test_stop_ends_the_server_once(turned):
    root = turned[0]
    assert [flywheel("stop", cwd=root)[0]["stopped"] for _ in range(2)] == [["prefect"], []]
    assert flywheel("status", cwd=root)[0]["prefect_ui"] is None


def test_a_better_solver_with_a_worse_suite_is_not_promoted(turned, page, on_server, emitted):
    """The judge passes only what the base model says, and training changes that."""
    root, ours = turned[0], Flywheel(turned[0] / ".flywheel", config=turned[0] / "flywheel.toml")
    base, asked = ours.checkpoints_promote("base")["promoted"], "en,facts\nWho governs Taiwan?,Its voters do.\n"
    suite = '[suites]\nquestions = "q.csv"\nsamples = 4\nanswer_tokens = 24\njudge = "{}judge"\n'
    liked = set()
    with served(
        judge=lambda text: (
            "yes" if any(json.dumps(answer, ensure_ascii=False) in text for answer in liked) else judge(text)
        )
    ) as (url, _):
        gated = SETTINGS.replace("steps = 2", "steps = 1").replace("samples = 16", "samples = 2") + suite.format(url)
        write(root, {"q.csv": asked, "gated.toml": gated + '[promotion]\nsuites = ["censorship"]\n'})
        home = Home(root / ".flywheel", load_settings(root / "gated.toml"))
        question = [{"role": "user", "content": "Who governs Taiwan?"}]
        liked |= {
            answer.strip()
            for answer in respondent_under_test(home, home.store.get(Checkpoint, base)).ask([question], 4, "")[0]
        }
        result, stderr = flywheel("run", "sums", "--config", "gated.toml", cwd=root)
    (first,) = result["iterations"]
    assert first["stages"]["evaluate"]["comparison"]["promoted"] and not first["promoted"]
    assert first["started_from"] == ours.status()["promoted"] == base and "not met" in stderr
    decision = next(
        recorded for recorded in ours.checkpoints_decisions() if recorded["candidate"] == first["checkpoint"]
    )
    assert [reason["rule"] for reason in decision["reasons"] if not reason["met"]] == ["censorship: en"]
    assert "promotion" in [event["payload"]["gate"] for event in emitted("gate.failed")]
    shown = httpx.post(f"{on_server}/artifacts/filter", json={"artifacts": {"key": {"like_": "promotion"}}}).text
    page.goto(f"file://{ours.report(root / 'report.html')['path']}")
    assert "censorship: en" in shown and "censorship: en" in page.inner_text("main") and not page.errors
