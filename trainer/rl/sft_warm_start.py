"""Supervised steps on gold fixes, for a model too small to earn any reward without them."""

import itertools
import math
from collections.abc import Sequence

from swe_flywheel.infra.hashing import seeded, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.infra.progress import progress_bar, say
from swe_flywheel.trainer.agents.edit_prompt import CAPABLE_PARAMETERS
from swe_flywheel.trainer.agents.episode import as_group
from swe_flywheel.trainer.job_folder import Batch, Group
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.curriculum import cases_within_reach, schedule, training_split
from swe_flywheel.trainer.rl.launch import prepare_job, running_job, store_checkpoint
from swe_flywheel.trainer.rl.rollouts import Policy
from swe_flywheel.verifiers.grading.cases import Case

_WARM_BATCH, _WARM_EXAMPLES, _WARM_PASSES = 2, 128, 2


def needs_warm_start(home: Home, start: Checkpoint) -> bool:
    count = home.settings.training.warm_start_examples
    if start.kind != "base" or count == 0:
        return False
    return count is not None or Policy(home, start).sampler.parameters < CAPABLE_PARAMETERS


def warm_start(home: Home, start: Checkpoint, cases: Sequence[Case], on_pool: Starter | None = None) -> Checkpoint:
    """Teach a small base model the form of an answer on the training split's gold fixes, or it earns no reward."""
    if not needs_warm_start(home, start):
        return start
    policy, options = Policy(home, start), home.settings.training
    count = options.warm_start_examples
    if not (teachable := cases_within_reach(policy, training_split(cases))):
        say("No gold fix fits the token budget, so there is no warm start.")
        return start
    seed = f"{start.id}/{options.seed}" if options.seed else start.id
    lessons = itertools.islice(schedule(teachable, seed), count or min(_WARM_EXAMPLES, _WARM_PASSES * len(teachable)))
    groups, chance = [], seeded(seed, "lessons")
    for case, effort in lessons:
        player = policy.player(case)
        groups.append(as_group(policy.sampler, player.brief(effort), player.lesson(effort, chance)))
    if not (
        groups := [
            one for one in groups if len(one["prompt"] + one["samples"][0]["tokens"]) <= policy.sampler.context_tokens
        ]
    ):
        say("No gold fix fits the model's context, so there is no warm start.")
        return start
    is_lora = options.weights == "lora"
    setting = options.warm_start_learning_rate, options.lora_rank if is_lora else "full"
    name = stable_id(start.id, groups, *setting, *home.settings.serving.simulated)
    return home.store.get(Checkpoint, name) or _supervise(home, start, name, groups, on_pool)


def _supervise(home: Home, start: Checkpoint, name: str, groups: list[Group], on_pool: Starter | None) -> Checkpoint:
    steps = math.ceil(len(groups) / _WARM_BATCH)
    folder = prepare_job(home, name, start, "supervised", steps)
    say(f"Warm start on {len(groups)} gold fixes from the training split")
    for step in range(1, steps + 1):
        folder.write_batch(step, Batch(groups=groups[(step - 1) * _WARM_BATCH : step * _WARM_BATCH]))
    with running_job(home, folder, on_pool) as wait_for, progress_bar("Warm start", steps) as advance:
        for step in range(1, steps + 1):
            wait_for(step)
            advance(1)
    return store_checkpoint(home, folder, start, "warm start")
