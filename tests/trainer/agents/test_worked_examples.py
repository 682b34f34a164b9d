"""The examples that the warm start trains on."""

import random

import pytest

from swe_flywheel.trainer.agents.episode import encode_example
from swe_flywheel.trainer.agents.factory import AgentSetup, make_agent
from swe_flywheel.trainer.modeling.packing import sampled_only
from tests.helpers import open_home
from tests.trainer.scripted import Scripted, played, transcript_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("setup", [AgentSetup("retry", "line", 8192), AgentSetup("shell", "none", 8192)])
def test_every_example_solves_its_task_and_a_failed_try_is_not_taught(home, case, monkeypatch, setup):
    home = open_home(home.path, model={"agent": setup.agent})
    agent = make_agent(home, case, setup)
    examples = [agent.worked_example("max", random.Random(seed)) for seed in range(12)]
    distinct = {repr(example): example for example in examples}
    assert len(distinct) > 2 or setup.agent == "shell"
    for example in distinct.values():
        sampler = Scripted([step.reply for step in example])
        (graded,) = played(home, monkeypatch, case, sampler, "max")
        assert graded.solved and transcript_of(home, graded)["messages"][3:4] == list(example[0].answers)
        (sample,) = encode_example(sampler, agent.prompt_and_budget("max"), example)["samples"]
        taught = "".join(step.reply for step in example if step.taught)
        assert sampler.decode(sampled_only(sample, sample["tokens"])) == taught
