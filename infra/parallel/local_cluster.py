"""A Dask cluster inside this process. It listens on no port, since Dask runs whatever a client sends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from distributed import SpecCluster

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.dask_internals import (
    SchedulerWithoutHttp,
    WorkerWithoutHttp,
    name_loopback_in_addresses,
)


@contextmanager
def local_cluster(home: Home) -> Iterator[str]:
    """Start a scheduler with one worker per core, and yield its address."""
    name_loopback_in_addresses()
    config = {
        "distributed.worker.profile.enabled": False,
        # Nobody watches this cluster's health, and its checks would wake each worker sixty times a second.
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.tick.limit": "1h",
        "distributed.admin.system-monitor.interval": "1h",
        "distributed.worker.memory.monitor-interval": "1h",
        "distributed.scheduler.active-memory-manager.start": False,
        "temporary-directory": str(home.folder("running")),  # Dask imports from there, and /tmp is everyone's.
    }
    common = {"protocol": "inproc://", "dashboard": False}
    # The work happens in sandboxes, which are processes already, so threads are enough to wait on them.
    worker = {"cls": WorkerWithoutHttp, "options": common | {"nthreads": 1, "memory_limit": 0}}
    with dask.config.set(config):
        cluster = SpecCluster(
            scheduler={"cls": SchedulerWithoutHttp, "options": common},
            workers=dict.fromkeys(range(home.settings.worker_count), worker),
            silence_logs=logging.CRITICAL,
        )
        try:
            yield cluster.scheduler_address
        except Exception:  # After Ctrl-C it stays open, since closing waits for the shards that are running.
            cluster.close()
            raise
        cluster.close()
