"""What do the recipe's baseline and its calibrated lambda do, for an agent that may pay to check and retry?

Every run starts from one warm start, with the same random numbers. Sampling is a step behind training, or the KL
between them would be only rounding. RL has tasks of its own, since a retry adds nothing on the warm start's.
Where a slope is too unsure for the product to use, the runs take it all the same, and that is reported.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean, quantiles
from typing import Any, NamedTuple

import torch
from lab import MODEL, Lab, add_folder_option, gain_targets, new_lab
from reporting import Target, parser, report

from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings.training import Baseline
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import Batch, Group, JobFolder
from swe_flywheel.trainer.rl import lambda_calibration as calibration
from swe_flywheel.trainer.rl.rewards import advantages
from swe_flywheel.trainer.rl.step_metrics import read_rewards

WARM_START, TEST = ["pypi:toolz==1.0.0", "pypi:funcy==2.0"], ["pypi:semver==3.0.4"]
TRAINING = ["pypi:voluptuous==0.15.2", "pypi:parse==1.20.2"]
TASKS, TEST_TASKS, GROUPS_FOR_VARIANCE = 128, 48, 36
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


class Point(NamedTuple):
    """One held-out attempt."""

    task: str
    effort: str
    solved: bool
    cost: float
    turns: int


def variance_ratio(job: JobFolder) -> tuple[float, float, float]:
    """Length-weighted over plain mean, with a 95% bootstrap interval over groups.

    Each is the trace of the covariance of one group's gradient, over the same groups, all from the warm start.
    """
    learner, groups = Learner(job.spec()), (job.batch(1) or Batch(groups=[]))["groups"]
    rewards = iter(read_rewards(job, 1))
    earned = [[next(rewards) for _ in group["samples"]] for group in groups]

    def gradient(group: Group, centred: list[float]) -> torch.Tensor:
        samples = [one | {"advantage": value} for one, value in zip(group["samples"], centred, strict=True)]
        learner.model.zero_grad(set_to_none=False)
        learner.accumulate({"groups": [group | {"samples": samples}]})
        return torch.cat([(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in learner.weights])

    def products(baseline: Baseline) -> torch.Tensor:
        centred = (advantages([r.reward for r in one], [r.trainable_tokens for r in one], baseline) for one in earned)
        gradients = torch.stack(list(map(gradient, groups, centred)))
        return gradients @ gradients.T

    weighted, plain, chance = products("length-weighted"), products("mean"), Random(0)

    def ratio(drawn: list[int]) -> float:
        ours, theirs = (one.diagonal()[drawn].mean() - one[drawn][:, drawn].mean() for one in (weighted, plain))
        return float(ours / theirs)

    every = list(range(len(groups)))
    low, *_, high = quantiles([ratio(chance.choices(every, k=len(every))) for _ in range(2000)], n=40)
    return ratio(every), low, high


def curve(lab: Lab, checkpoint: str) -> list[Point]:
    return [
        Point(one.task, made.effort, passed, made.cost, made.turns)
        for _, one, passed in lab.held_out(checkpoint)
        if (made := one.attempt)
    ]


def targets(lab: Lab, test: Sequence[str]) -> Iterator[Target]:
    lab.mine("default", "train", WARM_START, TASKS)
    lab.mine("rl", "train", TRAINING, TASKS)
    lab.mine("test", "test", test, TEST_TASKS)
    start = lab.but(training={"steps": 1, "groups": 1})("train", "--as-is", "--model", "base")["started_from"]
    train = "train", "--as-is", "--set", "rl", "--model", start
    calibrating = {"calibration_tasks": TASKS, "calibration_samples": 3, "steps": 1, "groups": 1}
    first = lab.but(training=calibrating)(*train)
    fitted = calibration.slopes([calibration.CostPoint(*one) for one in first["calibration"]["curve"]])
    lambdas: dict[str, float] = {effort: fitted[effort] or first["lambda"][effort] for effort in fitted}
    say(f"Calibration: {first['calibration']}; used: {lambdas}")
    calibrated = sum(one["calibrated"] for one in first["calibration"]["lambdas"].values())
    yield Target("efforts whose lambda could be calibrated", calibrated, 3, calibrated == 3)
    wide = lab.but(training={"lambdas": lambdas, "steps": 1, "groups": GROUPS_FOR_VARIANCE})(*train)
    ratio, low, high = variance_ratio(JobFolder(Path(wide["tensorboard"]).parent))
    say(f"Gradient variance, length-weighted over plain mean: {ratio:.3f} ({low:.3f} to {high:.3f})")
    yield Target("gradient variance: length-weighted over plain mean", round(ratio, 3), 1, ratio < 1)
    yield Target("gradient variance: top of the 95% interval", round(high, 3), 1, high < 1)
    arms = {
        "calibrated": {"lambdas": lambdas},
        "plain mean": {"lambdas": lambdas, "baseline": "mean"},
        "lambda 0": {"lambdas": dict.fromkeys(lambdas, 0)},
        "lambda times 10": {"lambdas": {effort: 10 * value for effort, value in lambdas.items()}},
    }
    curves, kl = {"warm start": curve(lab, start)}, {}
    for name, training in arms.items():
        with lab.branch(name.replace(" ", "-")) as branch:
            trained = branch.but(training=training)(*train)
            kl[name] = fmean(step["kl"] for step in trained["steps"])
            curves |= {name: curve(branch, trained["checkpoint"])} if name != "plain mean" else {}
    say(f"Inference-training KL: {kl}")
    share = kl["calibrated"] / kl["plain mean"]
    yield Target("inference-training KL: length-weighted over plain mean", round(share, 2), 1, share < 1)
    yield from curve_targets(curves, lambdas)


def curve_targets(curves: dict[str, list[Point]], lambdas: dict[str, float]) -> Iterator[Target]:
    rows = [
        [name, effort, round(100 * fmean(solved), 1), round(1e6 * fmean(cost), 1), round(fmean(turns), 2)]
        for name, points in curves.items()
        for effort in lambdas
        for _, _, solved, cost, turns in [zip(*(one for one in points if one.effort == effort), strict=True)]
    ]
    console.print(table(rows, ("trained with", "effort", "solved (%)", "millionths of a USD", "turns")))
    for name, effort, solved, cost, _ in rows:
        yield Target(f"{name}, {effort}: solved (%, no target)", solved, 0, True)
        yield Target(f"{name}, {effort}: millionths of a USD (no target)", cost, 0, True)

    def worth(name: str) -> dict[str, float]:
        """At the starting curve's slopes, a higher reward is a point further beyond that curve."""
        rewards = defaultdict(list)
        for one in curves[name]:
            rewards[one.task].append(one.solved - lambdas[one.effort] * one.cost)
        return {task: fmean(found) for task, found in rewards.items()}

    for other in ("warm start", "lambda 0", "lambda times 10"):
        yield from gain_targets(f"held-out reward: calibrated over {other}", worth("calibrated"), worth(other), 0)


if __name__ == "__main__":
    given = add_folder_option(parser(__doc__)).parse_args()
    with new_lab(given.folder, SETTINGS) as mined:
        report(list(targets(mined, given.source or TEST)), given.json)
