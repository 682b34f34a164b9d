"""How many tasks of each kind to mine. Pure."""

from collections import Counter
from collections.abc import Mapping

from swe_flywheel.infra.settings.schema import Kind

DEFAULT_WEIGHTS: dict[Kind, float] = {"commit": 5, "mutation": 3, "combined": 1, "reimplement": 1, "proposed": 1}
MAX_CHANGE_SHARE = 0.35
BALANCED_FROM = 50
"""Among fewer synthetic tasks than this, shares are left to chance."""
VARIED_CHANGES = 4
"""Fewer kinds of change than this cannot be balanced."""


def apportion(count: int, weights: Mapping[Kind, float]) -> Counter[Kind]:
    """Each place in turn goes to the kind that is furthest behind its share."""
    places = Counter[Kind]()
    for _ in range(count if weights else 0):
        places[min(weights, key=lambda kind: (places[kind] + 0.5) / weights[kind])] += 1
    return places


def is_crowded(change: str, changes: Counter[str]) -> bool:
    """One more task with this change would pass its share of the synthetic ones."""
    return changes[change] + 1 > MAX_CHANGE_SHARE * max(changes.total() + 1, BALANCED_FROM)
