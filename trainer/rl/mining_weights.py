"""Deciding how many tasks of each kind to mine next, from how often the policy solves each kind."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from swe_flywheel.environments.records import Task
from swe_flywheel.environments.sets.quotas import DEFAULT_WEIGHTS
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.verifiers.rollouts.solve_rates import solve_rates

_EASIEST_FIRST: tuple[Kind, ...] = ("mutation", "proposed", "combined", "reimplement", "commit")
_SATURATED_RATE = 0.8
_LEAST_SHARE = 0.1
"""Every kind keeps this share of its default weight. With no tasks of a kind, a gain on it would go unnoticed."""


def solve_rates_by_kind(home: Home, tasks: Sequence[Task]) -> dict[Kind, float]:
    """Return each kind's mean solve rate on the training split, taking each task's latest checkpoint."""
    kind_of_task = {task.id: task.kind for task in tasks if task.split == "train"}
    rates = defaultdict(list)
    for task, by_checkpoint in solve_rates(home, list(kind_of_task)).items():
        latest = list(by_checkpoint.values())[-1]
        rates[kind_of_task[task]].append(latest["value"])
    return {kind: fmean(task_rates) for kind, task_rates in rates.items()}


def next_mining_weights(rates: Mapping[Kind, float], kinds: Sequence[Kind]) -> dict[Kind, float]:
    """Return the weight of each of `kinds` in the next round of mining.

    A group teaches most when its outcomes differ most, so a kind weighs most at a solve rate of one half. A kind
    that is nearly always solved also adds weight to the next harder one.
    """
    by_difficulty = [kind for kind in _EASIEST_FIRST if kind in kinds]
    weights: dict[Kind, float] = {}
    passed_on = 0.0
    for kind in by_difficulty:
        rate = rates.get(kind)
        factor = 1 if rate is None else _LEAST_SHARE + 8 * rate * (1 - rate)
        weights[kind] = DEFAULT_WEIGHTS[kind] * factor
        if rate is not None and rate >= _SATURATED_RATE and kind != by_difficulty[-1]:
            passed_on += 2 * DEFAULT_WEIGHTS[kind]
        else:
            weights[kind] += passed_on
            passed_on = 0.0
    return weights
