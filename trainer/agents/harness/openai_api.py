"""OpenAI's chat completions: reading a request, and writing its answer whole or as a stream."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt

from swe_flywheel.trainer.agents.harness.chat import Answer, ChatRequest
from swe_flywheel.trainer.sampling.protocol import Message, Tool, ToolCall


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Called(BaseModel):
    name: str
    arguments: str


class _ToolCall(BaseModel):
    id: str
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    def converted(self) -> Message:
        text = "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        message = Message(role="system" if self.role == "developer" else self.role, content=text or "")
        if self.tool_calls:
            message["tool_calls"] = [
                ToolCall(id=call.id, type="function", function=call.function.model_dump()) for call in self.tool_calls
            ]
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        return message


class _Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(BaseModel):
    function: _Function

    def converted(self) -> Tool:
        name, description, parameters = self.function.name, self.function.description, self.function.parameters
        return Tool(
            type="function", function={"name": name, "description": description or "", "parameters": parameters or {}}
        )


class _Request(BaseModel):
    model: str = ""
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    n: Literal[1] | None = None


def read_request(body: bytes) -> ChatRequest:
    """Convert a request's body. Raise pydantic's `ValidationError` if it is malformed, or has more than text."""
    request = _Request.model_validate_json(body)
    return ChatRequest(
        messages=[message.converted() for message in request.messages],
        tools=[tool.converted() for tool in request.tools or ()],
        max_tokens=request.max_completion_tokens or request.max_tokens,
        stops=[request.stop] if isinstance(request.stop, str) else request.stop or [],
        streams=bool(request.stream),
        model=request.model,
    )


def response(request: ChatRequest, answer: Answer) -> dict[str, Any]:
    """Return the body of a whole answer."""
    reason = "tool_calls" if answer.calls else "length" if answer.is_cut_off else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": answer.message(), "finish_reason": reason}],
        "usage": {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        },
    }


def events(request: ChatRequest, answer: Answer) -> Iterator[str]:
    """Yield the server-sent events of a streamed answer."""
    whole: dict[str, Any] = response(request, answer) | {"object": "chat.completion.chunk"}
    (choice,), usage = whole.pop("choices"), whole.pop("usage")
    delta = dict(choice["message"])
    if answer.calls:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    for chunk in (
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}], "usage": usage},
    ):
        yield f"data: {json.dumps(whole | chunk)}"
    yield "data: [DONE]"
