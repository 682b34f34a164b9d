"""Choosing the replica for each request, and making it wait until that replica's KV cache has room for it."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from cachetools import LRUCache

from swe_flywheel.trainer.sampling.protocol import Request

_REMEMBERED_CONVERSATIONS = 100_000


class _PromptKey(NamedTuple):
    """Identifies a prompt without keeping its tokens."""

    hash: int
    tokens: int


class _ReplicaLoad:
    """The KV cache that one replica's requests have reserved. Requests with the same prompt reserve it only once."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.reserved_tokens = 0
        self.requests = 0  # Running or waiting.
        self.waiting = deque[object]()
        self._running_prompts = Counter[_PromptKey]()

    def fits(self, prompt: _PromptKey, reply_tokens: int) -> bool:
        """Return whether a request can start. An idle replica takes any, so one larger than the budget still runs."""
        return not self.reserved_tokens or self.reserved_tokens + self._needed(prompt, reply_tokens) <= self.budget

    def reserve(self, prompt: _PromptKey, reply_tokens: int) -> None:
        """Count a request as running."""
        self.reserved_tokens += self._needed(prompt, reply_tokens)
        self._running_prompts[prompt] += 1

    def release(self, prompt: _PromptKey, reply_tokens: int) -> None:
        """Count a request as finished."""
        self._running_prompts -= Counter([prompt])
        self.reserved_tokens -= self._needed(prompt, reply_tokens)

    def _needed(self, prompt: _PromptKey, reply_tokens: int) -> int:
        return reply_tokens if self._running_prompts[prompt] else reply_tokens + prompt.tokens


class Router:
    """Assigns requests to replicas, given each replica's budget of KV cache in tokens.

    A conversation stays on the replica that has cached its prefix, and a new one goes to the least busy. Each replica
    admits its requests in order, so none starves.
    """

    def __init__(self, budgets: Sequence[float]) -> None:
        self._loads = [_ReplicaLoad(budget) for budget in budgets]
        self._changed = threading.Condition()
        self._replica_of_conversation: LRUCache[int, int] = LRUCache(_REMEMBERED_CONVERSATIONS)

    @contextmanager
    def admitted(self, request: Request) -> Iterator[int]:
        """Wait until the request's replica has room, reserve that for the block, and yield the replica's index."""
        prompt = _PromptKey(hash(tuple(request.prompt)), len(request.prompt))
        ticket = object()
        with self._changed:
            replica = self._choose_replica(request)
            load = self._loads[replica]
            load.requests += 1
            load.waiting.append(ticket)
            self._changed.wait_for(lambda: load.waiting[0] is ticket and load.fits(prompt, request.budget))
            load.waiting.popleft()
            load.reserve(prompt, request.budget)
            self._changed.notify_all()
        try:
            yield replica
        finally:
            with self._changed:
                load.requests -= 1
                load.release(prompt, request.budget)
                self._changed.notify_all()

    def _choose_replica(self, request: Request) -> int:
        """Return the replica of the request's conversation, which is known by its messages before the first reply."""
        opening = takewhile(lambda message: message["role"] != "assistant", request.messages)
        conversation = hash(tuple([message["content"] for message in opening] or request.prompt))
        least_busy = min(range(len(self._loads)), key=lambda replica: self._loads[replica].requests)
        return self._replica_of_conversation.setdefault(conversation, least_busy)
