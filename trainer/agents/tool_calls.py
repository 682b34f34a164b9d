"""The shell commands in a model's reply, as fenced text or as tool calls, and their output cut to size. Pure."""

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
_OPENING = re.compile(r"^[ \t]*(`{3,})(?:bash|sh|shell)[ \t]*\r?\n", re.M | re.I)
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*['\"]?([A-Za-z_]\w*)")
_XML_CALL = re.compile(r"\s*<function=bash>\s*<parameter=command>\n?(.*?)\n?</parameter>", re.S)


class Call(NamedTuple):
    command: str | None
    """None if it is cut off or malformed."""
    id: str | None = None


def fenced_calls(text: str) -> list[Call]:
    """Only the first, since what follows it was written without its output."""
    if not (opening := _OPENING.search(text := text.rpartition("</think>")[2])):
        return []
    lines, ends = text[opening.end() :].replace("\r\n", "\n").split("\n"), deque[str]()
    last = {line.strip(): number for number, line in enumerate(lines)}
    for number, line in enumerate(lines):
        if ends:  # A file that the command writes may have fences of its own.
            if line.strip() == ends[0]:
                ends.popleft()
        elif line.strip() == opening[1]:
            return [_checked("\n".join(lines[:number]))]
        else:
            ends = deque(word for word in _HERE_DOCUMENT.findall(line) if last.get(word, 0) > number)
    return [Call(None)]


def tool_calls(reply: Completion) -> list[Call]:
    """An endpoint's, or those in the text as Hermes and Qwen write them."""
    if reply.tool_calls:
        return [_from_json(one.get("function"))._replace(id=one.get("id")) for one in reply.tool_calls]
    parts = (part.partition("</tool_call>") for part in reply.text.rpartition("</think>")[2].split("<tool_call>")[1:])
    return [_from_text(body) if closed else Call(None) for body, closed, _ in parts]


def _from_text(body: str) -> Call:
    return _checked(found[1]) if (found := _XML_CALL.match(body)) else _from_json(body)


def _from_json(call: Any) -> Call:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        call = json.loads(call, strict=False) if isinstance(call, str) else call
        given = json.loads(call["arguments"], strict=False) if isinstance(call["arguments"], str) else call["arguments"]
        if call["name"] == "bash":
            return _checked(given["command"])
    return Call(None)


def _checked(command: object) -> Call:
    return Call(command.encode(errors="replace").decode() if isinstance(command, str) and "\0" not in command else None)


def capped(output: str, limit: int) -> str:
    """The start and the end, where a command's first error and its summary are."""
    if len(output) <= limit:
        return output
    half = limit // 2
    return f"{output[:half]}\n[{len(output) - 2 * half} characters left out]\n{output[len(output) - half :]}"
