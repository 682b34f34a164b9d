"""Counting the CPU time of the sandboxes that one piece of work starts, and ending the work at a budget.

The meter is in a context variable, so the code between the work and its sandboxes need not know of it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.sandbox.protocol import Command, Result, Sandbox


class CpuBudgetSpent(FlywheelError):
    """The sandboxes of a piece of work have used all the CPU time that it was given."""


@dataclass
class Meter:
    """The CPU seconds that sandboxes have used, and how many they may use."""

    budget: float
    seconds: float = 0
    is_spent: bool = False
    """Whether a run was refused or cut short."""


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered(budget: float = math.inf) -> Iterator[Meter]:
    """Charge every `run_metered` of the block to a new meter, and to no outer one.

    Without a budget it sets work apart that many will profit from, such as a plan.
    """
    meter = Meter(budget)
    token = _meter.set(meter)
    try:
        yield meter
    finally:
        _meter.reset(token)


def run_metered(sandbox: Sandbox, command: Command) -> Result:
    """Run a command, with no more CPU time than the meter has left. Raise `CpuBudgetSpent` if that is too little.

    A run that was cut short gives no result, since it would be taken for one that exceeded its own limit.
    """
    meter = _meter.get()
    if meter is None:
        return sandbox.run(command)
    seconds_left = meter.budget - meter.seconds
    if seconds_left > 0:
        is_shortened = seconds_left < command.limits.cpu_seconds
        if is_shortened:
            command = replace(command, limits=replace(command.limits, cpu_seconds=seconds_left))
        result = sandbox.run(command)
        meter.seconds += result.cpu_seconds
        if not (is_shortened and result.exceeded == "cpu"):
            return result
    meter.is_spent = True
    raise CpuBudgetSpent(f"its sandboxes have used their {meter.budget:.0f} CPU seconds")
