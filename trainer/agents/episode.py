"""The `Agent` protocol: what a model is asked, and how the environment reacts to its replies."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple, Protocol, runtime_checkable

from swe_flywheel.infra.settings.training import Effort
from swe_flywheel.trainer.job_folder import Group, Sample
from swe_flywheel.trainer.sampling.protocol import Completion, Message, Sampler, Tool
from swe_flywheel.verifiers.trajectories.parsing import Action


class PromptAndBudget(NamedTuple):
    """An episode's opening messages and its limits, at one effort. Rollout ids hash these fields, in this order."""

    messages: list[Message]
    turns: int
    reply_tokens: int
    total_tokens: int
    """The most that all the replies may have together."""
    tools: Sequence[Tool] = ()


class Reaction(NamedTuple):
    """The environment's response to one reply of the model."""

    answers: Sequence[Message] = ()
    """What the model is shown next. Empty if the agent has finished."""
    seconds: float = 0.0
    """The time spent running commands or checks, which counts toward the rollout's cost."""
    conversation: int = 0
    """The number of the conversation that the answers continue. If it is a new one, they are its whole prompt."""
    tools: Sequence[Tool] = ()
    """Those of a new conversation."""
    reply_tokens: int | None = None
    """A further limit on the next reply."""
    heard: Message | None = None
    """The last reply as the environment took it, if that is not simply its text."""


class Episode(Protocol):
    """The state of one attempt at a task."""

    @property
    def patch(self) -> bytes:
        """The changes that were made, once it has finished."""

    @property
    def actions(self) -> Sequence[Action]:
        """The shell commands run so far."""

    def react(self, reply: Completion, turns_left: int, context_left: int) -> Reaction:
        """Carry out a reply. `context_left` is in tokens. After a `SandboxError`, it may be called again."""

    def finish(self) -> None:
        """Settle the patch, and free all else. Raise `SandboxError` if the changes are lost."""


@runtime_checkable
class LeadingEpisode(Episode, Protocol):
    """An episode that writes its own prompts. Its methods are not called again after a `SandboxError`."""

    def begin(self, opening: PromptAndBudget, context: int) -> Reaction:
        """Return the first prompt."""

    def abandon(self) -> None:
        """Free everything at once, with no patch. Another thread may be in one of its calls."""


class ExampleStep(NamedTuple):
    """One turn of a worked example, for supervised training."""

    reply: str
    answers: Sequence[Message] = ()
    taught: bool = True
    """If false, the reply is only context and is not trained on."""


class Agent(Protocol):
    """A way for a model to work on one task."""

    def prompt_and_budget(self, effort: Effort, share: float = 1) -> PromptAndBudget:
        """Return the prompt and the budget for an effort. `share` scales the budget."""

    def start_episode(self) -> Episode:
        """Start a new attempt."""

    def worked_example(self, effort: Effort, rng: Random) -> list[ExampleStep]:
        """Return a worked example that solves the task with the gold fix."""


def encode_example(sampler: Sampler, opening: PromptAndBudget, example: Sequence[ExampleStep]) -> Group:
    """Encode a worked example as a training group of one sample, laid out as if the model had sampled it."""
    tokens: list[int] = []
    mask: list[int] = []
    for step in example:
        reply = sampler.encode_reply(step.reply)
        answers = sampler.encode_answers(reply, step.answers) if step.answers else []
        tokens += reply + answers
        mask += [int(step.taught)] * len(reply) + [0] * len(answers)
    sample = Sample(tokens=tokens) if all(mask) else Sample(tokens=tokens, mask=mask)
    return Group(prompt=sampler.encode_prompt(opening.messages, opening.tools), samples=[sample])
