"""Every use of Dask's private names. `tests/infra/test_library_internals.py` fails when one of them moves."""

from typing import Any

from distributed import Scheduler, Worker
from distributed.comm.inproc import global_manager
from distributed.node import ServerNode


class _WithoutHttp(ServerNode):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Close the HTTP server at once. Dask has no switch for it, and its client expects to find one."""
        super().start_http_server([], "127.0.0.1:0")
        self.http_server.stop()


class SchedulerWithoutHttp(_WithoutHttp, Scheduler):
    """A Dask scheduler that serves no dashboard or metrics."""


class WorkerWithoutHttp(_WithoutHttp, Worker):
    """A Dask worker that serves no dashboard or metrics."""


def name_loopback_in_addresses() -> None:
    """Label in-process addresses with 127.0.0.1.

    To choose a label, Dask would look for a route to the internet, and warn where there is none.
    """
    global_manager._ip = global_manager._ip or "127.0.0.1"
