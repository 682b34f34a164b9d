"""A Dask cluster inside this process. It listens on no port, since Dask runs whatever a client sends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Scheduler, SpecCluster, Worker
from distributed.comm.inproc import global_manager
from distributed.node import ServerNode

from swe_flywheel.infra.home import Home


class _WithoutHttp(ServerNode):
    def start_http_server(self, *given: Any, **named: Any) -> None:
        """Close the HTTP server at once. Dask has no switch for it, and its client expects to find one."""
        super().start_http_server([], "127.0.0.1:0")
        self.http_server.stop()


class _Scheduler(_WithoutHttp, Scheduler):
    pass


class _Worker(_WithoutHttp, Worker):
    pass


@contextmanager
def local_cluster(home: Home) -> Iterator[str]:
    """Start a scheduler with one worker per core, and yield its address."""
    # Only a label in addresses. Dask would look for a route to the internet, and warn where there is none.
    global_manager._ip = global_manager._ip or "127.0.0.1"
    config = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.limit": "1h",
        "temporary-directory": str(home.folder("running")),  # Dask imports from there, and /tmp is everyone's.
    }
    common = {"protocol": "inproc://", "dashboard": False}
    # The work happens in sandboxes, which are processes already, so threads are enough to wait on them.
    worker = {"cls": _Worker, "options": common | {"nthreads": 1, "memory_limit": 0}}
    with dask.config.set(config):
        cluster = SpecCluster(
            scheduler={"cls": _Scheduler, "options": common},
            workers=dict.fromkeys(range(home.settings.worker_count), worker),
            silence_logs=logging.CRITICAL,
        )
        try:
            yield cluster.scheduler_address
        except Exception:  # After Ctrl-C it stays open, since closing waits for the shards that are running.
            cluster.close()
            raise
        cluster.close()
