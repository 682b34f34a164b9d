import pytest

from tests.api.rewards.test_workspace import FIX

pytestmark = pytest.mark.slow
EPISODES = """
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output
config, result = get_config_from_spec("mini"), []
for commands in scripts:
    ours = {"environment_class": "swe_flywheel.adapters.mini_swe_agent.FlywheelEnvironment", "task": task}
    env = get_environment(config["environment"] | ours | {"checkpoint": "mini", "timeout": 2})
    model = DeterministicModel(outputs=[make_output("", [{"command": command}]) for command in commands])
    agent = DefaultAgent(model, env, **config["agent"] | {"step_limit": len(commands), "cost_limit": 0})
    ending = agent.run(env.statement)
    result.append([ending["exit_status"], ending.get("reward"), env.reward, json.dumps(agent.serialize())])
"""
DONE = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def test_its_agent_earns_the_reward_of_its_work_and_sees_no_reason(api, service, task, in_peer):
    scripts = [["cd /tmp", "sleep 60", "echo in $PWD with $PAGER", FIX, DONE], [DONE], [FIX]]
    solved, idle, cut_short = in_peer("harbor", EPISODES, task=task, scripts=scripts)
    assert [episode[:3] for episode in (solved, idle, cut_short)] == [
        ["Submitted", 1, 1],
        ["Submitted", 0, 0],
        ["LimitsExceeded", None, 1],
    ]
    assert "in /work with cat" in solved[3] and "stopped at the limit on wall" in solved[3]
    assert api.grade(task, "")["reasons"][0] not in idle[3]
    assert [rollout["author"] for rollout in api.rollouts_list()] == ["mini"] * 3


def test_a_cheat_is_seen_through_the_subshell(service, task, in_peer):
    ((_, reward, *_),) = in_peer("harbor", EPISODES, task=task, scripts=[["cat /solution/solve.sh", FIX, DONE]])
    assert reward == 0
