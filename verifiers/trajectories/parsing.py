"""Parse an agent's trajectory: ATIF, mini-swe-agent's format, chat messages, or a plain list of commands.

This is the only module that knows those formats.
"""

import json
import re
import shlex
from contextlib import suppress
from typing import Any, NamedTuple

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.infra.text import is_too_deep

_FENCED_COMMAND = re.compile(r"```(?:bash|sh|shell|mswea_bash_command)[^\S\n]*\n(.*?)```", re.S)
_SHELL_SYNTAX = re.compile(r"[;&|()<>#'\"\n]")
_SHELL_ARGUMENTS = ("command", "cmd", "keystrokes", "script", "code")
_TEXT_ARGUMENTS = {"file_text", "content", "text", "new_str", "old_str", "new_string", "old_string", "insert_text"}


class Action(NamedTuple):
    """One command that an agent ran."""

    step: int
    """From 1, as the trajectory numbers or lists its steps."""
    command: str


class ToolOutput(NamedTuple):
    """What a command gave back."""

    status: int | None
    """None if the trajectory has no field for it."""
    text: str


class AgentReply(NamedTuple):
    """One reply of the model's: what it said, the commands that it ran, and their outputs in the same order."""

    step: int
    text: str
    commands: list[str]
    outputs: list[ToolOutput]


class ParsedTrajectory(NamedTuple):
    """A trajectory in any format, as the agent's replies."""

    replies: list[AgentReply]
    tokens: int | None
    """The number that the model wrote."""
    cost: float | None

    def actions(self) -> list[Action]:
        """Return only the commands: neither the agent's thoughts nor what the tools answered."""
        return [Action(reply.step, command) for reply in self.replies for command in reply.commands]


def parse_trajectory(trajectory: Any) -> ParsedTrajectory:
    """Group a trajectory's messages into the agent's replies, and total their usage. May raise `ValueError`."""
    replies: list[AgentReply] = []
    token_counts = []
    costs = []
    for position, entry in enumerate(_entries(trajectory), 1):
        message: dict[str, Any] = {"command": entry} if isinstance(entry, str) else entry
        step = message["step_id"] if type(message.get("step_id")) is int else position
        role = _role(message)
        if role in ("agent", "assistant"):
            outputs = [_tool_output(result) for result in objects_in_list(dig(message, "observation").get("results"))]
            replies.append(AgentReply(step, _reply_text(message), _commands(message), outputs))
            usage = dig(message, "metrics") or dig(message, "usage") or dig(message, "extra", "response", "usage")
            token_counts.append(usage.get("completion_tokens", usage.get("output_tokens")))
            costs.append(dig(message, "metrics").get("cost_usd", dig(message, "extra").get("cost")))
        elif dig(message, "extra").get("interrupt_type") == "FormatError":
            replies.append(AgentReply(step, "", [], []))  # mini-swe-agent drops the malformed reply itself.
        elif replies and role in ("user", "tool"):
            results = _parts_of_type(message.get("content"), "tool_result") or [message]
            replies[-1].outputs.extend(map(_tool_output, results))
    totals = dig(trajectory, "final_metrics")
    tokens = _total(totals.get("total_completion_tokens"), token_counts)
    stated_cost = totals.get("total_cost_usd", dig(trajectory, "info", "model_stats").get("instance_cost"))
    return ParsedTrajectory(replies, None if tokens is None else int(tokens), _total(stated_cost, costs))


def objects_in_list(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a JSON list, or nothing if the value is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _entries(trajectory: Any) -> list[str | dict[str, Any]]:
    """Return the trajectory's list of commands or messages."""
    entries = trajectory.get("steps", trajectory.get("messages")) if isinstance(trajectory, dict) else trajectory
    if not isinstance(entries, list) or not all(isinstance(entry, str | dict) for entry in entries):
        raise ValueError("expected a list of commands or messages, or an object with `steps` or `messages`")
    if is_too_deep(entries):
        raise ValueError("nested too deeply")
    return entries


def _role(message: dict[str, Any]) -> Any:
    """Return who wrote a message. One with no role is the agent's, unless it is an output and holds no call."""
    is_output = "output" in str(message.get("type")) and not _tool_calls(message)
    return message.get("source", message.get("role", "tool" if is_output else "agent"))


def _tool_calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a message's calls, wherever its format keeps them. The message may itself be one."""
    calls = objects_in_list(dig(message, "extra").get("actions")) or objects_in_list(message.get("tool_calls"))
    if not calls and message.keys() & {"command", "arguments"}:
        calls = [message]
    return calls or _parts_of_type(message.get("content"), "tool_use")


def _commands(message: dict[str, Any]) -> list[str]:
    """Return a reply's tool calls as commands, or else the commands in its fenced blocks."""
    if calls := _tool_calls(message):
        return [_call_as_command(call) for call in calls]
    text = message.get("message", message.get("content"))
    return _FENCED_COMMAND.findall(text) if isinstance(text, str) else []


def _call_as_command(call: dict[str, Any]) -> str:
    """Write a tool call as a shell command.

    A tool that is not a shell becomes its name and arguments. One that writes text becomes `tee`, without that text.
    """
    if isinstance(call.get("function"), dict):
        call = call["function"]
    arguments = call.get("arguments", call.get("input", call))
    with suppress(ValueError, TypeError, RecursionError):
        decoded = json.loads(arguments)
        if not is_too_deep(decoded):
            arguments = decoded
    if not isinstance(arguments, dict):
        return str(arguments)
    command = next((arguments[name] for name in _SHELL_ARGUMENTS if name in arguments), None)
    if command is not None and not arguments.keys() & {"path", "file_path"}:
        return " ".join(map(str, command)) if isinstance(command, list) else str(command)
    writes_text = not _TEXT_ARGUMENTS.isdisjoint(arguments)
    program = "tee" if writes_text else str(call.get("function_name", call.get("name", "")))
    values = [str(value) for name, value in arguments.items() if name not in _TEXT_ARGUMENTS]
    return " ".join([program, *(shlex.quote(value) if _SHELL_SYNTAX.search(value) else value for value in values)])


def _tool_output(message: dict[str, Any]) -> ToolOutput:
    status = dig(message, "extra").get("returncode", 1 if message.get("is_error") else None)
    text = _content_text(message.get("content", message.get("output")))
    return ToolOutput(status if type(status) is int else None, text)


def _reply_text(message: dict[str, Any]) -> str:
    """Return what the model said in a reply, without its thoughts."""
    text = _content_text(message.get("message", message.get("content")))
    if not text:
        parts = _parts_of_type(message.get("output"), "message")
        text = "\n".join(_content_text(part.get("content")) for part in parts)
    return text.rpartition("</think>")[2]


def _content_text(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of parts."""
    return (
        content
        if isinstance(content, str)
        else "\n".join(str(part.get("text", "")) for part in objects_in_list(content))
    )


def _parts_of_type(content: Any, kind: str) -> list[dict[str, Any]]:
    return [part for part in objects_in_list(content) if part.get("type") == kind]


def _total(stated: Any, parts: list[Any]) -> float | None:
    """Return the total that a trajectory states, or else the sum of its valid parts, or None if it has neither."""
    amounts = [stated] if _is_amount(stated) else list(filter(_is_amount, parts))
    return float(sum(amounts)) if amounts else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15
