"""The agent for capable models. It gets the statement and a shell, and its patch is what it changes in the files."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from random import Random

from swe_flywheel.environments.execution.agent_shell import CommandResult, Shell, open_shell
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.training import EFFORTS, Effort, ModelSettings
from swe_flywheel.infra.text import shorten_output
from swe_flywheel.trainer.agents.episode import Episode, ExampleStep, PromptAndBudget, Reaction
from swe_flywheel.trainer.agents.tool_calls import BASH, BashCall, fenced_calls, tool_calls
from swe_flywheel.trainer.sampling.protocol import Completion, Message
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.trajectories.parsing import Action
from swe_flywheel.verifiers.trajectories.steps import NOTHING_RAN, STOPPED_AT_LIMIT

_CALLS_PER_REPLY = 8
APPROACH: dict[Effort, str] = {
    "medium": "Find the cause, make the smallest fix, and stop.",
    "high": "Find the cause, fix it, and run the tests that are near it.",
    "max": "Reproduce the problem, fix its cause, try the edge cases, and run the tests.",
}
_FORMS = {"text": "one command in a ```bash block", "tools": "a call of the bash tool"}
_CUT_OFF = "Your reply was cut off before it had a command. Go on, more briefly."
_SYSTEM = """Effort: {effort}. {approach}
You are changing the project in /work. Act by replying with {form}; you will get its output. All commands run in one \
shell, with no network. When you have finished, reply with no command. You have \
{turns} replies."""


def shell_budget(settings: ModelSettings, effort: Effort, share: float) -> PromptAndBudget:
    """Return a budget with no messages. Each effort doubles the turns and total tokens, and `share` scales them."""
    scale = share * 2 ** EFFORTS.index(effort)
    turns = max(1, round(scale * settings.turns))
    return PromptAndBudget([], turns, settings.output_tokens, max(1, round(scale * settings.output_tokens)))


class ShellAgent:
    """An `Agent` whose replies hold shell commands, which run in a sandbox with the task's files."""

    def __init__(self, home: Home, case: Case) -> None:
        self._home = home
        self._case = case
        self._settings = home.settings.model

    def prompt_and_budget(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        """Return the prompt and the budget."""
        actions = self._settings.actions
        budget = shell_budget(self._settings, effort, share)
        system = _SYSTEM.format(effort=effort, approach=APPROACH[effort], form=_FORMS[actions], turns=budget.turns)
        messages = [Message(role="system", content=system), Message(role="user", content=self._case.verifier.statement)]
        return budget._replace(messages=messages, tools=[BASH] if actions == "tools" else [])

    def start_episode(self) -> Episode:
        """Start an attempt on the task's unchanged files."""
        return _ShellEpisode(partial(open_shell, self._home, self._case.environment, self._case.task), self._settings)

    def worked_example(self, effort: Effort, rng: Random) -> list[ExampleStep]:
        """Return a worked example that applies the gold patch. It teaches the form of a command, and nothing more."""
        patch = self._home.blobs.get(self._case.task.gold_patch).decode(errors="replace")
        command = f"git apply <<'END_OF_PATCH'\n{patch}END_OF_PATCH"
        if self._settings.actions == "text":
            reply = f"```bash\n{command}\n```"
        else:
            call = json.dumps({"name": "bash", "arguments": {"command": command}})
            reply = f"<tool_call>\n{call}\n</tool_call>"
        answer = _answer_message(self._settings, BashCall(command), _describe_outcome(CommandResult(0, "", None), 0))
        return [ExampleStep(reply, [answer]), ExampleStep("Done.")]


@dataclass
class _ShellEpisode:
    """An attempt in a shell of its own, which is opened for the first command."""

    open_shell: Callable[[], Shell]
    settings: ModelSettings
    shell: Shell | None = None
    patch: bytes = b""
    actions: list[Action] = field(default_factory=list)

    def react(self, reply: Completion, turns_left: int, context_left: int) -> Reaction:
        """Run the reply's commands, and answer with their output. A whole reply with none ends the episode."""
        settings = self.settings
        calls = fenced_calls(reply.text) if settings.actions == "text" else tool_calls(reply)
        if not calls:
            return Reaction([Message(role="user", content=_CUT_OFF)] if reply.is_cut_off else [])
        # Each character is counted as a token, so that one long output cannot take the rest of the context.
        output_limit = min(settings.output_characters, max(context_left, 0) // (2 * len(calls)))
        answers = []
        seconds = 0.0
        for index, call in enumerate(calls):
            if call.command is None or index >= _CALLS_PER_REPLY:
                text = f"{NOTHING_RAN} that was cut off, malformed or one too many. Use {_FORMS[settings.actions]}."
            else:
                self.shell = self.shell or self.open_shell()
                turn = self.shell.run(call.command, settings.command_seconds)
                seconds += turn.seconds
                self.actions.append(Action(len(self.actions) + 1, call.command))
                text = _describe_outcome(turn, output_limit)
            answers.append(_answer_message(settings, call, text))
        return Reaction(answers, seconds)

    def finish(self) -> None:
        """Take the shell's changes as the patch, and close it."""
        if self.shell:
            with closing(self.shell):
                self.patch = self.shell.diff().patch
            self.shell = None


def _describe_outcome(turn: CommandResult, output_limit: int) -> str:
    """Return what the model is shown of a command: how it ended, and at most `output_limit` characters of output."""
    status = f"{STOPPED_AT_LIMIT} {turn.exceeded}" if turn.exceeded else f"Exit status {turn.status}"
    if turn.discarded:
        status += f"; {turn.discarded}"
    return f"{status}\n{shorten_output(turn.output, output_limit)}".rstrip()


def _answer_message(settings: ModelSettings, call: BashCall, text: str) -> Message:
    if settings.actions == "text":
        return Message(role="user", content=text)
    message = Message(role="tool", content=text)
    if call.id:
        message["tool_call_id"] = call.id
    return message
