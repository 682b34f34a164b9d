"""An environment for multi-turn training with TRL's `GRPOTrainer`. It imports nothing of TRL."""

import asyncio
import logging
from typing import Any

from swe_flywheel.adapters.client import RemoteWorkspace, Service, Unavailable
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.text import shorten_output

_INSTRUCTION = "Change the project in /work with the bash tool, as follows. When you have finished, call no tool.\n\n"
_log = logging.getLogger(__name__)


def dataset_rows(service: Service, split: str = "train") -> list[dict[str, Any]]:
    """Return rows for `Dataset.from_list`. The environment adds the statement to each prompt."""
    prompt = [{"role": "user", "content": _INSTRUCTION}]
    return [{"prompt": prompt, "instance_id": task["instance_id"]} for task in service.tasks(split)]


class FlywheelEnvironment:
    """Runs one episode after another. TRL offers each public method but `reset` and `get_reward` as a tool.

    An episode whose task is held back or whose sandbox fails has no reward, and TRL leaves it out of its group.
    """

    def __init__(self, service: Service | None = None, timeout: float = 60, output_characters: int = 4000) -> None:
        self._service = service or Service()
        self._timeout = timeout
        self._output_characters = output_characters
        self._workspace: RemoteWorkspace | None = None

    def reset(self, instance_id: str, **other_columns: object) -> str | None:
        """Open a workspace on a row's task, and return its statement."""
        self._drop()
        try:
            self._workspace = self._service.open(instance_id)
        except Unavailable:
            raise
        except FlywheelError as error:
            self._drop(error)
            return None
        return self._workspace.statement

    async def bash(self, command: str) -> str:
        """Run a command in the project's shell, which has no network.

        Args:
            command: The command. Its folder, variables and background jobs last.
        """
        if not self._workspace:
            return "The shell has ended."
        try:
            ran = await asyncio.to_thread(self._workspace.run, command, self._timeout)
        except FlywheelError as error:
            await asyncio.to_thread(self._drop, error)
            return "The shell has ended."
        status = "; ".join(filter(None, (f"Exit status {ran.status}", ran.note)))
        return f"{status}\n{shorten_output(ran.output, self._output_characters)}".rstrip()

    async def get_reward(self) -> float | None:
        """Grade the episode's changes."""
        workspace, self._workspace = self._workspace, None
        try:
            return await asyncio.to_thread(workspace.finish) if workspace else None
        except FlywheelError as error:
            self._drop(error)
            return None

    def _drop(self, cause: FlywheelError | None = None) -> None:
        if cause:
            _log.warning("An episode gets no reward: %s", cause)
        if self._workspace:
            self._workspace.close()
        self._workspace = None
