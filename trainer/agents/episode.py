"""Playing an agent's turns against a sampler, and keeping every token id on the way."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, Literal, NamedTuple, Protocol

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings.schema import Effort
from swe_flywheel.trainer.job_folder import Group, Sample
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN, Completion, Message, Request, Sampler, Tool
from swe_flywheel.verifiers.trajectories.parsing import Action

Ending = Literal["finished", "turns", "tokens", "context", "error"]
_RETRIES = 2


class PromptAndBudget(NamedTuple):
    """What an effort comes to: the prompt and the budget."""

    messages: list[Message]
    turns: int
    reply_tokens: int
    total_tokens: int
    tools: Sequence[Tool] = ()


class Reaction(NamedTuple):
    answers: Sequence[Message] = ()
    """Empty if the agent has finished."""
    seconds: float = 0.0


class Episode(Protocol):
    @property
    def patch(self) -> bytes: ...

    @property
    def actions(self) -> Sequence[Action]: ...

    def react(self, reply: Completion, turns_left: int, room: int) -> Reaction:
        """`room` is the tokens left in the context. After a `SandboxError` it may be called again."""


class ExampleStep(NamedTuple):
    """Of a worked example."""

    reply: str
    answers: Sequence[Message] = ()
    taught: bool = True


class Agent(Protocol):
    """An agent on one task."""

    def brief(self, effort: Effort, share: float = 1) -> PromptAndBudget: ...

    def begin(self) -> Episode: ...

    def lesson(self, effort: Effort, chance: Random) -> list[ExampleStep]: ...


@dataclass
class Transcript:
    """It only grows, so that it is one sequence to train on."""

    brief: PromptAndBudget
    prompt: list[int]
    seed: int
    episode: Episode
    messages: list[Message] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    replies: list[Completion] = field(default_factory=list)
    input_tokens: int = 0
    """Summed over turns, as an API bills them."""
    output_tokens: int = 0
    seconds: float = 0.0
    used: int = 0
    """Of the context."""
    ended: Ending | None = None

    def request(self, context: int) -> Request:
        budget = min(self.brief.reply_tokens, self.brief.total_tokens - self.output_tokens, context - self.used)
        seed = stable_seed(self.seed, len(self.replies)) if self.replies else self.seed
        return Request(self.prompt + self.tokens, [seed], budget, self.brief.messages + self.messages, self.brief.tools)

    def add_reply(self, reply: Completion) -> None:
        read, written = reply.usage or (self.used, len(reply.tokens))
        self.input_tokens, self.output_tokens = self.input_tokens + read, self.output_tokens + written
        self.used, self.seconds = read + written, self.seconds + reply.seconds
        calls = {"tool_calls": list(reply.tool_calls)} if reply.tool_calls else {}
        self.messages.append({"role": "assistant", "content": reply.text, **calls})
        self.replies.append(reply)
        self.logprobs += reply.logprobs
        self._extend(reply.tokens, 1)

    def add_answers(self, answers: Sequence[Message], tokens: list[int]) -> None:
        self.messages += answers
        self.used += len(tokens) or _estimate(answers)
        self._extend(tokens, 0)

    def record(self) -> dict[str, Any]:
        kept = ("prompt", "tokens", "mask", "logprobs", "input_tokens", "output_tokens", "seconds", "ended")
        said = {"messages": self.brief.messages + self.messages, "text": "".join(r.text for r in self.replies[-1:])}
        return said | {"turns": len(self.replies)} | {name: getattr(self, name) for name in kept}

    def _extend(self, tokens: list[int], sampled: int) -> None:
        self.tokens += tokens
        self.mask += [sampled] * len(tokens)


class EpisodeRunner(NamedTuple):
    """Where episodes are played."""

    sampler: Sampler
    temperature: float
    context: int
    spread: Callable[[Callable[[Transcript], Reaction | None], list[Transcript]], Iterable[Reaction | None]] = map

    def play(self, transcripts: Sequence[Transcript]) -> None:
        """A limit ends an episode, and what it has done is graded. That is the policy's failure, not our error."""
        for one in transcripts:
            one.used = len(one.prompt) or _estimate(one.brief.messages)
            one.ended = self._limit(one)
        while live := [one for one in transcripts if not one.ended]:
            self._sample(live)
            for one, reaction in zip(live, self.spread(self._react, live), strict=True):
                one.ended = self._go_on(one, reaction) if reaction else "error"

    def _sample(self, live: list[Transcript]) -> None:
        """Episodes that agree so far share a request."""
        alike = defaultdict(list)
        for one in live:
            request = one.request(self.context)
            alike[json.dumps([request.prompt or request.messages, request.budget])].append((one, request))
        groups = sorted(alike.values(), key=lambda pairs: len(pairs[0][1].prompt))
        requests = [replace(pairs[0][1], seeds=[one.seeds[0] for _, one in pairs]) for pairs in groups]
        for pairs, replies in zip(groups, self.sampler.sample(requests, self.temperature), strict=True):
            for (one, _), reply in zip(pairs, replies, strict=True):
                one.add_reply(reply)

    def _react(self, one: Transcript) -> Reaction | None:
        if one.replies[-1].refused:
            return Reaction()
        for _ in range(1 + _RETRIES):
            with suppress(SandboxError):
                return one.episode.react(one.replies[-1], one.brief.turns - len(one.replies), self.context - one.used)
        return None

    def _go_on(self, one: Transcript, reaction: Reaction) -> Ending | None:
        one.seconds += reaction.seconds
        if not reaction.answers:
            return "context" if one.used >= self.context or one.replies[-1].refused else "finished"
        trained = len(one.tokens)
        one.add_answers(reaction.answers, self.sampler.encode_answers(one.replies[-1].tokens, reaction.answers))
        if ending := self._limit(one):
            del one.tokens[trained:], one.mask[trained:]
        return ending

    def _limit(self, one: Transcript) -> Ending | None:
        if len(one.replies) >= one.brief.turns:
            return "turns"
        if one.output_tokens >= one.brief.total_tokens:
            return "tokens"
        return "context" if one.used >= self.context else None


def _estimate(messages: Sequence[Message]) -> int:
    return sum(len(one["content"]) for one in messages) // CHARACTERS_PER_TOKEN


def as_group(sampler: Sampler, brief: PromptAndBudget, lesson: Sequence[ExampleStep]) -> Group:
    """A worked example, laid out as if it had been sampled."""
    tokens, mask = list[int](), list[int]()
    for step in lesson:
        reply = sampler.encode_reply(step.reply)
        between = sampler.encode_answers(reply, step.answers) if step.answers else []
        tokens += reply + between
        mask += [int(step.taught)] * len(reply) + [0] * len(between)
    sample = Sample(tokens=tokens) if all(mask) else Sample(tokens=tokens, mask=mask)
    return Group(prompt=sampler.encode_prompt(brief.messages, brief.tools), samples=[sample])
