"""The local Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from swe_flywheel.infra.home import Home


@contextmanager
def local_cluster(home: Home) -> Iterator[str]:
    """Start a scheduler on loopback with one worker per core, and yield its address."""
    import dask
    from distributed import LocalCluster

    # The work happens in sandboxes, which are processes already, so threads are enough to wait on them.
    with dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.limit": "1h"}):
        cluster = LocalCluster(
            n_workers=home.settings.worker_count,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        try:
            yield cluster.scheduler_address
        except Exception:  # After Ctrl-C it stays open, since closing waits for the shards that are running.
            cluster.close()
            raise
        cluster.close()
