"""Keeping an error in one task from ending a stage that has many."""

import errno
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Result, Shard
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import one_line

_STORAGE_OUTAGES = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
"""Errors of the disk or the blob store. They are raised, since they would skip every task that is left."""


class TaskError(NamedTuple):
    """What a worker returns in place of its result when its work on a task raised."""

    cause: str


def catch_task_errors(work: Callable[[Home, Shard], Result]) -> Callable[[Home, Shard], Result | TaskError]:
    """Make a worker's function return a `TaskError` instead of raising, since repositories and patches hold anything.

    Nothing is stored for such a task, so the next run tries it again.
    """

    @functools.wraps(work)
    def attempt(home: Home, shard: Shard) -> Result | TaskError:
        try:
            return work(home, shard)
        except FlywheelError as error:
            return TaskError(str(error))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _STORAGE_OUTAGES:
                raise
            return TaskError(f"unexpected {type(error).__name__}: {one_line(str(error))}")

    return attempt


def report_task_errors(errors: Mapping[str, TaskError], total: int) -> None:
    """Log the tasks that were skipped. Raise if all `total` tasks failed, since the machine is then likely at fault."""
    if errors and len(errors) == total:
        task, error = next(iter(errors.items()))
        raise FlywheelError(f"task {task}: {error.cause}")
    for task, error in errors.items():
        say(f"Skipped task {task}: {error.cause}")
