"""What every suite measures for one model, and the paired differences between two models."""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from swe_flywheel.trainer.evaluation.heldout import Estimate, paired_gain

ReportT = TypeVar("ReportT")
Figures = Mapping[str, Mapping[str, float]]
"""Values that can be paired between two models: by the figure's name, then by task or question."""


class Measurement(NamedTuple, Generic[ReportT]):
    """One suite's findings for one model."""

    report: ReportT
    figures: Figures
    details: Sequence[Mapping[str, object]]
    """A row of JSON for each answer or run."""


def paired_differences(candidate: Figures, incumbent: Figures) -> dict[str, Estimate]:
    """Estimate how much higher each of the candidate's figures is, over the tasks that both models have."""
    return {name: paired_gain(values, incumbent.get(name, {})) for name, values in candidate.items()}
