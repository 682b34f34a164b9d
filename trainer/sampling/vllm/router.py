"""Which replica takes a request, and when."""

import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from swe_flywheel.trainer.sampling.protocol import Request

_REMEMBERED = 100_000
_Prompt = tuple[int, int]
"""Its hash and its length."""


class _Load:
    """The tokens that one replica's requests may come to hold. Requests with one prompt share it."""

    def __init__(self, budget: float) -> None:
        self.budget, self.held, self.assigned = budget, 0, 0
        self.prompts, self.queue = Counter[_Prompt](), deque[object]()

    def need(self, prompt: _Prompt, reply: int) -> int:
        return reply + (0 if self.prompts[prompt] else prompt[1])

    def fits(self, prompt: _Prompt, reply: int) -> bool:
        return not self.held or self.held + self.need(prompt, reply) <= self.budget

    def take(self, prompt: _Prompt, reply: int) -> None:
        self.held += self.need(prompt, reply)
        self.prompts[prompt] += 1

    def release(self, prompt: _Prompt, reply: int) -> None:
        self.prompts -= Counter([prompt])
        self.held -= self.need(prompt, reply)


class Router:
    """A conversation stays on the replica that has its prefix. Each admits in order, so no request starves."""

    def __init__(self, budgets: Sequence[float]) -> None:
        self._loads, self._changed = [_Load(one) for one in budgets], threading.Condition()
        self._homes = OrderedDict[int, int]()

    @contextmanager
    def admitted(self, request: Request) -> Iterator[int]:
        """Waits for room, and yields the replica's number."""
        prompt, ticket = (hash(tuple(request.prompt)), len(request.prompt)), object()
        with self._changed:
            load = self._loads[replica := self._home_of(request)]
            load.assigned += 1
            load.queue.append(ticket)
            self._changed.wait_for(lambda: load.queue[0] is ticket and load.fits(prompt, request.budget))
            load.queue.popleft()
            load.take(prompt, request.budget)
            self._changed.notify_all()
        try:
            yield replica
        finally:
            with self._changed:
                load.assigned -= 1
                load.release(prompt, request.budget)
                self._changed.notify_all()

    def _home_of(self, request: Request) -> int:
        opening = [one["content"] for one in takewhile(lambda one: one["role"] != "assistant", request.messages)]
        key = hash(tuple(opening or request.prompt))
        idlest = min(range(len(self._loads)), key=lambda number: self._loads[number].assigned)
        self._homes[key] = home = self._homes.pop(key, idlest)
        if len(self._homes) > _REMEMBERED:
            self._homes.popitem(last=False)
        return home
