"""The agent for capable models: it gets the statement and a shell, and its patch is what the files end up as."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from swe_flywheel.environments.execution.agent_shell import Shell, Turn, Work
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import EFFORTS, Effort, ModelSettings
from swe_flywheel.trainer.agents.episode import Episode, ExampleStep, PromptAndBudget, Reaction
from swe_flywheel.trainer.agents.tool_calls import BASH, Call, capped, fenced_calls, tool_calls
from swe_flywheel.trainer.sampling.protocol import Completion, Message
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.trajectories.parsing import Action

_CALLS_PER_REPLY = 8
_APPROACH: dict[Effort, str] = {
    "medium": "Find the cause, make the smallest fix, and stop.",
    "high": "Find the cause, fix it, and run the tests that are near it.",
    "max": "Reproduce the problem, fix its cause, try the edge cases, and run the tests.",
}
_FORMS = {"text": "one command in a ```bash block", "tools": "a call of the bash tool"}
_SYSTEM = """Effort: {effort}. {approach}
You are changing the project in /work. Act by replying with {form}; you will get its output. Each command has a new \
shell, with no network, and only the files under /work last. When you have finished, reply with no command. You have \
{turns} replies."""


class ShellAgent:
    def __init__(self, home: Home, case: Case) -> None:
        self._home, self._case, self._settings = home, case, home.settings.model
        self._lock, self._opened = threading.Lock(), list[Shell]()

    def brief(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        scale, actions = share * 2 ** EFFORTS.index(effort), self._settings.actions
        turns = max(1, round(scale * self._settings.turns))
        system = _SYSTEM.format(effort=effort, approach=_APPROACH[effort], form=_FORMS[actions], turns=turns)
        messages = [{"role": "system", "content": system}, {"role": "user", "content": self._case.verifier.statement}]
        tokens = self._settings.output_tokens
        return PromptAndBudget(messages, turns, tokens, max(1, round(scale * tokens)), [BASH] * (actions == "tools"))

    def begin(self) -> Episode:
        return _Session(self._shell, self._settings)

    def lesson(self, effort: Effort, chance: Random) -> list[ExampleStep]:
        """It teaches the form of a command, and nothing about finding a fault."""
        patch = self._home.blobs.get(self._case.task.gold_patch).decode(errors="replace")
        command = f"git apply <<'END_OF_PATCH'\n{patch}END_OF_PATCH"
        call = json.dumps({"name": "bash", "arguments": {"command": command}})
        reply = f"```bash\n{command}\n```" if self._settings.actions == "text" else f"<tool_call>\n{call}\n</tool_call>"
        return [
            ExampleStep(reply, [_answer(self._settings, Call(command), _told(Turn(0, "", None), 0))]),
            ExampleStep("Done."),
        ]

    def _shell(self) -> Shell:
        with self._lock:
            if not self._opened:
                self._opened = [Shell(self._home, self._case.environment, visible_tree(self._home, self._case.task))]
        return self._opened[0]


@dataclass
class _Session:
    open_shell: Callable[[], Shell]
    settings: ModelSettings
    work: Work | None = None
    actions: list[Action] = field(default_factory=list)

    @property
    def patch(self) -> bytes:
        return self.work.patch if self.work else b""

    def react(self, reply: Completion, turns_left: int, room: int) -> Reaction:
        calls = fenced_calls(reply.text) if self.settings.actions == "text" else tool_calls(reply)
        work, answers, seconds, commands = self.work, [], 0.0, []
        # As if each character were a token, so that one long output does not take the last of the context.
        limit = min(self.settings.output_characters, max(room, 0) // (2 * len(calls) or 1))
        for number, call in enumerate(calls):
            told = f"Nothing ran: that was cut off, malformed or one too many. Use {_FORMS[self.settings.actions]}."
            if call.command is not None and number < _CALLS_PER_REPLY:
                shell, began = self.open_shell(), time.monotonic()
                work, turn = shell.run(work or shell.first, call.command, self.settings.command_seconds)
                told, seconds = _told(turn, limit), seconds + time.monotonic() - began
                commands.append(call.command)
            answers.append(_answer(self.settings, call, told))
        self.work = work
        self.actions += [Action(step, command) for step, command in enumerate(commands, len(self.actions) + 1)]
        return Reaction(answers, seconds)


def _told(turn: Turn, limit: int) -> str:
    status = f"Stopped at the limit on {turn.exceeded}" if turn.exceeded else f"Exit status {turn.status}"
    undone = f". Its changes were undone: {turn.discarded}" if turn.discarded else ""
    return f"{status}{undone}\n{capped(turn.output, limit)}".rstrip()


def _answer(settings: ModelSettings, call: Call, text: str) -> Message:
    if settings.actions == "text":
        return {"role": "user", "content": text}
    return {"role": "tool", "content": text, **({"tool_call_id": call.id} if call.id else {})}
