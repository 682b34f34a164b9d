"""Reading the commands of an agent that was run elsewhere: ATIF, mini-swe-agent, chat messages, or a plain list."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from swe_flywheel.infra.text import is_too_deep

_FENCED = re.compile(r"```(?:bash|sh|shell|mswea_bash_command)[^\S\n]*\n(.*?)```", re.S)
_SHELL_SYNTAX = re.compile(r"[;&|()<>#'\"\n]")
_SHELL_ARGUMENTS = ("command", "cmd", "keystrokes", "script", "code")
_TEXT_ARGUMENTS = {"file_text", "content", "text", "new_str", "old_str", "new_string", "old_string", "insert_text"}


class Action(NamedTuple):
    step: int
    """From 1, as the trajectory numbers or lists them."""
    command: str


def read_actions(trajectory: Any) -> list[Action]:
    """Only what the agent did: neither its thoughts nor what the tools answered. Raises `ValueError`."""
    return [
        Action(step["step_id"] if isinstance(step, dict) and type(step.get("step_id")) is int else number, command)
        for number, step in enumerate(steps_of(trajectory), 1)
        for command in commands_in(step)
    ]


def steps_of(trajectory: Any) -> list[str | dict[str, Any]]:
    steps = trajectory.get("steps", trajectory.get("messages")) if isinstance(trajectory, dict) else trajectory
    if not isinstance(steps, list) or not all(isinstance(step, str | dict) for step in steps):
        raise ValueError("expected a list of commands or messages, or an object with `steps` or `messages`")
    if is_too_deep(steps):
        raise ValueError("nested too deeply")
    return steps


def commands_in(step: str | dict[str, Any]) -> Iterator[str]:
    if isinstance(step, str):
        yield step
    elif step.get("source", step.get("role", "agent")) in ("agent", "assistant"):
        extra = step.get("extra")
        actions = listed(extra.get("actions") if isinstance(extra, dict) else None)
        calls = actions or listed(step.get("tool_calls")) or [step] * bool(step.keys() & {"command", "arguments"})
        calls = calls or [one for one in listed(step.get("content")) if one.get("type") == "tool_use"]
        yield from map(_as_command, calls)
        if not calls and isinstance(text := step.get("message", step.get("content")), str):
            yield from _FENCED.findall(text)


def listed(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _as_command(call: dict[str, Any]) -> str:
    """A tool that is no shell reads as its name and its arguments, less any text that it writes."""
    call = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = call.get("arguments", call.get("input", call))
    with suppress(ValueError, TypeError, RecursionError):
        arguments = arguments if is_too_deep(parsed := json.loads(arguments)) else parsed
    if not isinstance(arguments, dict):
        return str(arguments)
    shell = next((arguments[name] for name in _SHELL_ARGUMENTS if name in arguments), None)
    if shell is not None and not arguments.keys() & {"path", "file_path"}:
        return " ".join(map(str, shell)) if isinstance(shell, list) else str(shell)
    writes = not _TEXT_ARGUMENTS.isdisjoint(arguments)
    values = [str(value) for name, value in arguments.items() if name not in _TEXT_ARGUMENTS]
    values = [shlex.quote(one) if _SHELL_SYNTAX.search(one) else one for one in values]
    return " ".join(["tee" if writes else str(call.get("function_name", call.get("name", ""))), *values])
