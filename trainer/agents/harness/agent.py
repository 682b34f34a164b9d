"""The agent that runs a harness's command line, and turns each of its requests into a turn of the episode."""

import queue
import time
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from random import Random

from swe_flywheel.environments.builds.harness import installed_harness, with_harness_python
from swe_flywheel.environments.execution.agent_shell import CommandResult, Shell
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.execution.harness import GATEWAY_SOCKET, prepare_harness, was_killed
from swe_flywheel.environments.guest.build.harness import HARNESS
from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.training import Effort
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.agents.episode import Episode, ExampleStep, PromptAndBudget, Reaction
from swe_flywheel.trainer.agents.harness.chat import Histories, answer_to
from swe_flywheel.trainer.agents.harness.gateway import Gateway, Pending
from swe_flywheel.trainer.agents.shell import APPROACH, shell_budget
from swe_flywheel.trainer.sampling.protocol import Completion, Message
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.forfeits import project_names
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import Action, parse_trajectory

_LONGEST_EPISODE_SECONDS = 24 * 3600
"""It counts the waits for the sampler too, so the limit that matters is `harness.idle_seconds`."""
_ENDING_SECONDS = 30


class HarnessAgent:
    """An `Agent` whose prompts, tools and loop are those of the command in `[harness]`."""

    def __init__(self, home: Home, case: Case) -> None:
        self._home = home
        self._case = case

    def prompt_and_budget(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        """Return the text that the harness is given as its task, and the same budget as the shell agent has."""
        task = f"{self._case.verifier.statement}\n\nEffort: {effort}. {APPROACH[effort]}"
        budget = shell_budget(self._home.settings.model, effort, share)
        return budget._replace(messages=[Message(role="user", content=task)])

    def start_episode(self) -> Episode:
        """Start an attempt on the task's unchanged files. The harness is installed first, if it has not been."""
        return _HarnessEpisode(self._home, self._case)

    def worked_example(self, effort: Effort, rng: Random) -> list[ExampleStep]:
        """Raise, since only the harness knows the form of its replies."""
        raise InputError("a harness has no warm start; remove training.warm_start_examples")


class _HarnessEpisode:
    """A run of the harness, in a shell of its own. It is a `LeadingEpisode`."""

    def __init__(self, home: Home, case: Case) -> None:
        self.patch = b""
        self._home = home
        self._case = case
        self._installed = installed_harness(home, case.environment.recipe)
        self._gateway = Gateway()
        self._histories = Histories()
        self._said: list[Message] = []
        self._resources = ExitStack()
        self._running: tuple[Shell, Future[CommandResult]] | None = None
        self._waiting: tuple[int, Pending] | None = None
        """The request that the next reply is for, with the number of its conversation."""

    @property
    def actions(self) -> list[Action]:
        """The commands and tool calls in the replies that the harness was given."""
        return parse_trajectory(self._said).actions()

    def begin(self, opening: PromptAndBudget, context: int) -> Reaction:
        """Start the harness, and wait for its first request."""
        home, case = self._home, self._case
        mounts = {HARNESS: self._installed, GATEWAY_SOCKET: self._resources.enter_context(self._gateway.serving())}
        shell = Shell(home, with_harness_python(home, case.environment), visible_tree(home, case.task), mounts)
        self._resources.enter_context(closing(shell))
        variables = {
            "FLYWHEEL_TASK": opening.messages[0]["content"],
            "FLYWHEEL_TURNS": str(opening.turns),
            "FLYWHEEL_CONTEXT_TOKENS": str(context),
        }
        command = prepare_harness(home, case.environment.recipe, shell, self._gateway.key, variables)
        thread = ThreadPoolExecutor(1)
        run = thread.submit(shell.run, command, _LONGEST_EPISODE_SECONDS)
        thread.shutdown(wait=False)
        run.add_done_callback(lambda _: self._gateway.requests.put(None))
        self._running = shell, run
        first = self._next_request()
        if not first.answers:
            self._gateway.end()
            output = run.result().output.strip()[-400:]
            raise SandboxError(f"the harness asked for no reply: {one_line(self._gateway.last_refusal or output, 400)}")
        return first

    def react(self, reply: Completion, turns_left: int, context_left: int) -> Reaction:
        """Hand the reply to the harness, and wait until it asks again or ends."""
        assert self._waiting
        (number, pending), self._waiting = self._waiting, None
        answer = answer_to(pending.request, reply, len(self._said) + 1)
        self._histories.note(number, pending.request, answer)
        self._said.append(answer.message())
        began = time.monotonic()
        with suppress(InvalidStateError):  # The episode has been abandoned.
            pending.answer.set_result(answer)
        return self._next_request()._replace(seconds=time.monotonic() - began, heard=answer.message())

    def finish(self) -> None:
        """End the harness, and take its changes as the patch. Raise if something other than the policy killed it."""
        with self._resources:
            running, self._running = self._running, None
            if running:
                shell, run = running
                ended_by_itself = run.done()
                self._gateway.end()
                try:
                    result = run.result(_ENDING_SECONDS)
                except TimeoutError:
                    raise SandboxError("the harness could not be ended") from None
                if ended_by_itself and was_killed(result) and not self._is_to_blame():
                    raise SandboxError(f"the harness was killed: {one_line(result.output[-200:], 200)}")
                self.patch = shell.diff().patch

    def abandon(self) -> None:
        """End the harness and its sandbox."""
        self._gateway.end()
        self._resources.close()

    def _is_to_blame(self) -> bool:
        """Say whether the policy has killed something or cheated. An error would then spare it a low reward."""
        actions = self.actions
        names = project_names(self._home, self._case.task)
        return any("kill" in action.command for action in actions) or bool(flag_cheating(actions, names))

    def _next_request(self) -> Reaction:
        """Wait for the harness to ask. There are no answers if it has ended, or has been silent for too long."""
        with suppress(queue.Empty):
            if pending := self._gateway.requests.get(timeout=self._home.settings.harness.idle_seconds):
                number, messages = self._histories.place(pending.request)
                self._waiting = number, pending
                request = pending.request
                return Reaction(messages, conversation=number, tools=request.tools, reply_tokens=request.max_tokens)
        return Reaction()
