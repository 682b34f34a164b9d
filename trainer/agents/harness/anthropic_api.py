"""Anthropic's messages: reading a request, and writing its answer whole or as a stream."""

import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt

from swe_flywheel.trainer.agents.harness.chat import Answer, Call, ChatRequest
from swe_flywheel.trainer.sampling.protocol import Message, Tool


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Thoughts(BaseModel):
    type: Literal["thinking", "redacted_thinking"]


class _ToolUse(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class _ToolResult(BaseModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: str | list[_Text] = ""


_Block = Annotated[_Text | _Thoughts | _ToolUse | _ToolResult, Field(discriminator="type")]


def _text_of(content: str | Sequence[object]) -> str:
    return content if isinstance(content, str) else "\n".join(part.text for part in content if isinstance(part, _Text))


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str | list[_Block]

    def converted(self) -> list[Message]:
        """Return a message for each tool's result, and then one for the rest."""
        results = [
            Message(role="tool", content=_text_of(block.content), tool_call_id=block.tool_use_id)
            for block in self.content
            if isinstance(block, _ToolResult)
        ]
        rest = Message(role=self.role, content=_text_of(self.content))
        if uses := [block for block in self.content if isinstance(block, _ToolUse)]:
            rest["tool_calls"] = [Call(use.id, use.name, use.input).as_tool_call() for use in uses]
        return results if results and not rest["content"] else [*results, rest]


class _Tool(BaseModel):
    name: str
    description: str = ""
    input_schema: dict[str, Any]

    def converted(self) -> Tool:
        return Tool(
            type="function",
            function={"name": self.name, "description": self.description, "parameters": self.input_schema},
        )


class _Request(BaseModel):
    model: str = ""
    system: str | list[_Text] = ""
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] = []
    max_tokens: PositiveInt | None = None
    stop_sequences: list[str] = []
    stream: bool = False


def read_request(body: bytes) -> ChatRequest:
    """Convert a request's body. Raise pydantic's `ValidationError` if it is malformed, or has more than text."""
    request = _Request.model_validate_json(body)
    system = [Message(role="system", content=_text_of(request.system))] if request.system else []
    return ChatRequest(
        messages=system + [part for message in request.messages for part in message.converted()],
        tools=[tool.converted() for tool in request.tools],
        max_tokens=request.max_tokens,
        stops=request.stop_sequences,
        streams=request.stream,
        model=request.model,
    )


def response(request: ChatRequest, answer: Answer) -> dict[str, Any]:
    """Return the body of a whole answer."""
    reasons = {"tool_use": answer.calls, "stop_sequence": answer.stopped_by, "max_tokens": answer.is_cut_off}
    text = [{"type": "text", "text": answer.text}] if answer.text or not answer.calls else []
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in answer.calls]
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [*text, *uses],
        "stop_reason": next((reason for reason, holds in reasons.items() if holds), "end_turn"),
        "stop_sequence": answer.stopped_by,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }


def events(request: ChatRequest, answer: Answer) -> Iterator[str]:
    """Yield the server-sent events of a streamed answer."""

    def event(kind: str, **fields: object) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}"

    whole = response(request, answer)
    ending = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
    yield event("message_start", message=whole | dict.fromkeys(ending) | {"content": []})
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield event("content_block_start", index=index, content_block=empty)
        yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    yield event("message_delta", delta=ending, usage=whole["usage"])
    yield event("message_stop")
