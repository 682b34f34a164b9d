"""Limits on the time, money and disk that one run of the loop may use."""

import math
import time
from contextlib import suppress

from swe_flywheel.infra.home import Home, size_of
from swe_flywheel.verifiers.records import Rollout

_SECONDS_BETWEEN_DISK_CHECKS = 60


class BudgetSpent(Exception):
    """A limit was exceeded. It is no `FlywheelError`, which a stage would take for one source's failure and go on."""


class Budget:
    """Measures a run against the `budget` settings. Hours and dollars count from when it is created."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._limits = home.settings.budget
        self._started_at = time.monotonic()
        self._usd_spent = 0.0
        self._rollout_position = home.store.position(Rollout)
        self._disk_checked_at = -math.inf

    def check(self) -> None:
        """Raise `BudgetSpent` if any limit is exceeded."""
        self._check_hours()
        self._check_cost()
        self._check_disk()

    def _check_hours(self) -> None:
        limit = self._limits.hours
        if limit is not None and time.monotonic() - self._started_at > 3600 * limit:
            raise BudgetSpent(f"the run has taken its {limit:g} hours (budget.hours)")

    def _check_cost(self) -> None:
        limit = self._limits.usd
        if limit is None:
            return
        new_rollouts, self._rollout_position = self._home.store.after(Rollout, self._rollout_position)
        self._usd_spent += sum(rollout.attempt.cost for rollout in new_rollouts if rollout.attempt)
        if self._usd_spent > limit:
            raise BudgetSpent(f"rollouts have cost ${self._usd_spent:.3g}, of ${limit:g} (budget.usd)")

    def _check_disk(self) -> None:
        limit = self._limits.disk_gb
        if limit is None or time.monotonic() - self._disk_checked_at <= _SECONDS_BETWEEN_DISK_CHECKS:
            return
        self._disk_checked_at = time.monotonic()
        with suppress(OSError):
            gigabytes = size_of(self._home.path) / 1e9
            if gigabytes > limit:
                raise BudgetSpent(f"the home holds {gigabytes:.3g} GB, of {limit:g} (budget.disk_gb)")
