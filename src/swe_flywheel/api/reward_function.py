"""A reward function in the form that TRL's `GRPOTrainer` calls. It imports nothing of TRL."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from swe_flywheel.api.base import Json
from swe_flywheel.api.submissions import Row, read_row
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.agents.patch_extraction import Reply, tool_calls_in

if TYPE_CHECKING:
    from swe_flywheel.api.rewarding import Rewarding


class RewardFunction:
    """1.0 or 0.0 for each completion. None for one that we could not grade, or whose task is held back or absent."""

    def __init__(self, flywheel: "Rewarding", checkpoint: str, set_name: str | None, as_is: bool) -> None:
        self.__name__ = "flywheel"  # TRL names its metrics by it.
        self._flywheel, self._checkpoint, self._set, self._as_is = flywheel, checkpoint, set_name, as_is
        self._reported: set[str] = set()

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
        named = [read_row((task, ""), "instance_id").task for task in instance_id if task is not None]
        held = self._held_back(named)
        rows: dict[int, Row] = {
            index: {"task": task, "completion": reply, "trajectory": tool_calls_in(reply)}
            for index, (task, reply) in enumerate(zip(instance_id, completions, strict=True))
            if task is not None and task not in held
        }
        step = getattr(trainer_state, "global_step", None)
        checkpoint = self._checkpoint if step is None else f"{self._checkpoint}@{step}"
        results = self._flywheel.grade([*rows.values()], checkpoint=checkpoint, set=self._set)
        if errors := [one for one in results if one["verdict"] == "error"]:
            say(f"{len(errors)} of {len(results)} completions could not be graded: {errors[0]['reasons'][0]}")
        if log_metric:  # Always, since every process of a job must log the same names.
            log_metric("flywheel/error_rate", len(errors) / max(len(results), 1))
            log_metric("flywheel/held_back_rate", 1 - len(rows) / len(named) if named else 0.0)
        rewards = {index: one["reward"] for index, one in zip(rows, results, strict=True)}
        if len(getattr(getattr(log_metric, "__self__", None), "reward_funcs", ())) > 1:
            rewards = dict(zip(rows, _errors_as_means(results), strict=True))
        return [rewards.get(index) for index in range(len(completions))]

    def _held_back(self, tasks: Iterable[str]) -> set[str]:
        """Harden the fresh tasks, since a dataset may come from anywhere, and return those that are held back."""
        cases = {task: self._flywheel._case(task, self._set) for task in set(tasks)}
        offer = self._flywheel._offer(cases.values(), self._set, self._as_is)
        if "forgeable" in offer.ids_by_cause() and not offer.cases:
            self._flywheel._require_unforgeable(self._set, self._as_is)
        held = offer.explanations()
        for task in sorted(held.keys() - self._reported):
            say(f"Task {task} gets no rewards, and is held back as {held[task]}")
        self._reported |= held.keys()
        return {task for task, case in cases.items() if case.task.id in held}


def _errors_as_means(results: Sequence[Json]) -> list[float | None]:
    """Give each error its task's mean reward, and so no advantage. Beside another function, TRL counts None as 0."""
    graded: dict[str, list[float]] = {}
    for result in results:
        if result["reward"] is not None:
            graded.setdefault(result["instance_id"], []).append(result["reward"])
    means = {task: fmean(rewards) for task, rewards in graded.items()}
    return [means.get(result["instance_id"]) if result["reward"] is None else result["reward"] for result in results]
