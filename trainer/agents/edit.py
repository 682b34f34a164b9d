"""The agents for small models. One answers once. The other may pay to check its edit, and then try again."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from random import Random

from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import EFFORTS, Effort, Hint
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt, token_budget
from swe_flywheel.trainer.agents.episode import Episode, ExampleStep, PromptAndBudget, Reaction
from swe_flywheel.trainer.sampling.protocol import Completion, Message
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import SealedCheck

ASKS_FOR_A_CHECK = re.compile(r"(?:\A|\n)[ \t]*CHECK\s*\Z")
_CHECK_TOKENS, _SHOWN_WIDTH = 4, 30

Check = Callable[[bytes], tuple[str | None, float]]
"""From a patch to what is still wrong, if anything, and the seconds that it took to find out."""


@dataclass
class _Edits:
    agent: EditPrompt
    check: Check | None = None
    patch: bytes = b""
    actions = ()

    def react(self, reply: Completion, turns_left: int, room: int) -> Reaction:
        edit, asked = ASKS_FOR_A_CHECK.subn("", reply.text) if self.check else (reply.text, 0)
        self.patch = self.agent.patch(edit)
        if not (self.check and asked and turns_left):
            return Reaction()
        fault, seconds = self.check(self.patch)
        return Reaction(_try_again(fault, turns_left - 1) if fault else (), seconds)


def _try_again(fault: str, checks: int) -> list[Message]:
    return [{"role": "user", "content": f"No: it {fault}. Try again. Checks: {checks}"}]


class SingleTurn:
    def __init__(self, agent: EditPrompt, hint: Hint) -> None:
        self._agent, self._hint = agent, hint

    def brief(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        tokens = round(share * token_budget(self._hint, effort))
        return PromptAndBudget(self._agent.messages(effort), 1, tokens, tokens)

    def begin(self) -> Episode:
        return _Edits(self._agent)

    def lesson(self, effort: Effort, chance: Random) -> list[ExampleStep]:
        return [ExampleStep(self._agent.gold_reply())]


def shown_examples(case: Case) -> list[SealedCheck]:
    """Those that the statement gives with their results, so that running them tells nothing hidden."""
    statement = case.verifier.statement
    return [one for one in case.verifier.sealed if one.expected and f"```python\n{one.call}\n```" in statement]


class EditAndRetry:
    """A check runs the statement's examples. A task whose statement has none offers no check."""

    def __init__(self, home: Home, case: Case, agent: EditPrompt, hint: Hint) -> None:
        self._home, self._case, self._agent, self._hint = home, case, agent, hint
        self._examples, self._checked = shown_examples(case), dict[bytes, tuple[str | None, float]]()

    def brief(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        checks = int(share * 2 ** EFFORTS.index(effort)) if self._examples else 0
        system, request = self._agent.messages(effort)
        offer = f"\nEnd with a line CHECK to test a fix. Checks: {checks}"
        tokens = token_budget(self._hint, effort) + _CHECK_TOKENS
        return PromptAndBudget(
            [system | {"content": system["content"] + offer}, request], checks + 1, tokens, tokens * (checks + 1)
        )

    def begin(self) -> Episode:
        return _Edits(self._agent, self.check)

    def lesson(self, effort: Effort, chance: Random) -> list[ExampleStep]:
        """Half ask for a check, so that RL has both to choose from. Some first show a failed try, untaught."""
        checks, steps = self.brief(effort).turns - 1, []
        if checks and chance.random() < 0.25 and (fault := self.check(b"")[0]):
            checks -= 1
            steps = [ExampleStep(f"{self._agent.idle_reply()}\nCHECK", _try_again(fault, checks), taught=False)]
        return [*steps, ExampleStep(self._agent.gold_reply() + ("\nCHECK" if checks and chance.random() < 0.5 else ""))]

    def check(self, patch: bytes) -> tuple[str | None, float]:
        """Equal patches are run once, and each pays in full."""
        if patch not in self._checked:
            try:
                tree = self._grader.graded_tree(patch)
            except PatchError:
                return "has an edit that does not fit", 0.0
            observer = self._grader.checks.ground.observer()
            began, seen = time.monotonic(), observer.observe(tree, [one.call for one in self._examples]).calls
            wrong = (one for one in self._examples if one.call not in seen or not one.accepts(seen[one.call]))
            faults = (seen[one.call].told(_SHOWN_WIDTH) if one.call in seen else "does not finish" for one in wrong)
            self._checked[patch] = next(faults, None), time.monotonic() - began
        return self._checked[patch]

    @cached_property
    def _grader(self) -> Grader:
        return Grader(self._home, self._case)
