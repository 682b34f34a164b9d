"""A harness's requests and their answers, whichever API they came by, and which conversation each continues."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from swe_flywheel.trainer.agents.tool_calls import name_and_arguments, split_tool_calls, without_reasoning
from swe_flywheel.trainer.sampling.protocol import Completion, Message, Tool, ToolCall


class ChatRequest(NamedTuple):
    """What a harness asks for. How it would like tokens to be drawn is left out, since training decides that."""

    messages: list[Message]
    tools: list[Tool]
    max_tokens: int | None
    stops: list[str]
    streams: bool
    model: str


class Call(NamedTuple):
    """A call of one of the harness's tools."""

    id: str
    name: str
    arguments: dict[str, Any]

    def as_tool_call(self) -> ToolCall:
        """Return it in the form of OpenAI's API."""
        function = {"name": self.name, "arguments": json.dumps(self.arguments)}
        return ToolCall(id=self.id, type="function", function=function)


class Answer(NamedTuple):
    """A reply of the policy, as the harness is to see it."""

    text: str
    calls: list[Call]
    stopped_by: str | None
    """The stop sequence before which the text was cut."""
    is_cut_off: bool
    input_tokens: int
    output_tokens: int

    def message(self) -> Message:
        """Return it as the message that the harness will send back."""
        message = Message(role="assistant", content=self.text)
        if self.calls:
            message["tool_calls"] = [call.as_tool_call() for call in self.calls]
        return message


def answer_to(request: ChatRequest, reply: Completion, turn: int) -> Answer:
    """Leave out a reply's thoughts, cut it at a stop sequence, and find its tool calls. It must have its `usage`."""
    text = without_reasoning(reply.text)
    stop = min((stop for stop in request.stops if stop and stop in text), key=text.index, default=None)
    text = text.partition(stop)[0] if stop else text
    calls: list[Call] = []
    for call in reply.tool_calls:
        if named := name_and_arguments(call.get("function")):
            calls.append(Call(call.get("id") or f"call_{turn}_{len(calls)}", *named))
    if request.tools and not calls:
        text, found = split_tool_calls(text, request.tools)
        calls = [Call(f"call_{turn}_{index}", *named) for index, named in enumerate(found)]
    return Answer(text, calls, stop, reply.is_cut_off and not stop, *(reply.usage or (0, 0)))


class Histories:
    """The conversations of one episode, as its harness knows them. A harness may hold several at once."""

    def __init__(self) -> None:
        self._known: list[tuple[list[Tool], list[object]] | None] = []

    def place(self, request: ChatRequest) -> tuple[int, list[Message]]:
        """Return the number of the conversation that a request continues or begins, and the messages that it adds."""
        asked = list(map(_meaning, request.messages))
        for number, known in reversed(list(enumerate(self._known))):
            if known and known[0] == request.tools and asked[:-1][: len(known[1])] == known[1]:
                return number, request.messages[len(known[1]) :]
        self._known.append(None)
        return len(self._known) - 1, request.messages

    def note(self, number: int, request: ChatRequest, answer: Answer) -> None:
        """Remember an answer. One that was cut at a stop sequence has tokens that nothing may follow."""
        said = list(map(_meaning, [*request.messages, answer.message()]))
        self._known[number] = None if answer.stopped_by else (request.tools, said)


def _meaning(message: Message) -> object:
    """Return what must be the same in a message that is sent back. Clients trim its text and write its JSON anew."""
    calls: Sequence[ToolCall] = message.get("tool_calls", ())
    return (
        message["role"],
        message["content"].strip(),
        [name_and_arguments(call.get("function")) or call for call in calls],
    )
