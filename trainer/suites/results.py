"""What every suite gives for one model, and how two are set side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from swe_flywheel.trainer.evaluation.heldout import Gain, paired_gain


class Measured(NamedTuple):
    report: dict[str, Any]
    figures: Mapping[str, Mapping[str, float]]
    """By name, then by task or question."""
    details: Sequence[Mapping[str, Any]]
    """A row for each answer or run."""


def by_task(observations: Iterable[tuple[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for task, value in observations:
        values[task].append(value)
    return {task: fmean(found) for task, found in values.items()}


def differences(ours: Measured, theirs: Measured) -> dict[str, Gain]:
    return {name: paired_gain(values, theirs.figures.get(name, {})) for name, values in ours.figures.items()}
