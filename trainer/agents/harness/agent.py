"""The agent that runs a harness's command line, and turns each of its requests into a turn of the episode."""

from contextlib import closing
from random import Random

from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.remote import open_on_worker
from swe_flywheel.infra.settings.training import Effort
from swe_flywheel.trainer.agents.episode import Episode, ExampleStep, PromptAndBudget, Reaction
from swe_flywheel.trainer.agents.harness.chat import ChatRequest, Histories, answer_to
from swe_flywheel.trainer.agents.harness.run import HarnessRun
from swe_flywheel.trainer.agents.shell import APPROACH, shell_budget
from swe_flywheel.trainer.sampling.protocol import Completion, Message
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.forfeits import project_names
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import Action, parse_trajectory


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
        """Start an attempt on the task's unchanged files."""
        return _HarnessEpisode(self._home, self._case)

    def worked_example(self, effort: Effort, rng: Random) -> list[ExampleStep]:
        """Raise, since only the harness knows the form of its replies."""
        raise InputError("a harness has no warm start; remove training.warm_start_examples")


class _HarnessEpisode:
    """A run of the harness, and what the policy has said to it. It is a `LeadingEpisode`."""

    def __init__(self, home: Home, case: Case) -> None:
        self.patch = b""
        self._home = home
        self._case = case
        self._histories = Histories()
        self._said: list[Message] = []
        self._run: HarnessRun | None = None
        self._is_abandoned = False
        self._waiting: tuple[int, ChatRequest] | None = None
        """The request that the next reply is for, with the number of its conversation."""

    @property
    def actions(self) -> list[Action]:
        """The commands and tool calls in the replies that the harness was given."""
        return parse_trajectory(self._said).actions()

    def begin(self, opening: PromptAndBudget, context: int) -> Reaction:
        """Start the harness, and wait for its first request."""
        self._run = open_on_worker(self._home, HarnessRun, self._case.environment, self._case.task)
        if self._is_abandoned:
            self._run.close()
        variables = {
            "FLYWHEEL_TASK": opening.messages[0]["content"],
            "FLYWHEEL_TURNS": str(opening.turns),
            "FLYWHEEL_CONTEXT_TOKENS": str(context),
        }
        return self._reaction_to(self._run.start(variables))

    def react(self, reply: Completion, turns_left: int, context_left: int) -> Reaction:
        """Hand the reply to the harness, and wait until it asks again or ends."""
        assert self._run and self._waiting
        number, request = self._waiting
        answer = answer_to(request, reply, len(self._said) + 1)
        self._histories.note(number, request, answer)
        self._said.append(answer.message())
        following, seconds = self._run.answer(answer)
        reaction = self._reaction_to(following) if following else Reaction()
        return reaction._replace(seconds=seconds, heard=answer.message())

    def finish(self) -> None:
        """End the harness, and take its changes as the patch. Raise if something other than the policy killed it."""
        if self._run:
            with closing(self._run):
                self.patch, last_words = self._run.end() if self._waiting else (b"", None)
            if last_words is not None and not self._is_to_blame():
                raise SandboxError(f"the harness was killed: {last_words}")

    def abandon(self) -> None:
        """End the harness and its sandbox."""
        self._is_abandoned = True
        if self._run:
            self._run.close()

    def _is_to_blame(self) -> bool:
        """Say whether the policy has killed something or cheated. An error would then spare it a low reward."""
        actions = self.actions
        names = project_names(self._home, self._case.task)
        return any("kill" in action.command for action in actions) or bool(flag_cheating(actions, names))

    def _reaction_to(self, request: ChatRequest) -> Reaction:
        number, messages = self._histories.place(request)
        self._waiting = number, request
        return Reaction(messages, conversation=number, tools=request.tools, reply_tokens=request.max_tokens)
