"""The types of what `Flywheel`'s methods return, in one place for users to import.

Each is a `TypedDict`, so a result is a plain dictionary with the keys that its command prints with `--json`. They are
defined beside the code that builds them. This module imports all of that code, though neither Prefect nor torch, so
the package itself imports it only for type checking.
"""

from swe_flywheel.api.machine import StopResult
from swe_flywheel.api.rewards.trainable_tasks import PromptRow
from swe_flywheel.api.rewards.workspace import WorkspaceDiff, WorkspaceStep
from swe_flywheel.api.rollouts import LabelResult, ReviewItem, ReviewQueue
from swe_flywheel.api.sources import SourceLogResult
from swe_flywheel.api.tasks import CheckoutResult, ShownTask
from swe_flywheel.api.verifiers import AddTestResult, RollbackResult
from swe_flywheel.environments.sources.diagnostics import ShellResult, SourceSummary
from swe_flywheel.flows.exchange.exporting import ExportResult
from swe_flywheel.flows.exchange.images import ImagesResult
from swe_flywheel.flows.exchange.importing import ImportResult
from swe_flywheel.flows.maintenance.gc import GcResult
from swe_flywheel.flows.maintenance.status import HomeStatus
from swe_flywheel.flows.report.page import ReportResult
from swe_flywheel.flows.results import HardenResult, IterationResult, MineResult, RunResult, TrainResult
from swe_flywheel.infra.doctor import DoctorReport
from swe_flywheel.trainer.checkpoints.export import ExportedCheckpoint
from swe_flywheel.trainer.checkpoints.manual_promotion import PromotionChange, RecordedDecision
from swe_flywheel.trainer.checkpoints.registry import ListedCheckpoint
from swe_flywheel.trainer.evaluation.heldout import EvaluationResult
from swe_flywheel.trainer.rl.rollouts import RolloutReport
from swe_flywheel.trainer.suites.run import BehaviourResult, CensorshipResult, FramingResult, SuiteResult
from swe_flywheel.verifiers.audit.replay import ReplayResult
from swe_flywheel.verifiers.audit.report import AuditReport
from swe_flywheel.verifiers.audit.review_queue import RolloutDetails, RolloutSummary
from swe_flywheel.verifiers.frozen_sets import FrozenSet, SetSummary
from swe_flywheel.verifiers.hardening.version_diff import VerifierDetails, VerifierDiff
from swe_flywheel.verifiers.intervals import Rate
from swe_flywheel.verifiers.rollouts.error_rates import Measurement
from swe_flywheel.verifiers.rollouts.submissions import GradeResult, PredictionResult, RewardResult
from swe_flywheel.verifiers.task_views import TaskSummary

__all__ = [
    "AddTestResult",
    "AuditReport",
    "BehaviourResult",
    "CensorshipResult",
    "CheckoutResult",
    "DoctorReport",
    "EvaluationResult",
    "ExportResult",
    "ExportedCheckpoint",
    "FramingResult",
    "FrozenSet",
    "GcResult",
    "GradeResult",
    "HardenResult",
    "HomeStatus",
    "ImagesResult",
    "ImportResult",
    "IterationResult",
    "LabelResult",
    "ListedCheckpoint",
    "Measurement",
    "MineResult",
    "PredictionResult",
    "PromotionChange",
    "PromptRow",
    "Rate",
    "RecordedDecision",
    "ReplayResult",
    "ReportResult",
    "ReviewItem",
    "ReviewQueue",
    "RewardResult",
    "RollbackResult",
    "RolloutDetails",
    "RolloutReport",
    "RolloutSummary",
    "RunResult",
    "SetSummary",
    "ShellResult",
    "ShownTask",
    "SourceLogResult",
    "SourceSummary",
    "StopResult",
    "SuiteResult",
    "TaskSummary",
    "TrainResult",
    "VerifierDetails",
    "VerifierDiff",
    "WorkspaceDiff",
    "WorkspaceStep",
]
