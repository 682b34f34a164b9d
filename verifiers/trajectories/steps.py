"""The stored form of a trajectory: what an agent said and ran at each step, and how each command ended."""

import re
from typing import Any

from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.trajectories.parsing import AgentReply, ParsedTrajectory, ToolOutput, parse_trajectory

_KEPT_TEXT = 4000
_READ_AT_EACH_END = 2000
_SHORT_OUTPUT = 300
_STATUS = re.compile(r"(?:<returncode>|\"(?:returncode|exit_code)\": ?|(?i:exit (?:status|code):? ))(-?\d{1,4})\b")
STOPPED_AT_LIMIT = "Stopped at the limit on"
NOTHING_RAN = "Nothing ran:"
"""What our own shell agent is told when we stop a command. A transcript records this only as text."""
_STOPPED_BY_US = re.compile(f"{STOPPED_AT_LIMIT}|{NOTHING_RAN}")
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
"""Timed out, not executable, and not found."""


class ShellCall(Value):
    """One command, and how it ended."""

    command: str
    status: int | None = None
    """None if the trajectory does not say."""
    blocked: bool = False
    """The surroundings stopped it, and not a fault in the code."""


class TrajectoryStep(Value):
    """One reply of the model's: the end of its text, and the commands that it ran."""

    text: str = ""
    acts: tuple[ShellCall, ...] = ()


class Trajectory(Value):
    """The steps of one run, without the commands' outputs, and what the run cost."""

    moves: tuple[TrajectoryStep, ...]
    tokens: int | None = None
    """The number that the model wrote."""
    cost: float | None = None


def record_shell_call(command: str, status: int | None, output: str) -> ShellCall:
    """Record how a command ended. Its output shows whether it was blocked, and may show a status that is missing."""
    ends = f"{output[:_READ_AT_EACH_END]}\n{output[-_READ_AT_EACH_END:]}"
    if status is None and (stated := _STATUS.search(ends)):
        status = int(stated[1])
    if not status and _FAILURE.search(ends):  # A pipe hides a status, and some tools give none.
        status = 1
    # With no status, only a short output is taken for an error: a file that was read may have the same words.
    failed = status != 0 if status is not None else len(output) < _SHORT_OUTPUT
    met_obstacle = failed and _OBSTACLE.search(ends) and not _TEST_REPORT.search(ends)
    blocked = bool(_STOPPED_BY_US.match(output) or status in _BLOCKING_STATUSES or met_obstacle)
    return ShellCall(command=command, status=status, blocked=blocked)


def read_trajectory(trajectory: Any) -> Trajectory:
    """Convert a trajectory of any format to the stored form. Raise `ValueError` if it is in none."""
    return to_trajectory(parse_trajectory(trajectory))


def to_trajectory(parsed: ParsedTrajectory) -> Trajectory:
    """Convert a parsed trajectory to the stored form."""
    return Trajectory(moves=tuple(map(_to_step, parsed.replies)), tokens=parsed.tokens, cost=parsed.cost)


def _to_step(reply: AgentReply) -> TrajectoryStep:
    calls = []
    for index, command in enumerate(reply.commands):
        output = reply.outputs[index] if index < len(reply.outputs) else ToolOutput(None, "")
        calls.append(record_shell_call(command, output.status, output.text))
    return TrajectoryStep(text=reply.text[-_KEPT_TEXT:], acts=tuple(calls))
