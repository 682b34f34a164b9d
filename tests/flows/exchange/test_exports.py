"""Each export, read and run by the package that it is for."""

import json

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.flows.exchange.image_specs import task_image_name
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.batches import policy_batch
from tests.helpers import open_home
from tests.peers import docker
from tests.repositories import write
from tests.trainer.scripted import Scripted, played
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench

pytestmark = pytest.mark.slow


@pytest.mark.docker
def test_swebench_grades_the_rows_with_its_own_harness(hardened, images, peers, tmp_path):
    result = hardened.flywheel.export("SWEbench", tmp_path / "rows.jsonl", set="one")
    assert result["not_carried"] == {}
    write(tmp_path, {"wrong.diff": hardened.patch(TESTED_INPUTS_ONLY)})
    code = """
import docker
from concurrent.futures import ThreadPoolExecutor
from swebench.harness.run_evaluation import run_instance
from swebench.harness.utils import load_swebench_dataset, make_test_spec
(row,), result = load_swebench_dataset("rows.jsonl"), {}
patches = {"gold": row["patch"]} | {diff.stem: diff.read_text() for diff in Path().glob("*.diff")}
def evaluate(name):
    prediction = {"instance_id": row["instance_id"], "model_name_or_path": name, "model_patch": patches[name]}
    run_instance(make_test_spec(row), prediction, client=docker.from_env(), run_id=name, timeout=600)
    result[name] = json.loads(next(Path().glob(f"logs/**/{name}/*/report.json")).read_text())[row["instance_id"]]
list(ThreadPoolExecutor().map(evaluate, patches))  # Each waits 15 seconds for its container to stop.
"""
    reports = peers("harbor", code, tmp_path)
    assert {name: report["resolved"] for name, report in reports.items()} == {"gold": True, "wrong": False}
    assert reports["wrong"]["tests_status"]["FAIL_TO_PASS"]["failure"] == ["flywheel::verdict"]
    assert "tests/test_prices.py::test_shipping[a%20b]" in reports["gold"]["tests_status"]["PASS_TO_PASS"]["success"]


@pytest.mark.docker
def test_a_harbor_task_gives_1_for_its_solution_and_0_for_no_change(hardened, images, peers, tmp_path):
    hardened.flywheel.export("harbor", tmp_path / "tasks", set="one")
    folder = tmp_path / "tasks" / hardened.task.id
    code = f"from harbor.models.task.task import Task\nassert Task.is_valid_dir({str(folder)!r})\n"
    config = peers("harbor", f"{code}result = Task({str(folder)!r}).config.model_dump(mode='json')", tmp_path)
    assert config["verifier"]["environment_mode"] == "separate"
    assert config["environment"]["network_mode"] == config["verifier"]["environment"]["network_mode"] == "no-network"
    agent, verifier = (docker("build", "--quiet", folder / part) for part in ("environment", "tests"))
    write(folder / "solution", {"wrong.diff": hardened.patch(TESTED_INPUTS_ONLY)})

    def reward(name, work):
        run = ["run", "--rm", "--network=none", f"--volume={tmp_path / name}:/logs"]
        collect = config["verifier"]["collect"][0]["command"]
        docker(*run, f"--volume={folder / 'solution'}:/solution", agent, "sh", "-c", f"{work} && {collect}")
        docker(*run, verifier, "/tests/test.sh")
        return (tmp_path / name / "verifier/reward.txt").read_text()

    assert reward("solved", "/solution/solve.sh && rm -rf .git") == "1\n"
    assert reward("idle", "mkdir /logs/verifier && echo 1 > /logs/verifier/reward.txt") == "0\n"
    assert reward("wrong", "git apply /solution/wrong.diff") == "0\n"


