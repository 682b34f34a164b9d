"""An episode's messages and token ids, exactly as they were sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.trainer.agents.episode import Episode, PromptAndBudget, Reaction
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN, Completion, Message, Request, Sampler, Tool

Ending = Literal["finished", "turns", "tokens", "context", "refused", "error"]
"""Why an episode ended: the agent finished, it reached one of three limits, its messages were refused, or it failed."""


class TokenSequence(TypedDict):
    """One conversation's token ids."""

    prompt: list[int]
    tokens: list[int]
    """Those after the prompt."""
    mask: list[int]
    """1 for each of `tokens` that the model sampled."""
    logprobs: list[float]


class TranscriptRecord(TokenSequence):
    """A finished `Transcript`, as stored in the blob `Attempt.trajectory`. The ids are its first conversation's."""

    messages: list[Message]
    text: str
    """The last reply."""
    turns: int
    input_tokens: int
    output_tokens: int
    seconds: float
    ended: Ending | None
    more_sequences: NotRequired[list[TokenSequence]]
    sequence_of_turn: NotRequired[list[int]]
    """With `more_sequences`: the number of each reply's sequence, where the first is 0."""


@dataclass
class Conversation:
    """Messages that form one sequence to train on. Turns are appended, and never encoded again."""

    messages: list[Message]
    tools: Sequence[Tool]
    ids: TokenSequence
    length: int
    """The tokens of the context that it takes."""
    unanswered: list[int] = field(default_factory=list)
    """The ids after the last reply. They join the sequence only if another reply follows."""
    last_reply: list[int] = field(default_factory=list)

    @classmethod
    def opened(cls, messages: Sequence[Message], tools: Sequence[Tool], prompt: list[int]) -> "Conversation":
        """Begin a conversation. `prompt` is empty if the sampler has no ids."""
        ids = TokenSequence(prompt=prompt, tokens=[], mask=[], logprobs=[])
        return cls(list(messages), tools, ids, len(prompt) or _estimate_tokens(messages))


class Transcript:
    """An episode so far. It has one conversation, unless a harness rewrites its history or holds several."""

    def __init__(self, opening: PromptAndBudget, prompt: list[int] | None, seed: int, episode: Episode) -> None:
        """`prompt` is the opening's ids, or None if the episode writes its own prompts."""
        self.opening = opening
        self.episode = episode
        self.conversations = [] if prompt is None else [Conversation.opened(opening.messages, opening.tools, prompt)]
        self.messages = [] if prompt is None else list(opening.messages)
        """Those of every conversation in the order of time, without the history that a new one repeats."""
        self.replies: list[Completion] = []
        self.input_tokens = 0
        """Summed over the turns, as an API bills them."""
        self.output_tokens = 0
        self.seconds = 0.0
        self.ended: Ending | None = None
        self.failure = ""
        """The cause, if it ended in a refusal or an error."""
        self._is_led = prompt is None
        self._seed = seed
        self._number = 0
        self._conversation_of_turn: list[int] = []
        self._reply_tokens = opening.reply_tokens

    @property
    def current(self) -> Conversation:
        """The conversation that the last reply was in, or that the next will be in."""
        return self.conversations[self._number]

    def limit_reached(self, context: int) -> Ending | None:
        """Return the limit that leaves no room for another reply, if there is one."""
        if len(self.replies) >= self.opening.turns:
            return "turns"
        if self.output_tokens >= self.opening.total_tokens:
            return "tokens"
        return "context" if self.current.length >= context else None

    def next_request(self, context: int) -> Request:
        """Return the request for the next reply, with a budget that keeps within every limit."""
        current = self.current
        budget = min(self._reply_tokens, self.opening.total_tokens - self.output_tokens, context - current.length)
        seed = stable_seed(self._seed, len(self.replies)) if self.replies else self._seed
        prompt = current.ids["prompt"] + current.ids["tokens"] + current.unanswered
        return Request(prompt, [seed], budget, list(current.messages), current.tools, self._is_led)

    def add_reply(self, reply: Completion) -> None:
        """Append a reply of the model, and count its tokens and time."""
        current = self.current
        read, written = reply.usage or (current.length, len(reply.tokens))
        self.input_tokens += read
        self.output_tokens += written
        self.seconds += reply.seconds
        self.replies.append(replace(reply, usage=(read, written)))
        self._conversation_of_turn.append(self._number)
        message = Message(role="assistant", content=reply.text)
        if reply.tool_calls:
            message["tool_calls"] = list(reply.tool_calls)
        message = cast(Message, {**message, **reply.thoughts})
        self.messages.append(message)
        current.messages.append(message)
        current.length = read + written
        current.ids["tokens"] += current.unanswered + reply.tokens
        current.ids["mask"] += [0] * len(current.unanswered) + [1] * len(reply.tokens)
        current.ids["logprobs"] += reply.logprobs
        current.unanswered = []
        current.last_reply = reply.tokens

    def add_reaction(self, reaction: Reaction, sampler: Sampler) -> None:
        """Append the environment's answers to the conversation that they continue, or begin a new one with them."""
        self.seconds += reaction.seconds
        if reaction.heard:
            self.messages[-1] = reaction.heard
        if not (answers := reaction.answers):
            return
        self._reply_tokens = min(reaction.reply_tokens or self.opening.reply_tokens, self.opening.reply_tokens)
        if reaction.conversation == len(self.conversations):
            self.messages += _unseen(answers, self.current.messages if self.conversations else [])
            prompt = sampler.encode_prompt(answers, reaction.tools)
            self.conversations.append(Conversation.opened(answers, reaction.tools, prompt))
        else:
            continued = self.conversations[reaction.conversation]
            self.messages += answers
            continued.messages += answers
            continued.unanswered = sampler.encode_answers(continued.last_reply, answers)
            continued.length += len(continued.unanswered) or _estimate_tokens(answers)
        self._number = reaction.conversation

    def record(self) -> TranscriptRecord:
        """Return this in the form in which it is stored."""
        first, *others = self.conversations
        record = TranscriptRecord(
            prompt=first.ids["prompt"],
            tokens=first.ids["tokens"],
            mask=first.ids["mask"],
            logprobs=first.ids["logprobs"],
            messages=self.messages,
            text=self.replies[-1].text if self.replies else "",
            turns=len(self.replies),
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            seconds=self.seconds,
            ended=self.ended,
        )
        if more := [conversation.ids for conversation in others if conversation.ids["tokens"]]:
            record["more_sequences"] = more
            record["sequence_of_turn"] = self._conversation_of_turn
        return record


def _unseen(messages: Sequence[Message], before: Sequence[Message]) -> Sequence[Message]:
    """Return the messages after the last reply among them, but for those that the conversation before began with."""
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(messages, before, strict=False)))
    answered = [number for number, message in enumerate(messages, 1) if message["role"] == "assistant"]
    return messages[max([shared, *answered]) :]


def _estimate_tokens(messages: Sequence[Message]) -> int:
    return sum(len(message["content"]) for message in messages) // CHARACTERS_PER_TOKEN
