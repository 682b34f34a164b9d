"""Measure what the length-weighted baseline and a calibrated lambda do, for an agent that may pay to check and retry.

Every run starts from one warm start, with the same random numbers. Sampling is a step behind training, or the KL
between them would be only rounding. RL has tasks of its own, since a retry adds nothing on the warm start's.
Where a slope is too unsure for the product to use, the runs take it all the same, and that is reported.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from statistics import fmean, quantiles
from typing import Any, NamedTuple

import torch
from support.lab import FROM_BASE, MODEL, Lab, add_folder_option, gain_targets, new_lab
from support.reporting import Target, at_least, make_parser, report

from swe_flywheel.api.results import TrainResult
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings.training import Baseline, Effort
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import Batch, Group, JobFolder
from swe_flywheel.trainer.rl.lambda_calibration import CostPoint, slopes
from swe_flywheel.trainer.rl.rewards import advantages
from swe_flywheel.trainer.rl.step_metrics import read_rewards

WARM_START = ["pypi:toolz==1.0.0", "pypi:funcy==2.0"]
TRAINING = ["pypi:voluptuous==0.15.2", "pypi:parse==1.20.2"]
TEST = ["pypi:semver==3.0.4"]
TASKS = 128
TEST_TASKS = 48
GROUPS_FOR_VARIANCE = 36
BOOTSTRAP_DRAWS = 2000
SETTINGS: dict[str, Any] = {
    # Bugs that a model this small can mend at a second try.
    "mining": {
        "kinds": ["mutation"],
        "changes": ["arithmetic", "boundary", "comparison", "constant", "logic", "negation"],
    },
    "model": {"name": MODEL, "agent": "retry", "hint": "line", "context_tokens": 640},
    "training": {
        "include_forgeable": True,
        "warm_start_examples": 160,
        "steps": 12,
        "pack_tokens": 448,
        "groups": 6,
        "calibration_tasks": 0,
        "audit_every": 0,
        "max_staleness": 1,
    },
    "evaluation": {"samples": 2},
}


class CostedAttempt(NamedTuple):
    """One attempt at a held-out task, and what it cost."""

    task: str
    effort: Effort
    solved: bool
    cost: float
    turns: int


def gradient_products(learner: Learner, job: JobFolder, baseline: Baseline) -> torch.Tensor:
    """Return the dot products of the gradients of the first step's groups under a baseline: [groups, groups]."""
    batch = job.batch(1)
    assert batch
    remaining_rewards = iter(read_rewards(job, 1))
    gradients = []
    for group in batch["groups"]:
        rewards = [next(remaining_rewards) for _ in group["samples"]]
        lengths = [reward.trainable_tokens for reward in rewards]
        group_advantages = advantages([reward.reward for reward in rewards], lengths, baseline)
        gradients.append(group_gradient(learner, group, group_advantages))
    stacked = torch.stack(gradients)
    return stacked @ stacked.T


def group_gradient(learner: Learner, group: Group, group_advantages: Sequence[float]) -> torch.Tensor:
    """Return the gradient that one group gives with these advantages, as one flat vector."""
    samples = [sample | {"advantage": value} for sample, value in zip(group["samples"], group_advantages, strict=True)]
    learner.model.zero_grad(set_to_none=False)
    learner.accumulate(Batch(groups=[group | {"samples": samples}]))
    gradients = (
        torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in learner.weights.values()
    )
    return torch.cat([gradient.flatten() for gradient in gradients])


def variance_ratio(job: JobFolder) -> tuple[float, float, float]:
    """Return the gradient's variance with the length-weighted baseline over that with the mean, and its 95% interval.

    A variance is the trace of the covariance of one group's gradient. Both are over the same groups, all sampled from
    the warm start, and the interval is a bootstrap over those groups.
    """
    learner = Learner(job.spec())
    weighted = gradient_products(learner, job, "length-weighted")
    plain = gradient_products(learner, job, "mean")

    def variance(products: torch.Tensor, groups: list[int]) -> torch.Tensor:
        return products.diagonal()[groups].mean() - products[groups][:, groups].mean()

    def ratio(groups: list[int]) -> float:
        return float(variance(weighted, groups) / variance(plain, groups))

    chance = Random(0)
    every_group = list(range(len(plain)))
    resampled = [ratio(chance.choices(every_group, k=len(every_group))) for _ in range(BOOTSTRAP_DRAWS)]
    low, *_, high = quantiles(resampled, n=40)
    return ratio(every_group), low, high


def fitted_lambdas(calibrated: TrainResult) -> dict[Effort, float]:
    """Return the fitted slope at each effort, however unsure it is, or the job's own lambda where that is zero."""
    fitted = slopes([CostPoint(*point) for point in calibrated["calibration"]["curve"]])
    return {effort: slope or calibrated["lambda"][effort] for effort, slope in fitted.items()}


