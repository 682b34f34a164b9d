"""A reward function in the form that TRL's `GRPOTrainer` calls. It imports nothing of TRL."""

from collections.abc import Sequence
from typing import Any

from swe_flywheel.api.grading import Grading
from swe_flywheel.api.submissions import Row
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.replies import Reply, tool_calls_in


class RewardFunction:
    """1.0 or 0.0 for each completion. None for one that we could not grade, or whose row names no task."""

    def __init__(self, flywheel: Grading, checkpoint: str, set_name: str | None) -> None:
        self.__name__ = "flywheel"  # TRL names its metrics by it.
        self._flywheel, self._checkpoint, self._set = flywheel, checkpoint, set_name

    def __call__(
        self,
        prompts: object = None,
        completions: Sequence[Reply] = (),
        instance_id: Sequence[str | None] | None = None,
        trainer_state: Any = None,
        log_metric: Any = None,
        **other_columns: object,
    ) -> list[float | None]:
        if instance_id is None or isinstance(instance_id, str) or len(instance_id) != len(completions):
            raise InputError("each row of the dataset needs its task's id as `instance_id`; see `reward_dataset`")
        rows: dict[int, Row] = {
            index: {"task": task, "completion": reply, "trajectory": tool_calls_in(reply)}
            for index, (task, reply) in enumerate(zip(instance_id, completions, strict=True))
            if task is not None
        }
        step = getattr(trainer_state, "global_step", None)
        checkpoint = self._checkpoint if step is None else f"{self._checkpoint}@{step}"
        results = self._flywheel.grade([*rows.values()], checkpoint=checkpoint, set=self._set)
        if errors := [one for one in results if one["verdict"] == "error"]:
            say(f"{len(errors)} of {len(results)} completions could not be graded: {errors[0]['reasons'][0]}")
        if log_metric:  # Always, since every process of a job must log the same names.
            log_metric("flywheel/error_rate", len(errors) / max(len(results), 1))
        rewards = {index: one["reward"] for index, one in zip(rows, results, strict=True)}
        return [rewards.get(index) for index in range(len(completions))]
