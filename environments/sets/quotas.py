"""How many tasks of each kind, and with each kind of change, to mine."""

from collections import Counter
from collections.abc import Mapping

from swe_flywheel.infra.settings.sections import Kind

DEFAULT_WEIGHTS: dict[Kind, float] = {"commit": 5, "mutation": 3, "combined": 1, "reimplement": 1, "proposed": 1}
MAX_CHANGE_SHARE = 0.35
"""The largest part of a source's synthetic tasks that may have the same kind of change."""
FEWEST_BALANCED_TASKS = 50
"""Among fewer synthetic tasks than this, shares are left to chance."""
FEWEST_BALANCED_CHANGES = 4
"""Fewer kinds of change than this cannot be balanced."""


def apportion(count: int, weights: Mapping[Kind, float]) -> Counter[Kind]:
    """Divide `count` places among the kinds by their weights. Each goes to the kind that is furthest behind."""
    places = Counter[Kind]()
    if weights:
        for _ in range(count):
            furthest_behind = min(weights, key=lambda kind: (places[kind] + 0.5) / weights[kind])
            places[furthest_behind] += 1
    return places


def is_crowded(change: str, changes: Counter[str]) -> bool:
    """Tell whether one more task with this kind of change would exceed its share. `changes` counts those so far."""
    return changes[change] + 1 > MAX_CHANGE_SHARE * max(changes.total() + 1, FEWEST_BALANCED_TASKS)
