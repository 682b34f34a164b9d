"""Objects that stay on one worker of the team's cluster, such as an agent's shell, while the coordinator calls them.

Calls go through the scheduler, and take none of the worker's task threads, since most of them only wait. Each object
has a *lifeline*: a trifle of data that the coordinator has scattered to that worker. Dask frees it when the
coordinator drops it or dies, and the worker then closes the object. Dask's own actors would not do, since it makes
one anew when its worker dies, and a new shell would lose an agent's work without an error.
"""

import asyncio
import pickle
import threading
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, cast

from swe_flywheel.infra.errors import SandboxError, describe_error
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.cluster import for_workers, lasting_client, worker_home

if TYPE_CHECKING:
    from distributed import Worker


class Closable(Protocol):
    """Something that holds processes until it is closed."""

    def close(self) -> None:
        """Free everything. It may be called twice, or while another thread is in another method."""


class _Held(NamedTuple):
    content: Closable
    lock: threading.Lock
    """A call goes on after its caller is interrupted, and the next must wait for it."""


P = ParamSpec("P")
T = TypeVar("T", bound=Closable)
_POLL_SECONDS = 1
_MOST_CALLS_AT_ONCE = 4096

_threads = ThreadPoolExecutor(_MOST_CALLS_AT_ONCE, "flywheel-remote")
_held: dict[str, _Held] = {}
"""This worker's objects, by the keys of their lifelines."""
_watchers: set[asyncio.Task[None]] = set()


def open_on_worker(home: Home, make: Callable[Concatenate[Home, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `make` on the next of the cluster's workers, with that worker's home, or here if there is no cluster.

    Use only the methods of what it returns, with values that can be pickled. They raise `SandboxError` once the worker
    is lost.
    """
    if not home.settings.cluster.address:
        return make(home, *args, **kwargs)
    return cast(T, _Remote(home, lambda own_home: make(own_home, *args, **kwargs)))


class _Remote:
    """The coordinator's stand-in for an object on a worker."""

    def __init__(self, home: Home, make: Callable[[Home], Closable]) -> None:
        self._client = lasting_client(home)
        self._is_gone = False
        try:
            (self._lifeline,) = self._client.scatter([f"workspace {uuid.uuid4()}"])
            (self._worker,) = self._client.who_has([self._lifeline])[self._lifeline.key]
        except (OSError, ValueError, KeyError):
            raise SandboxError("a worker was lost just as it was chosen") from None
        self._ask(_open, for_workers(home), make)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._ask, _call, method)

    def close(self) -> None:
        """Close the object, unless it has been lost or closed."""
        with suppress(SandboxError):
            self._ask(_call, "close")
        self._let_go()

    def _ask(self, function: Callable[..., Any], *args: object) -> Any:
        answer = None if self._is_gone else self._client.sync(self._answer, function, args)
        if answer is None:
            self._let_go()  # Even if only a connection broke. The call may have had its effect, and must not again.
            raise SandboxError(f"the worker {self._worker} was lost, and the sandbox with it")
        result = pickle.loads(answer)
        if isinstance(result, OSError):
            raise SandboxError(f"the worker {self._worker} failed: {describe_error(result)}") from result
        if isinstance(result, Exception):
            raise result
        return result

    async def _answer(self, function: Callable[..., Any], args: tuple[object, ...]) -> Any:
        """Return None as soon as the worker has left the cluster. Dask would try to connect for half a minute."""
        call = asyncio.create_task(self._client.run(function, self._lifeline.key, *args, workers=[self._worker]))
        try:
            while self._lifeline.status == "finished":
                await asyncio.wait([call], timeout=_POLL_SECONDS)
                if call.done():
                    return call.result()[self._worker]
                if not await self._client.nthreads([self._worker]):  # A worker that retires hands its data on.
                    break
        except OSError:
            return None
        finally:
            call.cancel()
        return None

    def _let_go(self) -> None:
        self._is_gone = True
        self._lifeline.release()


async def _open(key: str, home: Home, make: Callable[[Home], Closable], dask_worker: "Worker") -> bytes:
    def hold() -> None:
        _held[key] = _Held(make(worker_home(home)), threading.Lock())

    outcome = await _outcome_of(hold)
    if key in _held:
        _watchers.add(watcher := asyncio.create_task(_close_when_released(key, dask_worker)))
        watcher.add_done_callback(_watchers.discard)
    return outcome


async def _call(key: str, method: str, *args: object) -> bytes | None:
    if not (held := _held.get(key)):
        return None

    def call() -> object:
        with nullcontext() if method == "close" else held.lock:
            return getattr(held.content, method)(*args)

    return await _outcome_of(call)


async def _outcome_of(work: Callable[[], object]) -> bytes:
    """Return the pickled result or exception. Were it raised, it could not be told from the network's own errors."""
    try:
        return pickle.dumps(await asyncio.get_running_loop().run_in_executor(_threads, work))
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        return pickle.dumps(error)


async def _close_when_released(key: str, worker: "Worker") -> None:
    """Close an object when its lifeline has gone, or when the worker shuts down and cancels this."""
    try:
        while key in worker.data:
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        _threads.submit(_held.pop(key).content.close)
