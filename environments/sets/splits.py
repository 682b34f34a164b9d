"""Which split a task is in. Decided by stable hashes, so that nothing is ever reassigned."""

from typing import Literal

from swe_flywheel.environments.records import Source
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.settings.schema import Split

_TRAIN_PERCENT, _PROMOTION_PERCENT = 65, 25


def hashed_split(name: str) -> Split:
    place = stable_seed("split", name) % 100
    return "train" if place < _TRAIN_PERCENT else "promotion" if place < _TRAIN_PERCENT + _PROMOTION_PERCENT else "test"


def source_split(repository: str, alone: bool) -> Split | Literal["by function"]:
    """A repository that is alone would leave two splits empty, so its functions are split instead."""
    return "by function" if alone else hashed_split(repository)


def task_split(source: Source, focus: str) -> Split:
    return hashed_split(focus.removeprefix("src/")) if source.split == "by function" else source.split
