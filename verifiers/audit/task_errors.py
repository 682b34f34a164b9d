"""Keeping one odd task from ending a stage that has many."""

import errno
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.store import Record
from swe_flywheel.infra.text import one_line

Shard = TypeVar("Shard")
_OUTAGES = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
"""Of the disk or the blob store. They would skip every task that is left."""


class TaskError(NamedTuple):
    cause: str


def guarded(work: Callable[[Home, Shard], list[Record]]) -> Callable[[Home, Shard], list[Record] | TaskError]:
    """Repositories and patches hold anything. Nothing is stored for such a task, so the next run tries it again."""

    @functools.wraps(work)
    def attempt(home: Home, shard: Shard) -> list[Record] | TaskError:
        try:
            return work(home, shard)
        except FlywheelError as error:
            return TaskError(str(error))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _OUTAGES:
                raise
            return TaskError(f"unexpected {type(error).__name__}: {one_line(str(error))}")

    return attempt


def tell(mishaps: dict[str, TaskError], tried: int) -> None:
    """By task. If none went well, the cause is more likely the machine's."""
    if mishaps and len(mishaps) == tried:
        task, mishap = next(iter(mishaps.items()))
        raise FlywheelError(f"task {task}: {mishap.cause}")
    for task, mishap in mishaps.items():
        say(f"Skipped task {task}: {mishap.cause}")
