"""How often each checkpoint solves each task, and what that says about which kinds to mine next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from swe_flywheel.environments.records import Task
from swe_flywheel.environments.sets.quotas import DEFAULT_WEIGHTS
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.verifiers.rollouts.solve_rates import solve_rates

_EASIEST_FIRST: tuple[Kind, ...] = ("mutation", "proposed", "combined", "reimplement", "commit")
_SATURATED = 0.8
_FLOOR = 0.1
"""Of a kind's usual weight. Without some tasks of it, a gain on that kind would go unnoticed."""


def rates_by_kind(home: Home, tasks: Sequence[Task]) -> dict[Kind, float]:
    """On the training split, each task under the latest checkpoint that attempted it."""
    kinds = {task.id: task.kind for task in tasks if task.split == "train"}
    rates = defaultdict(list)
    for task, by_checkpoint in solve_rates(home, list(kinds)).items():
        rates[kinds[task]].append(list(by_checkpoint.values())[-1]["value"])
    return {kind: fmean(found) for kind, found in rates.items()}


def next_weights(rates: Mapping[Kind, float], kinds: Sequence[Kind]) -> dict[Kind, float]:
    """A group teaches most when its outcomes differ most. A saturated kind hands its weight to the next harder one."""
    ladder, weights, handed = [kind for kind in _EASIEST_FIRST if kind in kinds], dict[Kind, float](), 0.0
    for kind in ladder:
        rate = rates.get(kind)
        weights[kind] = DEFAULT_WEIGHTS[kind] * (1 if rate is None else _FLOOR + 8 * rate * (1 - rate))
        if rate is not None and rate >= _SATURATED and kind != ladder[-1]:
            handed += 2 * DEFAULT_WEIGHTS[kind]
        else:
            weights[kind], handed = weights[kind] + handed, 0.0
    return weights
