"""What one run of the loop may spend."""

import time
from contextlib import suppress

from swe_flywheel.infra.home import Home, size_of
from swe_flywheel.verifiers.records import Rollout

_SECONDS_BETWEEN_WALKS = 60


class BudgetSpent(Exception):
    """No `FlywheelError`, which a stage would take for one source's failure and go on."""


class Budget:
    def __init__(self, home: Home) -> None:
        self._home, self._limits, self._began = home, home.settings.budget, time.monotonic()
        self._usd, self._seen, self._walked = 0.0, home.store.position(Rollout), -float("inf")

    def check(self) -> None:
        limits = self._limits
        if limits.hours is not None and time.monotonic() - self._began > 3600 * limits.hours:
            raise BudgetSpent(f"the run has taken its {limits.hours:g} hours (budget.hours)")
        if limits.usd is not None and self._spent() > limits.usd:
            raise BudgetSpent(f"rollouts have cost ${self._usd:.3g}, of ${limits.usd:g} (budget.usd)")
        if limits.disk_gb is not None and time.monotonic() - self._walked > _SECONDS_BETWEEN_WALKS:
            self._walked = time.monotonic()
            with suppress(OSError):
                if (size := size_of(self._home.path) / 1e9) > limits.disk_gb:
                    raise BudgetSpent(f"the home holds {size:.3g} GB, of {limits.disk_gb:g} (budget.disk_gb)")

    def _spent(self) -> float:
        fresh, self._seen = self._home.store.after(Rollout, self._seen)
        self._usd += sum(one.attempt.cost for one in fresh if one.attempt)
        return self._usd
