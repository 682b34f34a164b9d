"""Reading the shell commands in a model's reply, from fenced text or from tool calls."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from swe_flywheel.trainer.sampling.protocol import Completion, Tool

BASH: Tool = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Run a command in the project's folder.",
        "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    },
}
_OPENING_FENCE = re.compile(r"^[ \t]*(`{3,})(?:bash|sh|shell)[ \t]*\r?\n", re.M | re.I)
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*['\"]?([A-Za-z_]\w*)")
_XML_CALL = re.compile(r"\s*<function=bash>\s*<parameter=command>\n?(.*?)\n?</parameter>", re.S)


class BashCall(NamedTuple):
    """A command that a reply asks to run."""

    command: str | None
    """None if the call was cut off or is malformed."""
    id: str | None = None
    """An endpoint's id for the call, which the answer must repeat."""


def fenced_calls(text: str) -> list[BashCall]:
    """Return the command in a reply's first bash fence, or an empty list if it has none.

    Later fences are ignored, since the model wrote them without seeing the first command's output.
    """
    text = _without_reasoning(text)
    opening = _OPENING_FENCE.search(text)
    if not opening:
        return []
    lines = text[opening.end() :].replace("\r\n", "\n").split("\n")
    last_occurrence = {line.strip(): number for number, line in enumerate(lines)}
    # The words that close the here-documents that are open. A fence inside a here-document is only its content.
    delimiters = deque[str]()
    for number, line in enumerate(lines):
        if delimiters:
            if line.strip() == delimiters[0]:
                delimiters.popleft()
        elif line.strip() == opening[1]:
            return [_validated_call("\n".join(lines[:number]))]
        else:
            delimiters = deque(word for word in _HERE_DOCUMENT.findall(line) if last_occurrence.get(word, 0) > number)
    return [BashCall(None)]


def tool_calls(reply: Completion) -> list[BashCall]:
    """Return a reply's tool calls: those that an endpoint parsed, or else those in the text, as Hermes or Qwen's."""
    if reply.tool_calls:
        return [_parse_json_call(call.get("function"))._replace(id=call.get("id")) for call in reply.tool_calls]
    calls = []
    for part in _without_reasoning(reply.text).split("<tool_call>")[1:]:
        body, closing_tag, _ = part.partition("</tool_call>")
        calls.append(_parse_text_call(body) if closing_tag else BashCall(None))
    return calls


def _without_reasoning(text: str) -> str:
    return text.rpartition("</think>")[2]


def _parse_text_call(body: str) -> BashCall:
    xml = _XML_CALL.match(body)
    return _validated_call(xml[1]) if xml else _parse_json_call(body)


def _parse_json_call(call: Any) -> BashCall:
    """Read `{"name": "bash", "arguments": {"command": ...}}`. The call, and its arguments, may each be JSON text."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if isinstance(call, str):
            call = json.loads(call, strict=False)
        arguments = call["arguments"]
        if isinstance(arguments, str):
            arguments = json.loads(arguments, strict=False)
        if call["name"] == "bash":
            return _validated_call(arguments["command"])
    return BashCall(None)


def _validated_call(command: object) -> BashCall:
    """Accept only what a shell can be given: a string with no NUL. Lone surrogates are replaced."""
    if not isinstance(command, str) or "\0" in command:
        return BashCall(None)
    return BashCall(command.encode(errors="replace").decode())
