"""The `Agent` protocol, and the loop that runs an agent's turns against a sampler and keeps every token id."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import Literal, NamedTuple, Protocol, cast

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings.training import Effort
from swe_flywheel.trainer.job_folder import Group, Sample
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN, Completion, Message, Request, Sampler, Tool
from swe_flywheel.verifiers.trajectories.parsing import Action

Ending = Literal["finished", "turns", "tokens", "context", "error"]
"""Why an episode ended: the agent finished, it reached one of three limits, or its sandbox failed."""
_SANDBOX_TRIES = 3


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


class TranscriptRecord(TypedDict):
    """A finished `Transcript`, as stored in the blob `Attempt.trajectory`."""

    messages: list[Message]
    text: str
    """The last reply."""
    turns: int
    prompt: list[int]
    tokens: list[int]
    mask: list[int]
    logprobs: list[float]
    input_tokens: int
    output_tokens: int
    seconds: float
    ended: Ending | None


@dataclass
class Transcript:
    """An episode's conversation, as messages and as token ids.

    Turns are appended and never encoded again, so the whole episode is one sequence to train on.
    """

    opening: PromptAndBudget
    prompt: list[int]
    seed: int
    episode: Episode
    messages: list[Message] = field(default_factory=list)
    """Those after the opening ones."""
    tokens: list[int] = field(default_factory=list)
    """Those after the prompt."""
    mask: list[int] = field(default_factory=list)
    """1 for each of `tokens` that the model sampled."""
    logprobs: list[float] = field(default_factory=list)
    replies: list[Completion] = field(default_factory=list)
    input_tokens: int = 0
    """Summed over the turns, as an API bills them."""
    output_tokens: int = 0
    seconds: float = 0.0
    context_used: int = field(init=False)
    ended: Ending | None = None

    def __post_init__(self) -> None:
        self.context_used = len(self.prompt) or _estimate_tokens(self.opening.messages)

    def limit_reached(self, context: int) -> Ending | None:
        """Return the limit that leaves no room for another reply, if there is one."""
        if len(self.replies) >= self.opening.turns:
            return "turns"
        if self.output_tokens >= self.opening.total_tokens:
            return "tokens"
        return "context" if self.context_used >= context else None

    def next_request(self, context: int) -> Request:
        """Return the request for the next reply, with a budget that keeps within every limit."""
        opening = self.opening
        budget = min(opening.reply_tokens, opening.total_tokens - self.output_tokens, context - self.context_used)
        seed = stable_seed(self.seed, len(self.replies)) if self.replies else self.seed
        return Request(self.prompt + self.tokens, [seed], budget, opening.messages + self.messages, opening.tools)

    def add_reply(self, reply: Completion) -> None:
        """Append a reply of the model, and count its tokens and time."""
        read, written = reply.usage or (self.context_used, len(reply.tokens))
        self.input_tokens += read
        self.output_tokens += written
        self.context_used = read + written
        self.seconds += reply.seconds
        message = Message(role="assistant", content=reply.text)
        if reply.tool_calls:
            message["tool_calls"] = list(reply.tool_calls)
        self.messages.append(cast(Message, {**message, **reply.thoughts}))
        self.replies.append(reply)
        self.tokens += reply.tokens
        self.mask += [1] * len(reply.tokens)
        self.logprobs += reply.logprobs

    def add_answers(self, answers: Sequence[Message], tokens: list[int], context: int) -> None:
        """Append the environment's answers. If no reply can follow them, their tokens are not kept for training."""
        self.messages += answers
        self.context_used += len(tokens) or _estimate_tokens(answers)
        if not self.limit_reached(context):
            self.tokens += tokens
            self.mask += [0] * len(tokens)

    def record(self) -> TranscriptRecord:
        """Return this in the form in which it is stored."""
        return TranscriptRecord(
            messages=self.opening.messages + self.messages,
            text=self.replies[-1].text if self.replies else "",
            turns=len(self.replies),
            prompt=self.prompt,
            tokens=self.tokens,
            mask=self.mask,
            logprobs=self.logprobs,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            seconds=self.seconds,
            ended=self.ended,
        )


class EpisodeRunner(NamedTuple):
    """Runs many episodes together, one turn at a time, so that the sampler can batch their replies."""

    sampler: Sampler
    temperature: float
    context: int
    """The size of the context, in tokens."""
    map_episodes: Callable[[Callable[[Transcript], Reaction | None], list[Transcript]], Iterable[Reaction | None]] = map
    """A thread pool's `map` lets the episodes' commands run in parallel."""

    def run(self, transcripts: Sequence[Transcript]) -> None:
        """Sample a reply for each episode and carry it out, until all have ended.

        An episode that reaches a limit is graded on what it has done. That is the policy's failure, not our error.
        """
        for transcript in transcripts:
            transcript.ended = transcript.limit_reached(self.context)
        while running := [transcript for transcript in transcripts if not transcript.ended]:
            self._sample_replies(running)
            for transcript, reaction in zip(running, self.map_episodes(self._react, running), strict=True):
                transcript.ended = self._finish_turn(transcript, reaction) if reaction else "error"
            ended = [transcript for transcript in running if transcript.ended]
            list(self.map_episodes(_finish, ended))

    def _react(self, transcript: Transcript) -> Reaction | None:
        """Carry out the last reply. Return None if its sandbox fails every time."""
        reply = transcript.replies[-1]
        if reply.refused:
            return Reaction()
        turns_left = transcript.opening.turns - len(transcript.replies)
        for _ in range(_SANDBOX_TRIES):
            with suppress(SandboxError):
                return transcript.episode.react(reply, turns_left, self.context - transcript.context_used)
        return None

    def _finish_turn(self, transcript: Transcript, reaction: Reaction) -> Ending | None:
        """Add a reaction to the transcript. Return why the episode ends, or None if it goes on."""
        reply = transcript.replies[-1]
        transcript.seconds += reaction.seconds
        if not reaction.answers:
            return "context" if transcript.context_used >= self.context or reply.refused else "finished"
        tokens = self.sampler.encode_answers(reply.tokens, reaction.answers)
        transcript.add_answers(reaction.answers, tokens, self.context)
        return transcript.limit_reached(self.context)

    def _sample_replies(self, transcripts: list[Transcript]) -> None:
        """Add a reply to each transcript. Those that are identical so far share one request, with a seed each."""
        identical = defaultdict(list)
        for transcript in transcripts:
            request = transcript.next_request(self.context)
            identical[json.dumps([request.prompt or request.messages, request.budget])].append((transcript, request))
        groups = sorted(identical.values(), key=lambda pairs: len(pairs[0][1].prompt))
        requests = [replace(pairs[0][1], seeds=[request.seeds[0] for _, request in pairs]) for pairs in groups]
        for pairs, replies in zip(groups, self.sampler.sample(requests, self.temperature), strict=True):
            for (transcript, _), reply in zip(pairs, replies, strict=True):
                transcript.add_reply(reply)


def _finish(transcript: Transcript) -> None:
    try:
        transcript.episode.finish()
    except SandboxError:
        transcript.ended = "error"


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


def _estimate_tokens(messages: Sequence[Message]) -> int:
    return sum(len(message["content"]) for message in messages) // CHARACTERS_PER_TOKEN
