"""The types of what the flows return. They are here, and not beside the flows, so that they need no Prefect.

A result that an older version stored may lack keys that were added since, so readers of stored results use `get`.
"""

from typing import NotRequired, cast

from typing_extensions import TypedDict

from swe_flywheel.flows.maintenance.lineage import TaintedCheckpoint
from swe_flywheel.flows.records import Iteration
from swe_flywheel.trainer.checkpoints.registry import CheckpointFields
from swe_flywheel.trainer.evaluation.heldout import ComparisonReport, EvaluationResult
from swe_flywheel.trainer.rl.loop import TrainingJobReport
from swe_flywheel.trainer.rl.rollouts import RolloutReport
from swe_flywheel.trainer.suites.run import SuiteResult
from swe_flywheel.verifiers.audit.report import AuditReport
from swe_flywheel.verifiers.hardening.results import HardeningReport
from swe_flywheel.verifiers.mining.result import MiningSummary


class PublishOutcome(TypedDict):
    """Whether a set was published as a dataset."""

    dataset: str | None
    """The dataset's folder."""
    gate: dict[str, list[str]]
    """For each rule of the quality gate that failed, the tasks that broke it."""
    benchmark_tasks: list[str]
    """The set's tasks that come from a benchmark's repository, and so are neither published nor trained on."""


class MineResult(MiningSummary, PublishOutcome):
    """What `mine` admitted and rejected, and whether the set was published."""


class HardenResult(HardeningReport):
    """What `harden` changed. A dry run publishes nothing, so it lacks the last three keys."""

    held: list[str]
    """Tasks that were left alone, because a person rolled them back."""
    forgeable: list[str]
    lineage: list[TaintedCheckpoint]
    dataset: NotRequired[str | None]
    gate: NotRequired[dict[str, list[str]]]
    benchmark_tasks: NotRequired[list[str]]


class TrainResult(TrainingJobReport):
    """What `train` did, and which tasks it used."""

    verifier_versions: dict[str, int]
    """The number of tasks at each version."""
    held_back_as: dict[str, list[str]]
    """The tasks of `held_back`, by cause."""


StageResults = TypedDict(
    "StageResults",
    {
        "new commits": NotRequired[MineResult],
        "mine": MineResult,
        "first hardening": NotRequired[HardenResult],
        "warm start": CheckpointFields,
        "rollout": RolloutReport,
        "audit": AuditReport,
        "harden": HardenResult,
        "train": TrainResult,
        "evaluate": EvaluationResult,
        "behaviour": NotRequired[SuiteResult],
        "censorship": NotRequired[SuiteResult],
        "framing": NotRequired[SuiteResult],
        "promotion": NotRequired[ComparisonReport],
    },
)
"""The result of each stage of an iteration."""


class IterationResult(TypedDict):
    """One turn of the loop."""

    run: str
    number: int
    tasks: int
    rollouts: int
    started_from: str
    checkpoint: str
    promoted: bool
    stages: StageResults


class RunResult(TypedDict):
    """What `run` did."""

    iterations: list[IterationResult]


def iteration_result(iteration: Iteration) -> IterationResult:
    """Return a stored iteration as plain data. It is not validated, since an older version may have written it."""
    return cast(IterationResult, iteration.model_dump(exclude={"id"}))