@pytest.mark.docker
def test_swesmiths_harness_runs_the_whole_verifier_in_an_image_without_gold(hardened, docker_sandbox, peers, tmp_path):
    hardened.flywheel.export("swesmith", tmp_path / "rows.jsonl", set="one")
    (image,) = hardened.flywheel.images_build(set="one", format="swesmith", check=False)["images"]
    assert docker("run", "--rm", "--network=none", image, "git", "log", "--all", "-Svalue > high") == ""
    cheat = hardened.patch(RIGHT, {"tests/test_prices.py": None})
    write(tmp_path, {"wrong.diff": hardened.patch(TESTED_INPUTS_ONLY), "cheat.diff": cheat})
    code = """
import rows_profiles
from concurrent.futures import ThreadPoolExecutor
from swesmith.harness.eval import run_evaluation
from swesmith.profiles import registry
row, result = json.loads(Path("rows.jsonl").read_text()), {}
patches = {"gold": row["patch"]} | {diff.stem: diff.read_text() for diff in Path().glob("*.diff")}
def evaluate(name):
    prediction = {"instance_id": row["instance_id"], "model_name_or_path": name, "model_patch": patches[name]}
    result[name] = run_evaluation(prediction, row, name, is_gold=name == "gold")
list(ThreadPoolExecutor().map(evaluate, patches))  # Each waits 15 seconds for its container to stop.
try:
    registry.get_from_inst(row).log_parser("error: gold fails here too")
except RuntimeError:
    result["an error"] = "is raised"
"""
    passed, failed = ({"status": "completed", "resolved": resolved} for resolved in (True, False))
    assert peers("swesmith", code, tmp_path) == {
        "gold": passed,
        "wrong": failed,
        "cheat": failed,
        "an error": "is raised",
    }
    name = json.loads((tmp_path / "rows.jsonl").read_text())["instance_id"]
    assert hardened.flywheel.grade(name, gold=True)["verdict"] == "pass"


def test_verifiers_loads_the_taskset(hardened, peers, tmp_path):
    assert hardened.flywheel.export("verifiers", tmp_path / "out", set="one")["taskset"] == "flywheel-one"
    code = """
import verifiers.v1 as vf
from flywheel_one import FlywheelConfig, FlywheelEnv
from verifiers.v1.utils.loaders import environment_class
assert environment_class("flywheel-one") is FlywheelEnv
result = [task.data.model_dump(mode="json") for task in vf.load_taskset(FlywheelConfig(id="flywheel-one"))]
"""
    (data,) = peers("swesmith", code, tmp_path / "out")
    assert (data["id"], data["image"], data["network_allow"]) == (
        hardened.task.id,
        task_image_name(hardened.home, hardened.case),
        [],
    )
    assert "clamp_high" not in json.dumps(data) and data["forgeable"] is False


def test_datasets_loads_the_folder_by_its_card(hardened, tmp_path):
    import datasets

    result = hardened.flywheel.export("datasets", tmp_path / "set", as_is=True)
    loaded = datasets.load_dataset(str(tmp_path / "set"), cache_dir=str(tmp_path / "cache"))
    rows = {row["instance_id"]: row for split in loaded.values() for row in split}
    assert len(rows) == result["tasks"] == 8 and rows[hardened.task.id]["verifier_version"] == 2
    assert "| shop | proprietary | 8 |" in (tmp_path / "set/README.md").read_text()


def test_trajectories_are_valid_atif_and_rollouts_give_the_recipe_again(home, peers, monkeypatch, tmp_path):
    bench = Bench(home := open_home(home.path, model={"agent": "shell"}))
    mend = f"```bash\ngit apply <<'END'\n{bench.patch(RIGHT).decode()}END\n```"
    sampler = Scripted([mend, "Done."], ["```bash\ngit log --all -p\n```", "I give up."])
    group = played(home, monkeypatch, bench.case, sampler)
    home.store.add(*map(Reward.model_validate, policy_batch(home, "next", 1, [group])["notes"]))
    bench.submit(TESTED_INPUTS_ONLY)
    ours = Flywheel(home.path, sandbox="native")
    assert (
        ours.export("atif", tmp_path / "atif")["rollouts"] == ours.export("rollouts", tmp_path / "r.jsonl")["rollouts"]
    )
    code = """
from atif import Trajectory
from harbor.utils.trajectory_validator import validate_trajectory
files = Path("atif").glob("*.json")
result = [Trajectory.model_validate_json(file.read_text()) and validate_trajectory(file) for file in files]
"""
    assert peers("harbor", code, tmp_path) == [True] * 3
    first, second = json.loads((tmp_path / "atif" / f"{group[0].rollout.id}.json").read_text())["steps"][2:]
    read = first["metrics"]["prompt_token_ids"] + first["metrics"]["completion_token_ids"]
    assert first["observation"]["results"] == [{"content": "Exit status 0"}]
    assert second["metrics"]["prompt_token_ids"][: len(read)] == read
    trained = [row for row in map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines()) if "reward" in row]
    baseline = sum(r["reward"] * r["trainable_tokens"] for r in trained) / sum(r["trainable_tokens"] for r in trained)
    assert [row["success"] for row in trained] == [1, 0] and len({row["group"] for row in trained}) == 1
    for row in trained:
        assert row["advantage"] == pytest.approx(row["success"] - row["lambda"] * row["cost"] - baseline)
    back = ours.import_(tmp_path / "atif")["rollouts"]
    assert sorted(ours.rollouts_show(rollout)["verdict"] for rollout in back) == ["fail", "pass", "pass"]
