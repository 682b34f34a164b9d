"""The behaviour suite, on files, imported rollouts and our own agent."""

import json

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.suites.behaviour.run_metrics import run_metrics
from swe_flywheel.trainer.suites.behaviour.trajectories import stored_runs
from swe_flywheel.trainer.suites.run import Subject, run_suite
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions
from tests.helpers import PRICES, open_home
from tests.repositories import write
from tests.trainer.scripted import Scripted, played
from tests.trainer.suites.behaviour.runs import RUN, as_atif, as_mini
from tests.verifiers.bench import RIGHT, Bench


def test_two_folders_side_by_side_with_intervals(tmp_path):
    for name, idle in (("quick", 0), ("slow", 2)):
        runs = {f"{n}.traj.json": as_mini(RUN[:1] * (n * idle) + RUN) | {"instance_id": n + 1} for n in range(5)}
        write(tmp_path / name, {file: json.dumps(run) for file, run in runs.items()} | {"preds.json": "{}"})
    flywheel = Flywheel(tmp_path / "home")
    result = flywheel.eval(str(tmp_path / "slow"), against=str(tmp_path / "quick"), suite="behaviour")
    assert result["steps"]["low"] < result["steps"]["value"] == 15 < result["steps"]["high"]
    assert (result["first_edit"]["value"], result["against"]["first_edit"]["value"]) == (11, 7)
    assert ["steps", "11 (11 to 11)", "+4 (+0.0735 to +7.93)"] in [[row[0], *row[2:]] for row in suite_table(result)[0]]


def test_a_file_without_a_trajectory_is_an_error(tmp_path):
    write(tmp_path, {"preds.json": "{}"})
    with pytest.raises(InputError, match="holds no trajectory"):
        Flywheel(tmp_path / "home").eval(str(tmp_path / "preds.json"), suite="behaviour")


def test_an_imported_runs_own_tests_are_tried_on_the_starting_tree(home):
    bench, test = Bench(home), "from shop.prices import clamp\ndef test_it():\n    assert clamp({}, 0, 10) == 10\n"
    patches = [
        bench.patch(RIGHT, *({"tests/test_new.py": test.format(n)} for n in values)) for values in ([50], [10], [])
    ]
    predictions = [Prediction("", bench.task.id, "theirs", patch).with_trajectory(as_atif(RUN)) for patch in patches]
    grade_predictions(home, predictions, cache=True)
    result = run_suite(home, on_threads, "behaviour", [Subject(name="theirs")], [bench.case], "promotion")
    assert (result["runs"], result["own_tests_fail"]["n"], result["own_tests_fail"]["value"]) == (3, 2, 0.5)
    assert result["efforts"]["unknown"]["tokens"]["value"] == 110 and result["recovered"]["n"] == 3


@pytest.mark.slow
def test_our_own_shell_agents_run(home, monkeypatch):
    home = open_home(home.path, model={"agent": "shell"})
    commands = ["no-such-program", f"cat {PRICES}", f"echo '# x' >> {PRICES}"]
    script = [*(f"```bash\n{command}\n```" for command in commands), "I fixed it."]
    (graded,) = played(home, monkeypatch, case := Bench(home).case, sampler := Scripted(script))
    (run,) = stored_runs(home, on_threads, [case], [graded.rollout])
    metrics = run_metrics(run.trajectory)
    assert (
        metrics["steps"],
        metrics["first_edit"],
        metrics["unchecked_claim"],
        metrics["blocked"],
        metrics["recovered"],
    ) == (4, 3, True, 1, 1)
    assert (run.effort, run.trajectory.tokens, run.trajectory.cost) == ("high", len(sampler.drawn), graded.attempt.cost)
