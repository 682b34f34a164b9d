"""The Dask cluster: one of our own on this machine, or the team's, whose workers have homes of their own."""

import os
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import one_line

_attempts: dict[str | None, Future[Any]] = {}
"""The last attempt to make a lasting client, for each address."""
_attempts_lock = threading.Lock()


@contextmanager
def open_cluster(home: Home) -> Iterator[tuple[str, Home]]:
    """Connect to the team's cluster, or start a local one if none is set.

    Yield the scheduler's address, and the home, whose `workers` defaults to the number of the cluster's threads.
    """
    address = home.settings.cluster.address
    if not address:
        from swe_flywheel.infra.parallel.local_cluster import local_cluster

        with local_cluster(home) as local_address:
            yield local_address, home
        return
    with connect_to_cluster(home) as client:
        threads = sum(client.nthreads().values())
    say(f"Cluster: {threads} threads at {address}")
    yield address, Home(home.path, home.settings.model_copy(update={"workers": home.settings.workers or threads}))


def connect_to_cluster(home: Home) -> Any:
    """Return a new Dask client of the team's cluster, once that has a worker. Use it in a `with` block."""
    with ExitStack() as unless_ready:
        client = _new_client(home)
        unless_ready.callback(client.close)
        _wait_for_a_worker(home, client)
        unless_ready.pop_all()
    return client


def lasting_client(home: Home) -> Any:
    """Return this process's shared client of the team's cluster, once that has a worker.

    Threads that come together share one attempt to connect, so they do not wait in turn for a scheduler that is down.
    """
    ours: Future[Any] = Future()
    with _attempts_lock:
        attempt = _attempts.setdefault(home.settings.cluster.address, ours)
        if attempt.done() and (attempt.exception() or attempt.result().status != "running"):
            attempt = _attempts[home.settings.cluster.address] = ours
    if attempt is ours:
        try:
            ours.set_result(_new_client(home))
        except BaseException as error:
            ours.set_exception(error)
    _wait_for_a_worker(home, client := attempt.result())
    return client


def _new_client(home: Home) -> Any:
    from distributed import Client

    address = home.settings.cluster.address
    if not address:
        raise InputError("no cluster is configured; set cluster.address or FLYWHEEL_CLUSTER_ADDRESS")
    if not home.settings.store.blobs:
        raise InputError("a cluster's workers need a blob store that they share; set store.blobs")
    try:
        return Client(address, timeout=home.settings.cluster.wait_seconds, set_as_default=False)
    except (TypeError, RuntimeError, ssl.SSLError) as error:
        cause = one_line(str(error), 150)
        raise InputError(f"cannot use TLS with {address} ({cause}); see Dask's distributed.comm.tls") from None
    except (OSError, ValueError):
        raise FlywheelError(f"no Dask scheduler answers at {address}; start it, or correct cluster.address") from None


def _wait_for_a_worker(home: Home, client: Any) -> None:
    address, seconds = home.settings.cluster.address, home.settings.cluster.wait_seconds
    try:
        client.wait_for_workers(1, timeout=seconds)
    except OSError:  # A timeout is one too.
        raise FlywheelError(f"the cluster has no worker after {seconds} s; run `dask worker {address}`") from None


def for_workers(home: Home) -> Home:
    """Return the home to send to a cluster's workers, without the logins that only the coordinator uses."""
    if not home.settings.cluster.address:
        return home
    store = home.settings.store.model_copy(update={"url": None})
    return Home(home.path, home.settings.model_copy(update={"store": store, "sources": []}))


def worker_home(home: Home) -> Home:
    """Return the home that this worker uses, given the coordinator's.

    On the team's cluster it is the worker's own folder, with only builds and caches that the blobs can restore.
    """
    if not home.settings.cluster.address:
        return home
    return Home(Path(os.environ.get("FLYWHEEL_HOME") or "~/.cache/swe-flywheel"), home.settings)
