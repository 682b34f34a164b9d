"""The agents for small models, which reply with an edit and run no commands.

`SingleTurnAgent` replies once. `RetryAgent` may end a reply with CHECK, which costs time, and then try again.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import NamedTuple

from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.training import EFFORTS, Effort, Hint
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt, token_budget
from swe_flywheel.trainer.agents.episode import Episode, ExampleStep, PromptAndBudget, Reaction
from swe_flywheel.trainer.sampling.protocol import Completion, Message
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import SealedCheck

ASKS_FOR_A_CHECK = re.compile(r"(?:\A|\n)[ \t]*CHECK\s*\Z")
_CHECK_TOKENS = 4
"""Added to a reply's budget for the line that asks for a check."""
_SHOWN_CHARACTERS = 30
"""How much of a wrong result the model is shown."""


class EditCheck(NamedTuple):
    """The outcome of running the statement's examples on an edit."""

    fault: str | None
    """What is still wrong, worded to follow "it". None if every example passes."""
    seconds: float


@dataclass
class _EditEpisode:
    """An attempt in which each reply replaces the previous edit."""

    prompt: EditPrompt
    check: Callable[[bytes], EditCheck] | None = None
    patch: bytes = b""
    actions = ()

    def react(self, reply: Completion, turns_left: int, context_left: int) -> Reaction:
        """Take the reply's edit as the patch. The episode goes on only if it asks for a check, and that fails."""
        if not self.check:
            self.patch = self.prompt.patch_from(reply.text)
            return Reaction()
        edit, wants_check = ASKS_FOR_A_CHECK.subn("", reply.text)
        self.patch = self.prompt.patch_from(edit)
        if not (wants_check and turns_left):
            return Reaction()
        fault, seconds = self.check(self.patch)
        return Reaction(_retry_messages(fault, turns_left - 1) if fault else (), seconds)

    def finish(self) -> None:
        """Do nothing, since each reply has settled the patch."""


def _retry_messages(fault: str, checks_left: int) -> list[Message]:
    return [{"role": "user", "content": f"No: it {fault}. Try again. Checks: {checks_left}"}]


class SingleTurnAgent:
    """An `Agent` that replies once, with an edit."""

    def __init__(self, prompt: EditPrompt, hint: Hint) -> None:
        self._prompt = prompt
        self._hint = hint

    def prompt_and_budget(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        """Return the prompt and a budget of one turn. The effort and `share` scale its tokens."""
        tokens = round(share * token_budget(self._hint, effort))
        return PromptAndBudget(self._prompt.messages(effort), turns=1, reply_tokens=tokens, total_tokens=tokens)

    def start_episode(self) -> Episode:
        """Start an attempt that ends after its first reply."""
        return _EditEpisode(self._prompt)

    def worked_example(self, effort: Effort, rng: Random) -> list[ExampleStep]:
        """Return a worked example whose only reply is the gold fix."""
        return [ExampleStep(self._prompt.gold_reply())]


def shown_examples(case: Case) -> list[SealedCheck]:
    """Return the sealed checks that the statement shows with their results. Running them reveals nothing hidden."""
    statement = case.verifier.statement
    return [check for check in case.verifier.sealed if check.expected and f"```python\n{check.call}\n```" in statement]


class RetryAgent:
    """An `Agent` that may check its edit against the statement's examples, and try again if one fails.

    If the statement has no examples, no check is offered.
    """

    def __init__(self, home: Home, case: Case, prompt: EditPrompt, hint: Hint) -> None:
        self._home = home
        self._case = case
        self._prompt = prompt
        self._hint = hint
        self._examples = shown_examples(case)
        self._checked: dict[bytes, EditCheck] = {}

    def prompt_and_budget(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        """Return the prompt, which offers 1, 2 or 4 checks by effort, times `share`, and a budget to match."""
        checks = int(share * 2 ** EFFORTS.index(effort)) if self._examples else 0
        system, request = self._prompt.messages(effort)
        system["content"] += f"\nEnd with a line CHECK to test a fix. Checks: {checks}"
        tokens = token_budget(self._hint, effort) + _CHECK_TOKENS
        turns = checks + 1
        return PromptAndBudget([system, request], turns, reply_tokens=tokens, total_tokens=tokens * turns)

    def start_episode(self) -> Episode:
        """Start an attempt that may ask for checks."""
        return _EditEpisode(self._prompt, self.check)

    def worked_example(self, effort: Effort, rng: Random) -> list[ExampleStep]:
        """Return a worked example that ends with the gold fix.

        Half of them ask for a check, so that RL has both habits to choose from. A quarter first show a failed try,
        which is not trained on.
        """
        checks_left = self.prompt_and_budget(effort).turns - 1
        steps = []
        if checks_left and rng.random() < 0.25 and (fault := self.check(b"").fault):
            checks_left -= 1
            failed_try = f"{self._prompt.unchanged_reply()}\nCHECK"
            steps.append(ExampleStep(failed_try, _retry_messages(fault, checks_left), taught=False))
        fix = self._prompt.gold_reply()
        if checks_left and rng.random() < 0.5:
            fix += "\nCHECK"
        return [*steps, ExampleStep(fix)]

    def check(self, patch: bytes) -> EditCheck:
        """Run the statement's examples on a patch. Equal patches are run once, and each is charged the full time."""
        if patch not in self._checked:
            self._checked[patch] = self._run_examples(patch)
        return self._checked[patch]

    def _run_examples(self, patch: bytes) -> EditCheck:
        try:
            tree = self._task.graded_tree(patch)
        except PatchError:
            return EditCheck("has an edit that does not fit", 0.0)
        observer = self._task.observer()
        began = time.monotonic()
        results = observer.observe(tree, [example.call for example in self._examples]).calls
        seconds = time.monotonic() - began
        for example in self._examples:
            if example.call not in results:
                return EditCheck("does not finish", seconds)
            if not example.accepts(results[example.call]):
                return EditCheck(results[example.call].describe(_SHOWN_CHARACTERS), seconds)
        return EditCheck(None, seconds)

    @cached_property
    def _task(self) -> TaskContext:
        """The task's trees, loaded only if a check is asked for."""
        return TaskContext.load(self._home, self._case)
