"""One run of a harness: its sandbox and its gateway, which are on the same machine."""

import queue
import time
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from swe_flywheel.environments.builds.harness import installed_harness, with_harness_python
from swe_flywheel.environments.execution.agent_shell import CommandResult, Shell
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.execution.harness import GATEWAY_SOCKET, prepare_harness, was_killed
from swe_flywheel.environments.guest.build.harness import HARNESS
from swe_flywheel.environments.records import Environment, Task
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.agents.harness.chat import Answer, ChatRequest
from swe_flywheel.trainer.agents.harness.gateway import Gateway, Pending

_LONGEST_EPISODE_SECONDS = 24 * 3600
"""It counts the waits for the sampler too, so the limit that matters is `harness.idle_seconds`."""
_ENDING_SECONDS = 30


class HarnessOutcome(NamedTuple):
    """What a harness has left."""

    patch: bytes
    last_words: str | None
    """The end of its output, if something other than we or a limit killed it."""


class HarnessRun:
    """A task's shell, with the harness and a gateway in it. The harness is installed first, if it has not been."""

    def __init__(self, home: Home, environment: Environment, task: Task) -> None:
        self._home = home
        self._recipe = environment.recipe
        self._gateway = Gateway()
        self._result: Future[CommandResult] | None = None
        self._waiting: Pending | None = None
        installed = installed_harness(home, environment.recipe)
        with ExitStack() as stack:
            mounts = {HARNESS: installed, GATEWAY_SOCKET: stack.enter_context(self._gateway.serving())}
            shell = Shell(home, with_harness_python(home, environment), visible_tree(home, task), mounts)
            self._shell = stack.enter_context(closing(shell))
            self._resources = stack.pop_all()

    def start(self, variables: Mapping[str, str]) -> ChatRequest:
        """Start the harness, and return its first request."""
        command = prepare_harness(self._home, self._recipe, self._shell, self._gateway.key, variables)
        thread = ThreadPoolExecutor(1)
        self._result = thread.submit(self._shell.run, command, _LONGEST_EPISODE_SECONDS)
        thread.shutdown(wait=False)
        self._result.add_done_callback(lambda _: self._gateway.requests.put(None))
        if request := self._next_request():
            return request
        self._gateway.end()
        output = self._result.result().output.strip()[-400:]
        raise SandboxError(f"the harness asked for no reply: {one_line(self._gateway.last_refusal or output, 400)}")

    def answer(self, answer: Answer) -> tuple[ChatRequest | None, float]:
        """Answer the last request. Return the next, and the seconds that it took to come."""
        assert self._waiting
        began = time.monotonic()
        with suppress(InvalidStateError):  # The run has been closed.
            self._waiting.answer.set_result(answer)
        return self._next_request(), time.monotonic() - began

    def end(self) -> HarnessOutcome:
        """End the harness, if it has not ended, and read its changes."""
        assert self._result
        ended_by_itself = self._result.done()
        self._gateway.end()
        try:
            result = self._result.result(_ENDING_SECONDS)
        except TimeoutError:
            raise SandboxError("the harness could not be ended") from None
        last_words = one_line(result.output[-200:], 200) if ended_by_itself and was_killed(result) else None
        return HarnessOutcome(self._shell.diff().patch, last_words)

    def close(self) -> None:
        """End the harness, its sandbox and its gateway."""
        self._gateway.end()
        self._resources.close()

    def _next_request(self) -> ChatRequest | None:
        """Wait for the harness to ask. Return None if it has ended, or has been silent for too long."""
        try:
            self._waiting = self._gateway.requests.get(timeout=self._home.settings.harness.idle_seconds)
        except queue.Empty:
            self._waiting = None
        return self._waiting.request if self._waiting else None
