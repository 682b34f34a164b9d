"""The speed-up plans that this process holds in memory, and the rule for when a plan is worth making."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.progress import say
from swe_flywheel.verifiers.baselines.plan import SpeedupPlan

COLD_USES = 5
"""A plan costs several runs of the suite, so a tree that is graded only this often goes without."""


@dataclass
class _PlanSlot:
    """One gold tree's entry in the cache, which exists before its plan does."""

    plan: SpeedupPlan | None = None
    uses: int = 0
    unusable: bool = False
    """The home's cache folder could not be used, so no further attempt is made."""
    lock: threading.Lock = field(default_factory=threading.Lock)


_slots = LRUCache[Path, _PlanSlot](maxsize=32)
_slots_lock = threading.Lock()


def cached_plan(path: Path, uses: int, open_plan: Callable[[], SpeedupPlan]) -> SpeedupPlan | None:
    """Count `uses` more runs of a tree, and return its plan, whose calibration is stored at `path`.

    `open_plan` is called once the calibration is stored, or the tree has been used more than `COLD_USES` times. Until
    then the result is None. It is also None while another thread calibrates, since a cold run is quicker than waiting.
    """
    with _slots_lock:
        slot = _slots.setdefault(path, _PlanSlot())
    slot.uses += uses
    if slot.plan is not None or slot.unusable:
        return slot.plan
    is_stored = path.exists()
    if (is_stored or slot.uses > COLD_USES) and slot.lock.acquire(blocking=is_stored):
        try:
            slot.plan = slot.plan or open_plan()
        except (OSError, InputError) as error:
            slot.unusable = True
            say(f"Grading runs cold, since {path.parent.parent} cannot be used: {error}")
        finally:
            slot.lock.release()
    return slot.plan
