"""The warm start: supervised training on gold fixes, for a model too small to earn any reward without it."""

import itertools
import math
from collections.abc import Sequence

from swe_flywheel.infra.hashing import seeded, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.infra.progress import progress_bar, say
from swe_flywheel.infra.settings.training import TrainingSettings
from swe_flywheel.trainer.agents.edit_prompt import CAPABLE_PARAMETERS
from swe_flywheel.trainer.agents.episode import encode_example
from swe_flywheel.trainer.job_folder import Batch, Group
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.curriculum import cases_within_reach, shuffled_passes, training_split
from swe_flywheel.trainer.rl.launch import prepare_job, running_job, store_checkpoint
from swe_flywheel.trainer.rl.rollouts import Policy
from swe_flywheel.verifiers.grading.cases import Case

_EXAMPLES_PER_STEP = 2
# Unless the settings give a number, it trains on this many examples or passes over the tasks, whichever is fewer.
_MOST_EXAMPLES = 128
_MOST_PASSES = 2


def needs_warm_start(home: Home, start: Checkpoint) -> bool:
    """Return whether `start` is a base model that is small, or for which the settings ask for a warm start."""
    count = home.settings.training.warm_start_examples
    if start.kind != "base" or count == 0:
        return False
    if count is None and home.settings.model.agent == "command":
        return False
    return count is not None or Policy(home, start).sampler.parameters < CAPABLE_PARAMETERS


def warm_start(home: Home, start: Checkpoint, cases: Sequence[Case], on_pool: Starter | None = None) -> Checkpoint:
    """Teach a base model the form of an answer, on the training split's gold fixes, and return the new checkpoint.

    Return `start` itself if it needs no warm start, or if no gold fix fits.
    """
    if not needs_warm_start(home, start):
        return start
    options = home.settings.training
    policy = Policy(home, start)
    teachable = cases_within_reach(policy, training_split(cases))
    if not teachable:
        say("No gold fix fits the token budget, so there is no warm start.")
        return start
    examples = _encode_examples(policy, start, teachable, options)
    if not examples:
        say("No gold fix fits the model's context, so there is no warm start.")
        return start
    rank = options.lora_rank if options.weights == "lora" else "full"
    job_id = stable_id(
        start.id, examples, options.warm_start_learning_rate, rank, *home.settings.serving.simulated_numerics
    )
    return home.store.get(Checkpoint, job_id) or _run_supervised_job(home, start, job_id, examples, on_pool)


def _encode_examples(policy: Policy, start: Checkpoint, cases: list[Case], options: TrainingSettings) -> list[Group]:
    """Draw worked examples for the cases and encode them, leaving out those that do not fit the model's context."""
    seed = f"{start.id}/{options.seed}" if options.seed else start.id
    count = options.warm_start_examples or min(_MOST_EXAMPLES, _MOST_PASSES * len(cases))
    rng = seeded(seed, "lessons")
    examples = []
    for case, effort in itertools.islice(shuffled_passes(cases, seed), count):
        agent = policy.agent_for(case)
        example = encode_example(policy.sampler, agent.prompt_and_budget(effort), agent.worked_example(effort, rng))
        if len(example["prompt"]) + len(example["samples"][0]["tokens"]) <= policy.sampler.context_tokens:
            examples.append(example)
    return examples


def _run_supervised_job(
    home: Home, start: Checkpoint, job_id: str, examples: list[Group], on_pool: Starter | None
) -> Checkpoint:
    steps = math.ceil(len(examples) / _EXAMPLES_PER_STEP)
    folder = prepare_job(home, job_id, start, "supervised", steps)
    say(f"Warm start on {len(examples)} gold fixes from the training split")
    for step in range(1, steps + 1):
        folder.write_batch(step, Batch(groups=examples[(step - 1) * _EXAMPLES_PER_STEP : step * _EXAMPLES_PER_STEP]))
    with running_job(home, folder, on_pool) as job, progress_bar("Warm start", steps) as advance:
        for step in range(1, steps + 1):
            job.wait_for_step(step)
            advance(1)
    return store_checkpoint(home, folder, start, "warm start")
