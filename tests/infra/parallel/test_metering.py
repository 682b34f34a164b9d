"""A budget of CPU time over several sandboxes."""

from types import SimpleNamespace

import pytest

from swe_flywheel.infra.parallel.metering import CpuBudgetSpent, metered, run_metered
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command, Result

COMMAND = Command(["work"], TRIAL_LIMITS)


def sandbox_that_needs(seconds):
    def run(command):
        limit = command.limits.cpu_seconds
        return Result(0, "cpu" if seconds > limit else None, b"", {}, min(seconds, limit), wall_seconds=1000)

    return SimpleNamespace(run=run)


def test_the_run_that_passes_the_budget_is_cut_short_and_gives_no_result():
    with metered(10) as meter:
        for _ in range(2):
            run_metered(sandbox_that_needs(4), COMMAND)
        assert not meter.is_spent
        with pytest.raises(CpuBudgetSpent):
            run_metered(sandbox_that_needs(4), COMMAND)
    assert (meter.seconds, meter.is_spent) == (10, True)


def test_a_run_that_exceeds_its_own_limit_is_not_blamed_on_the_budget():
    with metered(100) as meter:
        assert run_metered(sandbox_that_needs(50), COMMAND).exceeded == "cpu"
    assert not meter.is_spent


def test_work_that_is_set_apart_is_not_charged():
    with metered(1) as meter, metered():
        assert run_metered(sandbox_that_needs(4), COMMAND).exceeded is None
    assert meter.seconds == 0
