"""The coordinator's side of training: the warm start, and reinforcement learning. Both resume from their folders."""

import itertools
import math
import shutil
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from swe_flywheel.infra.fanout import Fanout
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs import WaitUntil, launched
from swe_flywheel.infra.progress import progress_bar, say
from swe_flywheel.trainer.agent import CAPABLE_PARAMETERS
from swe_flywheel.trainer.batches import policy_batch
from swe_flywheel.trainer.checkpoints import adapter_folder, keep_weights
from swe_flywheel.trainer.curriculum import schedule, training_split, within_reach
from swe_flywheel.trainer.job_folder import Batch, Group, JobFolder, JobSpec, Sample
from swe_flywheel.trainer.policy import Order, Policy
from swe_flywheel.trainer.records import Checkpoint, Reward
from swe_flywheel.verifiers.cases import Case

_JOB = "swe_flywheel.trainer.job"
_WARM_BATCH, _WARM_EXAMPLES, _WARM_PASSES = 2, 128, 2


def warm_start(home: Home, start: Checkpoint, cases: Sequence[Case]) -> Checkpoint:
    """Teach a small base model the form of an answer on the training split's gold fixes, or it earns no reward."""
    policy, options = Policy(home, start), home.settings.training
    count = options.warm_start_examples
    if start.kind != "base" or count == 0 or (count is None and policy.sampler.parameters >= CAPABLE_PARAMETERS):
        return start
    if not (teachable := within_reach(policy, training_split(cases))):
        say("No gold fix fits the token budget, so there is no warm start.")
        return start
    lessons = itertools.islice(
        schedule(teachable, start.id), count or min(_WARM_EXAMPLES, _WARM_PASSES * len(teachable))
    )
    groups = []
    for case, effort in lessons:
        agent, sampler = policy.agent(case), policy.sampler
        reply = Sample(tokens=sampler.encode_reply(agent.gold_reply()))
        groups.append(Group(prompt=sampler.encode_prompt(agent.messages(effort)), samples=[reply]))
    name = stable_id(start.id, groups, options.warm_start_learning_rate, options.lora_rank)
    return home.store.get(Checkpoint, name) or _supervise(home, start, name, groups)


def _supervise(home: Home, start: Checkpoint, name: str, groups: list[Group]) -> Checkpoint:
    steps = math.ceil(len(groups) / _WARM_BATCH)
    folder = _job_folder(home, name, start, "supervised", steps)
    say(f"Warm start on {len(groups)} gold fixes from the training split")
    for step in range(1, steps + 1):
        folder.write_batch(step, Batch(groups=groups[(step - 1) * _WARM_BATCH : step * _WARM_BATCH]))
    with launched(_JOB, folder.path) as wait_until, progress_bar("Warm start", steps) as advance:
        for step in range(1, steps + 1):
            _await_step(wait_until, folder, step)
            advance(1)
    return _finish(home, folder, start, "warm start", [])


def train(
    home: Home, fanout: Fanout, start: Checkpoint, cases: Sequence[Case], steps: int, seed: str
) -> dict[str, Any]:
    """One job. Each step samples from the weights of the step before, so no rollout is stale."""
    policy, options = Policy(home, start), home.settings.training
    tasks = within_reach(policy, training_split(cases)) or training_split(cases)
    setting = options.model_dump(), home.settings.model.model_dump(), home.settings.cost.model_dump()
    name = stable_id(start.id, [case.verifier.id for case in tasks], setting, steps, seed)
    folder = _job_folder(home, name, start, "policy", steps)
    if home.store.get(Checkpoint, name) is None:
        lessons = schedule(tasks, name)
        with launched(_JOB, folder.path) as wait_until:
            for step in range(1, steps + 1):
                chosen = enumerate(itertools.islice(lessons, options.groups))
                orders = [Order(case, effort, options.samples, f"{name}/{step}/{i}") for i, (case, effort) in chosen]
                if folder.batch(step) is None:
                    if step > 1:
                        policy.follow(f"{name}@{step - 1}", folder.weights(step - 1))
                    groups = policy.roll_out(fanout, orders, f"Sampling for step {step}")
                    folder.write_batch(step, policy_batch(home, name, step, groups))
                _await_step(wait_until, folder, step)
                say(_told(step, steps, policy.hint, _step_report(folder, step)))
        _finish(home, folder, start, "rl", [one for step in range(1, steps + 1) for one in _rewards(folder, step)])
    reports = [_step_report(folder, step) for step in range(1, steps + 1)]
    return {
        "checkpoint": name,
        "started_from": start.id,
        "folder": str(home.path / "checkpoints" / name),
        "lambda": options.lambdas.model_dump(),
        "lambda_calibrated": False,
        "hint": policy.hint,
        "steps": reports,
        "weights_changed": any(report["gradient_norm"] for report in reports),
    }


def _job_folder(
    home: Home, name: str, start: Checkpoint, objective: Literal["supervised", "policy"], steps: int
) -> JobFolder:
    options, adapter, supervised = (
        home.settings.training,
        adapter_folder(home, start),
        objective == "supervised",
    )
    spec = JobSpec(
        objective=objective,
        model=start.model,
        adapter=str(adapter) if adapter else None,
        steps=steps,
        learning_rate=options.warm_start_learning_rate if supervised else options.learning_rate,
        lora_rank=options.lora_rank,
        temperature=1.0 if supervised else home.settings.model.temperature,
        max_importance_ratio=options.max_importance_ratio,
        seed=stable_seed(name),
    )
    folder = JobFolder(home.folder("jobs", name))
    folder.write_spec(spec)
    return folder


def _await_step(wait_until: WaitUntil, folder: JobFolder, step: int) -> None:
    wait_until(lambda: folder.finished_steps() >= step)


def _finish(
    home: Home, folder: JobFolder, start: Checkpoint, kind: Literal["warm start", "rl"], rewards: list[Reward]
) -> Checkpoint:
    weights = folder.weights(folder.finished_steps())
    checkpoint = keep_weights(home, folder.path.name, start, kind, weights)
    home.store.add(*rewards, checkpoint)
    shutil.rmtree(weights)
    return checkpoint


def _rewards(folder: JobFolder, step: int) -> list[Reward]:
    batch = folder.batch(step)
    return [Reward.model_validate(note) for note in (batch["notes"] if batch else ())]


def _step_report(folder: JobFolder, step: int) -> dict[str, Any]:
    rewards, outcomes = _rewards(folder, step), defaultdict(set)
    for one in rewards:
        outcomes[one.group].add(one.success)
    return {
        "reward": statistics.fmean([one.reward for one in rewards] or [0.0]),
        "rollouts": len(rewards),
        "solved": sum(one.success for one in rewards),
        "groups": len(outcomes),
        "mixed_groups": sum(len(seen) == 2 for seen in outcomes.values()),
        **folder.metrics(step),
    }


def _told(step: int, steps: int, hint: str, report: dict[str, Any]) -> str:
    return (
        f"Step {step}/{steps}: solved {report['solved']} of {report['rollouts']} (hint: {hint}), "
        f"{report['mixed_groups']} of {report['groups']} groups mixed, "
        f"reward {report['reward']:.3f}, KL {report['kl']:.1e}"
    )
