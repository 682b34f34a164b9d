"""Reading the shell commands in a model's reply, from fenced text or from tool calls."""

import json
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.infra.text import is_too_deep
from swe_flywheel.trainer.sampling.protocol import THOUGHT_BEGINS, THOUGHT_ENDS, Completion, Tool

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
_TEXT_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.S)
_XML_NAME = re.compile(r"\s*<function=([^>\n]+)>")
_XML_ARGUMENT = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.S)

NamedCall = tuple[str, dict[str, Any]]
"""A tool's name, and its arguments."""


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
    text = without_reasoning(text)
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
        return [
            _bash_call(name_and_arguments(call.get("function")))._replace(id=call.get("id"))
            for call in reply.tool_calls
        ]
    calls = []
    for part in without_reasoning(reply.text).split("<tool_call>")[1:]:
        body, closing_tag, _ = part.partition("</tool_call>")
        calls.append(_bash_call(_parse_text_call(body, [BASH])) if closing_tag else BashCall(None))
    return calls


def split_tool_calls(text: str, tools: Sequence[Tool]) -> tuple[str, list[NamedCall]]:
    """Take the calls in Hermes' or Qwen's form out of a reply's text. One that is malformed stays there."""
    calls = []

    def take(written: re.Match[str]) -> str:
        if call := _parse_text_call(written[1], tools):
            calls.append(call)
        return "" if call else written[0]

    rest = _TEXT_CALL.sub(take, text)
    return rest.strip() if calls else text, calls


def name_and_arguments(call: Any) -> NamedCall | None:
    """Read `{"name": ..., "arguments": {...}}`. The call, and its arguments, may each be JSON text."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if isinstance(call, str):
            call = json.loads(call, strict=False)
        name, arguments = call["name"], call["arguments"]
        if isinstance(arguments, str):
            arguments = json.loads(arguments, strict=False)
        if isinstance(name, str) and isinstance(arguments, dict) and not is_too_deep(arguments):
            return name, arguments
    return None


def without_reasoning(text: str) -> str:
    """Return what follows a reply's thoughts, which is nothing if they do not end."""
    said = text.rpartition(THOUGHT_ENDS)[2]
    return "" if said.lstrip().startswith(THOUGHT_BEGINS) else said


def _parse_text_call(body: str, tools: Sequence[Tool]) -> NamedCall | None:
    """Read a call as JSON or as Qwen's XML, in which only the tool's schema tells a text from another value."""
    if not (xml := _XML_NAME.match(body)):
        return name_and_arguments(body)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    arguments: dict[str, Any] = dict(_XML_ARGUMENT.findall(body))
    for name, text in arguments.items():
        if dig(schemas, xml[1], "properties", name).get("type", "string") != "string":
            with suppress(ValueError, RecursionError):
                arguments[name] = json.loads(text)
    return name_and_arguments({"name": xml[1], "arguments": arguments})


def _bash_call(call: NamedCall | None) -> BashCall:
    return _validated_call(call[1].get("command") if call and call[0] == "bash" else None)


def _validated_call(command: object) -> BashCall:
    """Accept only what a shell can be given: a string with no NUL. Lone surrogates are replaced."""
    if not isinstance(command, str) or "\0" in command:
        return BashCall(None)
    return BashCall(command.encode(errors="replace").decode())
