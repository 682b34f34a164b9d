"""A reward function in the form that TRL's `GRPOTrainer` calls. It imports nothing of TRL."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from swe_flywheel.api.rewards.grading import grade_rows
from swe_flywheel.api.rewards.submissions import Row, checked_name, read_row
from swe_flywheel.api.rewards.trainable_tasks import offer_for_training, require_unforgeable_task
from swe_flywheel.environments.sets.membership import require_set
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.agents.patch_extraction import Reply, messages_with_tool_calls
from swe_flywheel.verifiers.grading.cases import find_case
from swe_flywheel.verifiers.rollouts.predictions import UNKNOWN_MODEL
from swe_flywheel.verifiers.rollouts.submissions import RewardResult

LogMetric = Callable[[str, float], object]


class RewardFunction:
    """Grades a batch of completions when it is called. It can be pickled."""

    def __init__(self, home: Home, checkpoint: str, set_name: str | None, as_is: bool, examine: bool) -> None:
        if set_name is not None:
            require_set(home.store, set_name)
        self.__name__ = "flywheel"  # TRL names its metrics by it.
        self._home = home
        self._checkpoint = checked_name(checkpoint, "checkpoint") or UNKNOWN_MODEL
        self._set_name = set_name
        self._as_is = as_is
        self._examine = examine
        self._reported_tasks: set[str] = set()

    def __call__(
        self,
        prompts: object = None,
        completions: Sequence[Reply] = (),
        instance_id: Sequence[str | None] | None = None,
        trainer_state: object = None,
        log_metric: LogMetric | None = None,
        **other_columns: object,
    ) -> list[float | None]:
        """Return 1.0 or 0.0 for each completion, or None if it could not be graded or has no usable task."""
        if instance_id is None or isinstance(instance_id, str) or len(instance_id) != len(completions):
            raise InputError("each row of the dataset needs its task's id as `instance_id`; see `reward_dataset`")
        tasks = [read_row((task, ""), "instance_id").task for task in instance_id if task is not None]
        held_back = self._find_held_back(tasks)
        rows_by_index: dict[int, Row] = {
            index: {"task": task, "completion": reply, "trajectory": messages_with_tool_calls(reply)}
            for index, (task, reply) in enumerate(zip(instance_id, completions, strict=True))
            if task is not None and task not in held_back
        }
        author = self._author(trainer_state)
        results = grade_rows(
            self._home, rows_by_index.values(), checkpoint=author, set_name=self._set_name, examine=self._examine
        )

        errors = [result for result in results if result["verdict"] == "error"]
        if errors:
            say(f"{len(errors)} of {len(results)} completions could not be graded: {errors[0]['reasons'][0]}")
        if log_metric:  # Even if they are zero, since every process of a job must log the same names.
            log_metric("flywheel/error_rate", len(errors) / max(len(results), 1))
            log_metric("flywheel/held_back_rate", 1 - len(results) / len(tasks) if tasks else 0.0)
            if self._examine:
                proved_wrong = sum(result["examination"] == "proved wrong" for result in results)
                log_metric("flywheel/proved_wrong_rate", proved_wrong / max(len(results), 1))

        if _has_other_reward_functions(log_metric):
            rewards = _with_errors_as_means(results)
        else:
            rewards = [result["reward"] for result in results]
        rewards_by_index = dict(zip(rows_by_index, rewards, strict=True))
        return [rewards_by_index.get(index) for index in range(len(completions))]

    def _author(self, trainer_state: object) -> str | None:
        """Return the name that the rollouts are kept under: `CHECKPOINT@STEP` if the trainer gives its step."""
        step = getattr(trainer_state, "global_step", None)
        return checked_name(self._checkpoint if step is None else f"{self._checkpoint}@{step}", "checkpoint")

    def _find_held_back(self, tasks: Iterable[str]) -> set[str]:
        """Harden the fresh tasks, since a dataset may come from anywhere, and return those that are held back."""
        cases = {task: find_case(self._home.store, task, self._set_name) for task in set(tasks)}
        offer = offer_for_training(self._home, cases.values(), self._set_name, self._as_is)
        if "forgeable" in offer.ids_by_cause() and not offer.cases:
            require_unforgeable_task(self._home, self._set_name, self._as_is)
        explanations = offer.explanations()
        for task in sorted(explanations.keys() - self._reported_tasks):
            say(f"Task {task} gets no rewards, and is held back as {explanations[task]}")
        self._reported_tasks |= explanations.keys()
        return {task for task, case in cases.items() if case.task.id in explanations}


def _has_other_reward_functions(log_metric: LogMetric | None) -> bool:
    """Return whether the trainer has several reward functions. TRL's `log_metric` is a method of its trainer."""
    trainer = getattr(log_metric, "__self__", None)
    return len(getattr(trainer, "reward_funcs", ())) > 1


def _with_errors_as_means(results: Sequence[RewardResult]) -> list[float | None]:
    """Give each error its task's mean reward, and so no advantage. Beside another function, TRL counts None as 0."""
    rewards_by_task = defaultdict(list)
    for result in results:
        if result["reward"] is not None:
            rewards_by_task[result["instance_id"]].append(result["reward"])
    means = {task: fmean(rewards) for task, rewards in rewards_by_task.items()}
    return [means.get(result["instance_id"]) if result["reward"] is None else result["reward"] for result in results]
