"""What other trainers use: prompts, a reward function and workspaces."""

from typing import get_args

from swe_flywheel.api.base import Json, positive
from swe_flywheel.api.grading import Grading
from swe_flywheel.api.reward_function import RewardFunction
from swe_flywheel.api.submissions import checked_name
from swe_flywheel.api.workspace import Workspace
from swe_flywheel.environments.sets import DEFAULT_SET, require_set
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings import Split
from swe_flywheel.infra.text import choice
from swe_flywheel.trainer.curriculum import trainable_cases, training_split
from swe_flywheel.trainer.prompts import prompt_for
from swe_flywheel.verifiers.cases import Case, active_cases
from swe_flywheel.verifiers.predictions import UNKNOWN_MODEL


class Rewarding(Grading):
    def reward_function(self, checkpoint: str = UNKNOWN_MODEL, *, set: str | None = None) -> RewardFunction:
        """For TRL's `reward_funcs`. Completions are kept as rollouts of `CHECKPOINT@STEP`."""
        if set is not None:
            require_set(self._home.store, set)
        return RewardFunction(self, checked_name(checkpoint, "checkpoint") or UNKNOWN_MODEL, set)

    def reward_dataset(
        self, *, set: str = DEFAULT_SET, split: str = "train", chat: bool = True, context_tokens: int | None = None
    ) -> list[Json]:
        """Rows for `Dataset.from_list`. A prompt is a list of messages, or without `chat` plain text."""
        positive(context_tokens=context_tokens)
        rows = []
        for case in self._split(set, split):
            text = prompt_for(self._home, case, context_tokens or self._home.settings.model.context_tokens)
            rows.append({"prompt": [{"role": "user", "content": text}] if chat else text, "instance_id": case.task.id})
        return rows

    def workspace(self, task: str, *, checkpoint: str | None = None, set: str | None = None) -> Workspace:
        """Open a task for an agent that runs commands. It is graded by the verifier whose statement it got."""
        return Workspace(self._home, self._case(task, set), checked_name(checkpoint, "checkpoint") or UNKNOWN_MODEL)

    def _split(self, set_name: str, split: str) -> list[Case]:
        if (split := choice(split, get_args(Split), "split")) == "train":
            return training_split(trainable_cases(self._home, set_name))
        if cases := [case for case in active_cases(self._home.store, set_name) if case.task.split == split]:
            return cases
        raise InputError(f"the set {set_name!r} has no active task in the {split} split; mine more tasks")
