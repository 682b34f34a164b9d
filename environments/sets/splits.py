"""Which split a task is in. Stable hashes decide it, so that nothing is ever reassigned."""

from typing import Literal

from swe_flywheel.environments.records import Source
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings.sections import Split

_TRAIN_PERCENT = 65
_PROMOTION_PERCENT = 25


def hashed_split(name: str) -> Split:
    """Assign a repository or a function to a split by the hash of its name."""
    percentile = stable_seed("split", name) % 100
    if percentile < _TRAIN_PERCENT:
        return "train"
    if percentile < _TRAIN_PERCENT + _PROMOTION_PERCENT:
        return "promotion"
    return "test"


def source_split(repository: str, alone: bool) -> Split | Literal["by function"]:
    """Choose a new source's split. One that is `alone` in its set would leave two empty, so it is split by function."""
    return "by function" if alone else hashed_split(repository)


def task_split(source: Source, focus: str) -> Split:
    """Choose a task's split: its source's or, if that is split by function, the one of the function `focus`."""
    return hashed_split(focus.removeprefix("src/")) if source.split == "by function" else source.split