def evaluate_costs(lab: Lab, checkpoint: str) -> list[CostedAttempt]:
    """Evaluate a checkpoint at every effort, and return its attempts."""
    return [
        CostedAttempt(rollout.task, rollout.attempt.effort, passed, rollout.attempt.cost, rollout.attempt.turns)
        for _, rollout, passed in lab.held_out_attempts(checkpoint)
        if rollout.attempt
    ]


def rewards_by_task(attempts: Sequence[CostedAttempt], lambdas: Mapping[Effort, float]) -> dict[str, float]:
    """Return the mean reward on each task. With the starting curve's slopes, a higher one lies further beyond it."""
    rewards = defaultdict(list)
    for attempt in attempts:
        rewards[attempt.task].append(attempt.solved - lambdas[attempt.effort] * attempt.cost)
    return {task: fmean(task_rewards) for task, task_rewards in rewards.items()}


def curve_targets(by_run: Mapping[str, Sequence[CostedAttempt]], lambdas: Mapping[Effort, float]) -> Iterator[Target]:
    """Yield each run's solve rate and cost at each effort, and the calibrated run's gain in reward over the others."""
    rows = []
    for name, run_attempts in by_run.items():
        for effort in lambdas:
            attempts = [attempt for attempt in run_attempts if attempt.effort == effort]
            solved = round(100 * fmean(attempt.solved for attempt in attempts), 1)
            cost = round(1e6 * fmean(attempt.cost for attempt in attempts), 1)
            turns = round(fmean(attempt.turns for attempt in attempts), 2)
            rows.append([name, effort, solved, cost, turns])
            yield Target(f"{name}, {effort}: solved (%, no target)", solved, 0, True)
            yield Target(f"{name}, {effort}: millionths of a USD (no target)", cost, 0, True)
    console.print(table(rows, ("trained with", "effort", "solved (%)", "millionths of a USD", "turns")))

    calibrated = rewards_by_task(by_run["calibrated"], lambdas)
    for name in ("warm start", "lambda 0", "lambda times 10"):
        other = rewards_by_task(by_run[name], lambdas)
        yield from gain_targets(f"held-out reward: calibrated over {name}", calibrated, other, 0)


def targets(lab: Lab, test_sources: Sequence[str]) -> Iterator[Target]:
    """Calibrate the lambdas, measure the gradient's variance, and then train with each baseline and lambda."""
    lab.mine("default", "train", WARM_START, TASKS)
    lab.mine("rl", "train", TRAINING, TASKS)
    lab.mine("test", "test", test_sources, TEST_TASKS)
    warm_start = lab.but(training={"steps": 1, "groups": 1}).train(*FROM_BASE)["started_from"]
    from_warm_start = "--as-is", "--set", "rl", "--model", warm_start

    calibrating = lab.but(training={"calibration_tasks": TASKS, "calibration_samples": 3, "steps": 1, "groups": 1})
    calibrated = calibrating.train(*from_warm_start)
    lambdas = fitted_lambdas(calibrated)
    say(f"Calibration: {calibrated['calibration']}; used: {lambdas}")
    sure_efforts = sum(measured["calibrated"] for measured in calibrated["calibration"]["lambdas"].values())
    yield at_least("efforts whose lambda could be calibrated", sure_efforts, 3)

    one_step = lab.but(training={"lambdas": lambdas, "steps": 1, "groups": GROUPS_FOR_VARIANCE}).train(*from_warm_start)
    ratio, low, high = variance_ratio(JobFolder(Path(one_step["tensorboard"]).parent))
    say(f"Gradient variance, length-weighted over plain mean: {ratio:.3f} ({low:.3f} to {high:.3f})")
    yield Target("gradient variance: length-weighted over plain mean", round(ratio, 3), 1, ratio < 1)
    yield Target("gradient variance: top of the 95% interval", round(high, 3), 1, high < 1)

    runs = {
        "calibrated": {"lambdas": lambdas},
        "plain mean": {"lambdas": lambdas, "baseline": "mean"},
        "lambda 0": {"lambdas": dict.fromkeys(lambdas, 0)},
        "lambda times 10": {"lambdas": {effort: 10 * value for effort, value in lambdas.items()}},
    }
    attempts = {"warm start": evaluate_costs(lab, warm_start)}
    kl = {}
    for name, training in runs.items():
        with lab.branch(name.replace(" ", "-")) as branch:
            trained = branch.but(training=training).train(*from_warm_start)
            kl[name] = fmean(step["kl"] for step in trained["steps"])
            if name != "plain mean":  # That run is only for its KL.
                attempts[name] = evaluate_costs(branch, trained["checkpoint"])
    say(f"Inference-training KL: {kl}")
    kl_ratio = kl["calibrated"] / kl["plain mean"]
    yield Target("inference-training KL: length-weighted over plain mean", round(kl_ratio, 2), 1, kl_ratio < 1)
    yield from curve_targets(attempts, lambdas)


def main() -> None:
    parser = make_parser(__doc__)
    add_folder_option(parser)
    options = parser.parse_args()
    with new_lab(options.folder, SETTINGS) as lab:
        report(list(targets(lab, options.source or TEST)), options.json)


if __name__ == "__main__":
    main()
