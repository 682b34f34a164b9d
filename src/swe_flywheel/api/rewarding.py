"""What other trainers use: prompts, a reward function and workspaces."""

from collections.abc import Iterable
from typing import get_args

from swe_flywheel.api.base import Json, positive
from swe_flywheel.api.grading import Grading
from swe_flywheel.api.reward_function import RewardFunction
from swe_flywheel.api.submissions import checked_name
from swe_flywheel.api.workspace import Workspace
from swe_flywheel.environments.records import Member
from swe_flywheel.environments.sets.membership import DEFAULT_SET, require_set
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import Split
from swe_flywheel.infra.text import choice, some
from swe_flywheel.trainer.agents.external_prompts import prompt_for
from swe_flywheel.trainer.rl.curriculum import fit_for_training, trainable_cases
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.readiness import EXPLANATIONS, Offer, offer_cases, offer_set
from swe_flywheel.verifiers.rollouts.predictions import UNKNOWN_MODEL
from swe_flywheel.verifiers.task_views import trust_fields


class Rewarding(Grading):
    """Each method hardens fresh tasks first, unless given `as_is`, and holds back those that cannot bear training."""

    def reward_function(
        self, checkpoint: str = UNKNOWN_MODEL, *, set: str | None = None, as_is: bool = False
    ) -> RewardFunction:
        """For TRL's `reward_funcs`. Completions are kept as rollouts of `CHECKPOINT@STEP`."""
        if set is not None:
            require_set(self._home.store, set)
        return RewardFunction(self, checked_name(checkpoint, "checkpoint") or UNKNOWN_MODEL, set, as_is)

    def reward_dataset(
        self,
        *,
        set: str = DEFAULT_SET,
        split: str = "train",
        chat: bool = True,
        context_tokens: int | None = None,
        as_is: bool = False,
    ) -> list[Json]:
        """Rows for `Dataset.from_list`. A prompt is a list of messages, or without `chat` plain text."""
        positive(context_tokens=context_tokens)
        rows = []
        for case, fields in self._listed(set, split, as_is):
            text = prompt_for(self._home, case, context_tokens or self._home.settings.model.context_tokens)
            rows.append({"prompt": [{"role": "user", "content": text}] if chat else text} | fields)
        return rows

    def workspace(
        self, task: str, *, checkpoint: str | None = None, set: str | None = None, as_is: bool = False
    ) -> Workspace:
        """Open a task for an agent that runs commands. It is graded by the verifier whose statement it got."""
        author = checked_name(checkpoint, "checkpoint") or UNKNOWN_MODEL
        (case,) = self._offer([self._case(task, set)], set, as_is).take()
        return Workspace(self._home, case, author)

    def _listed(self, set_name: str, split: str, as_is: bool) -> list[tuple[Case, Json]]:
        """The tasks that a trainer may draw on, each with the fields that every list of them has."""
        split = choice(split, get_args(Split), "split")
        cases = trainable_cases(self._home, on_threads, set_name, as_is, split).take()
        trust = trust_fields(self._home.store, cases)
        return [(case, {"instance_id": case.task.id} | trust[case.task.id]) for case in cases]

    def _offer(self, cases: Iterable[Case], set_name: str | None, as_is: bool) -> Offer:
        return fit_for_training(self._home, offer_cases(self._home, on_threads, cases, set_name, as_is))

    def _require_unforgeable(self, set_name: str | None, as_is: bool) -> None:
        """Raise if the set, or else the whole home, has only forgeable tasks, so that no reward could ever come."""
        store = self._home.store
        names = [set_name] if set_name else store.tally(Member, "set")
        cases = {case.task.id: case for name in names for case in active_cases(store, name)}
        if all(case.verifier.forgeable for case in cases.values()):
            self._offer(cases.values(), set_name, as_is).take()

    def _harden_named(self, tasks: Iterable[str], set_name: str | None) -> None:
        """Harden what a request names, which may have been mined since the service started. Raise if that fails."""
        try:
            cases = [self._case(task, set_name) for task in {*tasks}]
        except InputError:  # Grading reports an unknown task, with its row.
            return
        if failed := self._offer(cases, set_name, as_is=False).ids_by_cause().get("not hardened"):
            raise FlywheelError(f"nothing was graded, because for {some(failed)} {EXPLANATIONS['not hardened']}")

    def _harden_every_set(self) -> None:
        """As the service starts, so that a client that comes after it waits for no hardening."""
        for name in self._home.store.tally(Member, "set"):
            if summary := fit_for_training(self._home, offer_set(self._home, on_threads, name, as_is=False)).summary():
                say(f"Set {name}: {summary}")
