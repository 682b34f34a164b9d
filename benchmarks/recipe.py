"""What do the recipe's baseline and its calibrated lambda do, for an agent that may pay to check and retry?

Every run starts from one warm start, with the same random numbers. Sampling is a step behind training, or the KL
between them would be only rounding. An effort that cannot be calibrated keeps the default lambda, and that is reported.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from lab import MODEL, Lab, add_folder_option, new_lab
from reporting import Target, parser, report

from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings import Baseline
from swe_flywheel.trainer.job_folder import Batch, Group, JobFolder
from swe_flywheel.trainer.learner import Learner
from swe_flywheel.trainer.rewards import advantages
from swe_flywheel.trainer.steps import rewards_of

TRAINING, TEST = ["pypi:toolz==1.0.0", "pypi:funcy==2.0"], ["pypi:semver==3.0.4"]
TASKS, TEST_TASKS, GROUPS_FOR_VARIANCE = 128, 48, 36
SETTINGS: dict[str, Any] = {
    # Bugs that a model this small can mend at a second try.
    "mining": {
        "kinds": ["mutation"],
        "changes": ["arithmetic", "boundary", "comparison", "constant", "logic", "negation"],
    },
    "model": {"name": MODEL, "agent": "retry", "hint": "line", "context_tokens": 640},
    "training": {
        "warm_start_examples": 160,
        "steps": 12,
        "groups": 6,
        "calibration_tasks": 0,
        "audit_every": 0,
        "max_staleness": 1,
    },
    "evaluation": {"samples": 2},
}


def gradient_variances(job: JobFolder) -> dict[Baseline, float]:
    """The trace of the covariance of one group's gradient, over the same groups, all from the warm start."""
    learner, groups = Learner(job.spec()), (job.batch(1) or Batch(groups=[]))["groups"]
    rewards, earned = iter(rewards_of(job, 1)), []
    for group in groups:
        earned.append([next(rewards) for _ in group["samples"]])

    def gradient(group: Group, centred: list[float]) -> torch.Tensor:
        samples = [one | {"advantage": value} for one, value in zip(group["samples"], centred, strict=True)]
        learner.model.zero_grad()
        learner.accumulate({"groups": [group | {"samples": samples}]})
        return torch.cat([weight.grad.flatten() for weight in learner.weights if weight.grad is not None])

    found = {}
    for baseline in ("length-weighted", "mean"):
        centred = (advantages([r.reward for r in one], [r.trainable_tokens for r in one], baseline) for one in earned)
        found[baseline] = float(torch.stack(list(map(gradient, groups, centred))).var(dim=0).sum())
    return found


def curve(lab: Lab, checkpoint: str) -> dict[str, tuple[float, float, float]]:
    """For each effort: the solve rate, the cost and the turns."""
    efforts = lab("eval", checkpoint, "--set", "test", "--split", "test")["efforts"]
    return {name: (one["solve_rate"]["value"], one["cost"], one["turns"]) for name, one in efforts.items()}


def targets(lab: Lab, test: Sequence[str]) -> Iterator[Target]:
    lab.mine("default", "train", TRAINING, TASKS)
    lab.mine("test", "test", test, TEST_TASKS)
    first = lab.but(training={"calibration_tasks": 64, "steps": 1, "groups": GROUPS_FOR_VARIANCE})(
        "train", "--model", "base"
    )
    start, lambdas = first["started_from"], first["lambda"]
    say(f"Calibration: {first['calibration']}")
    calibrated = sum(one["calibrated"] for one in first["calibration"]["lambdas"].values())
    yield Target("efforts whose lambda could be calibrated", calibrated, 3, calibrated == 3)
    weighted, plain = gradient_variances(JobFolder(Path(first["tensorboard"]).parent)).values()
    yield Target("gradient variance: length-weighted over plain mean", round(weighted / plain, 3), 1, weighted < plain)
    arms = {
        "calibrated": {"lambdas": lambdas},
        "plain mean": {"lambdas": lambdas, "baseline": "mean"},
        "lambda 0": {"lambdas": dict.fromkeys(lambdas, 0)},
        "lambda times 10": {"lambdas": {effort: 10 * value for effort, value in lambdas.items()}},
    }
    curves, kl = {"warm start": curve(lab, start)}, {}
    for name, training in arms.items():
        with lab.branch(name.replace(" ", "-")) as branch:
            trained = branch.but(training=training)("train", "--model", start)
            kl[name] = fmean(step["kl"] for step in trained["steps"])
            curves |= {name: curve(branch, trained["checkpoint"])} if name != "plain mean" else {}
    say(f"Inference-training KL: {kl}")
    share = kl["calibrated"] / kl["plain mean"]
    yield Target("inference-training KL: length-weighted over plain mean", round(share, 2), 1, share < 1)
    yield from curve_targets(curves, lambdas)


def curve_targets(
    curves: dict[str, dict[str, tuple[float, float, float]]], lambdas: dict[str, float]
) -> Iterator[Target]:
    rows = [
        [name, effort, round(100 * solved, 1), round(1e6 * cost, 1), round(turns, 2)]
        for name, points in curves.items()
        for effort, (solved, cost, turns) in points.items()
    ]
    console.print(table(rows, ("trained with", "effort", "solved (%)", "millionths of a USD", "turns")))
    for name, effort, solved, cost, _ in rows:
        yield Target(f"{name}, {effort}: solved (%, no target)", solved, 0, True)
        yield Target(f"{name}, {effort}: millionths of a USD (no target)", cost, 0, True)
    # At the starting curve's slopes, a higher reward is a point further beyond that curve.
    worth = {name: fmean(s - lambdas[e] * c for e, (s, c, _) in points.items()) for name, points in curves.items()}
    for other in ("warm start", "lambda 0", "lambda times 10"):
        lead = worth["calibrated"] - worth[other]
        yield Target(f"held-out reward at the calibrated lambda: calibrated less {other}", round(lead, 3), 0, lead > 0)


if __name__ == "__main__":
    given = add_folder_option(parser(__doc__)).parse_args()
    with new_lab(given.folder, SETTINGS) as mined:
        report(list(targets(mined, given.source or TEST)), given.json)
