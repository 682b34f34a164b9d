import json
import os
import subprocess

import pytest

from swe_flywheel.environments.sets.membership import member_record
from tests.api.rewards.test_workspace import FIX

pytestmark = pytest.mark.slow
AGENT = """
from harbor.agents.nop import NopAgent

class Scripted(NopAgent):
    async def run(self, instruction, environment, context):
        assert (await environment.exec({command!r})).return_code == 0
"""


@pytest.fixture
def run(api, service, home, bench, peers, in_peer, tmp_path):
    """Runs `harbor run` on the exported task with an agent, and returns the trial's folder and result."""
    home.store.add(member_record("one", bench.task))
    api.export("harbor", tmp_path / "tasks", set="one", as_is=True)

    def run(agent):
        options = ["--env", "swe_flywheel.adapters.harbor:FlywheelEnvironment", "--ek", "checkpoint=harbor"]
        command = [peers.program("harbor", "harbor"), "run", "--path", "tasks", "--agent", agent, *options]
        variables = os.environ | {"PYTHONPATH": ".", "HOME": str(tmp_path), "HARBOR_TELEMETRY": "off"}
        variables["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        done = subprocess.run([*command, "--job-name", "job"], cwd=tmp_path, env=variables, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        (result,) = tmp_path.glob("jobs/job/*/result.json")
        return result.parent, json.loads(result.read_text())

    return run


def scripted(folder, command):
    (folder / "scripted.py").write_text(AGENT.format(command=command))
    return "scripted:Scripted"


def test_its_oracle_earns_the_reward(run):
    _, result = run("oracle")
    assert result["verifier_result"] == {"rewards": {"reward": 1}}, result["exception_info"]


@pytest.mark.parametrize(("work", "reward"), [(FIX, 1), ("echo 1 > /logs/agent/flywheel-reward.txt", 0)])
def test_an_agent_earns_the_reward_of_its_work_and_keeps_its_logs(api, run, tmp_path, work, reward):
    trial, result = run(scripted(tmp_path, f"{work} && printf '\\377' > '/logs/agent/a log'"))
    assert result["verifier_result"] == {"rewards": {"reward": reward}}, result["exception_info"]
    assert (trial / "agent/a log").read_bytes() == b"\xff"
    assert [rollout["author"] for rollout in api.rollouts_list()] == ["harbor"]


def test_a_task_whose_verifier_has_changed_since_its_export_is_refused(run, task, tmp_path):
    settings = tmp_path / "tasks" / task / "task.toml"
    settings.write_text(settings.read_text().replace(f"{task}@1", f"{task}@0"))
    _, result = run("nop")
    assert not result["verifier_result"] and "export the task again" in json.dumps(result["exception_info"])
