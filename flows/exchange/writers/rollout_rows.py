"""The format `rollouts`: a row for each rollout, with all that it takes to compute its reward and advantage again.

Each row is also a SWE-bench prediction.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from swe_flywheel.flows.exchange.rows import patch_text, write_rows
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, RowFields, Written
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.records import Reward
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.grades_and_labels import current_grades, current_labels

_ROLLOUT_FIELDS = {"id", "task", "origin", "group"}
_ATTEMPT_FIELDS = {"checkpoint", "effort", "cost", "hint"}
_REWARD_FIELDS = {"checkpoint", "group", "step", "effort", "success", "cost", "reward", "trainable_tokens", "advantage"}
_MARKER_FIELDS = {"origin", "label_source", "verifier_version", "model_patch"}
_OTHER_FIELDS = {"instance_id", "model_name_or_path", "verdict", "forgeable", "label", "flags"}
_OTHER_FIELDS |= {"lambda", "trained_version", "trainings"}


def write(job: ExportJob) -> Written:
    """Write a row for each rollout of the job's tasks."""
    count = write_rows((row for _, row in rollout_rows(job.home, job.cases)), job.out)
    return Written(job.cases, details={"rollouts": count})


def rollout_rows(home: Home, cases: Sequence[Case]) -> Iterator[tuple[Rollout, dict[str, Any]]]:
    """Yield each rollout of these tasks that is no probe, with its row.

    A rollout that several jobs trained on has the latest job's figures, and lists all of them under `trainings`.
    """
    rewards = defaultdict(list)
    for reward in home.store.find(Reward):
        rewards[reward.rollout].append(reward)
    for case in cases:
        grades = current_grades(home.store, case)
        labels = current_labels(home.store, case.task.id)
        for rollout in home.store.find(Rollout, task=case.task.id, origin=["model", "prediction"]):
            grade, label = grades.get(rollout.id), labels.get(rollout.id)
            row = {
                **rollout.model_dump(include=_ROLLOUT_FIELDS),
                "instance_id": rollout.task,
                "model_name_or_path": rollout.author,
                "model_patch": patch_text(home.blobs.get(rollout.patch)),
                "verdict": grade.verdict if grade else None,
                "verifier_version": case.verifier.version,
                "forgeable": case.verifier.forgeable,
                "label": label.label if label else None,
                "label_source": label.source if label else None,
                "flags": [flag.model_dump() for flag in rollout.flags],
            }
            if rollout.attempt:
                row |= rollout.attempt.model_dump(include=_ATTEMPT_FIELDS)
            if trainings := list(map(_training_fields, rewards[rollout.id])):
                row |= {**trainings[-1], "trainings": trainings}
            yield rollout, row


def _training_fields(reward: Reward) -> dict[str, Any]:
    """Return the fields that say what one job's training made of a rollout."""
    renamed = {"lambda": reward.cost_weight, "trained_version": reward.verifier_version}
    return reward.model_dump(include=_REWARD_FIELDS) | renamed


FORMAT = ExportFormat(
    write,
    is_folder=False,
    holds_tasks=False,
    row_fields=RowFields(
        _MARKER_FIELDS, _MARKER_FIELDS | _ROLLOUT_FIELDS | _ATTEMPT_FIELDS | _REWARD_FIELDS | _OTHER_FIELDS
    ),
)
