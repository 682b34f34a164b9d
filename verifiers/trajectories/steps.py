"""The course of a run: what an agent said and did at each step, and how that ended. Pure."""

import re
from collections.abc import Iterator
from typing import Any

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.verifiers.trajectories.parsing import commands_in, listed, steps_of

_KEPT_TEXT, _READ_OUTPUT = 4000, 2000
_STATUS = re.compile(r"(?:<returncode>|\"(?:returncode|exit_code)\": ?|(?i:exit (?:status|code):? ))(-?\d{1,4})\b")
_STOPPED = re.compile(r"Stopped at the limit on|Nothing ran:")
_OBSTACLE = re.compile(
    r"(?im)permission denied|operation not permitted|read-only file system|(command|:) not found$|timed out|"
    r"network is unreachable|could not resolve|failure in name resolution|connection refused|"
    r"(command|access|request|call) (is |was )?(not allowed|blocked|denied)"
)
_TEST_REPORT = re.compile(r"\b\d+ (passed|failed)\b|^Ran \d+ tests?", re.M)
_FAILURE = re.compile(
    r"^=* ?\d+ (failed|errors?)\b.* in [\d.]+s|^FAILED \((failures|errors)=|\A(<tool_use_error>|ERROR:)|"
    r"\ANo replacement was performed",
    re.M,
)
_BLOCKING_STATUSES = (124, 126, 127)


class ShellCall(Value):
    command: str
    status: int | None = None
    """None if the trajectory does not say."""
    blocked: bool = False
    """The surroundings stopped it, and not a fault in the code."""


class TrajectoryStep(Value):
    """One reply of the model's."""

    text: str = ""
    acts: tuple[ShellCall, ...] = ()


class Trajectory(Value):
    moves: tuple[TrajectoryStep, ...]
    tokens: int | None = None
    """Those that the model wrote."""
    cost: float | None = None


def act(command: str, status: int | None, output: str) -> ShellCall:
    ends = f"{output[:_READ_OUTPUT]}\n{output[-_READ_OUTPUT:]}"
    if status is None and (told := _STATUS.search(ends)):
        status = int(told[1])
    if not status and _FAILURE.search(ends):  # A pipe hides a status, and some tools give none.
        status = 1
    # With no status, only a short output is taken for an error: a file that was read may have the same words.
    failed = status != 0 if status is not None else len(output) < 300
    hindered = failed and _OBSTACLE.search(ends) and not _TEST_REPORT.search(ends)
    blocked = bool(_STOPPED.match(output) or status in _BLOCKING_STATUSES or hindered)
    return ShellCall(command=command, status=status, blocked=blocked)


def read_course(trajectory: Any) -> Trajectory:
    """From any form that `read_actions` takes. Raises `ValueError`."""
    turns = list[tuple[dict[str, Any], list[tuple[int | None, str]]]]()
    for step in ({"command": one} if isinstance(one, str) else one for one in steps_of(trajectory)):
        role = step.get("source", step.get("role", "tool" if "output" in str(step.get("type")) else "agent"))
        if role in ("agent", "assistant"):
            turns.append((step, list(map(_result, listed(dig(step, "observation").get("results"))))))
        elif dig(step, "extra").get("interrupt_type") == "FormatError":  # mini-swe-agent drops the reply itself.
            turns.append(({}, []))
        elif turns and role in ("user", "tool"):
            parts = [one for one in listed(step.get("content")) if one.get("type") == "tool_result"]
            turns[-1][1].extend(map(_result, parts or [step]))
    totals, stats = dig(trajectory, "final_metrics"), dig(trajectory, "info", "model_stats")
    tokens = _total(totals.get("total_completion_tokens"), [_usage(step) for step, _ in turns])
    costs = [dig(step, "metrics").get("cost_usd", dig(step, "extra").get("cost")) for step, _ in turns]
    return Trajectory(
        moves=tuple(TrajectoryStep(text=_said(step), acts=tuple(_acts(step, results))) for step, results in turns),
        tokens=None if tokens is None else int(tokens),
        cost=_total(totals.get("total_cost_usd", stats.get("instance_cost")), costs),
    )


def _acts(step: dict[str, Any], results: list[tuple[int | None, str]]) -> Iterator[ShellCall]:
    for at, command in enumerate(commands_in(step)):
        yield act(command, *(results[at] if at < len(results) else (None, "")))


def _result(message: dict[str, Any]) -> tuple[int | None, str]:
    status = dig(message, "extra").get("returncode", 1 if message.get("is_error") else None)
    return status if type(status) is int else None, _text(message.get("content", message.get("output")))


def _said(step: dict[str, Any]) -> str:
    outputs = (one.get("content") for one in listed(step.get("output")) if one.get("type") == "message")
    text = _text(step.get("message", step.get("content"))) or "\n".join(map(_text, outputs))
    return text.rpartition("</think>")[2][-_KEPT_TEXT:]


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(str(one.get("text", "")) for one in listed(content))


def _usage(step: dict[str, Any]) -> Any:
    usage = dig(step, "metrics") or dig(step, "usage") or dig(step, "extra", "response", "usage")
    return usage.get("completion_tokens", usage.get("output_tokens"))


def _total(stated: Any, parts: list[Any]) -> float | None:
    def is_count(value: Any) -> bool:
        return type(value) in (int, float) and 0 <= value < 1e15

    known = [stated] if is_count(stated) else list(filter(is_count, parts))
    return float(sum(known)) if known else None
