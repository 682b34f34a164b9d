"""Rollouts as rows, with all that it takes to compute the recipe again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from swe_flywheel.flows.exchange.rows import as_text
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.records import Reward
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import current_grades, current_labels


def rollout_rows(home: Home, cases: Sequence[Case]) -> Iterator[tuple[Rollout, dict[str, Any]]]:
    """Probes are left out. A rollout that several jobs trained on has the latest one's figures, and lists all."""
    rewards = defaultdict(list)
    for reward in home.store.find(Reward):
        rewards[reward.rollout].append(reward)
    for case in cases:
        grades, labels = current_grades(home.store, case), current_labels(home.store, case.task.id)
        for one in home.store.find(Rollout, task=case.task.id, origin=["model", "prediction"]):
            grade, label, trained = grades.get(one.id), labels.get(one.id), list(map(_training, rewards[one.id]))
            row = {
                **one.model_dump(include={"id", "task", "origin", "group"}),
                "instance_id": one.task,
                "model_name_or_path": one.author,
                "model_patch": as_text(home.blobs.get(one.patch)),
                "verdict": grade and grade.verdict,
                "verifier_version": case.verifier.version,
                "forgeable": case.verifier.forgeable,
                "label": label and label.label,
                "label_source": label and label.source,
                "flags": [flag.model_dump() for flag in one.flags],
                **(one.attempt.model_dump(include={"checkpoint", "effort", "cost", "hint"}) if one.attempt else {}),
            }
            yield one, row | (trained[-1] | {"trainings": trained} if trained else {})


def _training(reward: Reward) -> dict[str, Any]:
    same = {"checkpoint", "group", "step", "effort", "success", "cost", "reward", "trainable_tokens", "advantage"}
    return reward.model_dump(include=same) | {"lambda": reward.cost_weight, "trained_version": reward.verifier_version}
