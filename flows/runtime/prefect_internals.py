"""Every use of Prefect's private names. `tests/flows/runtime/test_prefect_internals.py` fails if one moves."""

import queue
import time
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

_SENDING_SECONDS = 5


def unsent_queues() -> list[queue.Queue[Any]]:
    """Return the queues in which Prefect's running background services hold events and logs for the server."""
    from prefect._internal.concurrency.services import _active_services

    return [service._queue for service in _active_services if not service._stopped]


def drop_unsent_events() -> None:
    """Discard what Prefect has yet to send to a server that has gone.

    At exit Prefect would try each waiting event for seven seconds, and it has no public way to give up. If its private
    names have moved, the only harm is that slow exit, so it must not hide the error that is being reported.
    """
    with suppress(ImportError, AttributeError):
        for unsent in unsent_queues():
            with suppress(queue.Empty):
                while True:
                    unsent.get_nowait()
                    unsent.task_done()


def finish_sending() -> None:
    """Let Prefect's background services send what they hold, and end them, before their server is stopped.

    If they stayed, this process's later events would all fail, even for another home, and each would delay its exit.
    """
    with suppress(ImportError, AttributeError):
        from prefect._internal.concurrency.services import _active_services

        deadline = time.monotonic() + _SENDING_SECONDS
        while not all(unsent.empty() for unsent in unsent_queues()) and time.monotonic() < deadline:
            time.sleep(0.05)
        drop_unsent_events()
        wait([service._drain() for service in list(_active_services)], _SENDING_SECONDS)
