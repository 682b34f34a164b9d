"""An environment class for mini-swe-agent."""

import platform
from functools import cached_property
from typing import Any

from minisweagent.exceptions import Submitted

from swe_flywheel.adapters.client import Service, in_subshell

_FINISHED = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
"""mini-swe-agent's prompts tell the model to print this when it is done."""


class FlywheelEnvironment:
    """One episode on a task. `cwd`, `env` and `timeout` are as in its own classes, and the rest as in `Service`."""

    def __init__(
        self, *, task: str, cwd: str = "/work", env: dict[str, str] | None = None, timeout: float = 60, **service: Any
    ) -> None:
        self.config: dict[str, Any] = {"task": task, "cwd": cwd, "env": env or {}, "timeout": timeout}
        self._workspace = Service(**service).open(task)
        self.statement = self._workspace.statement

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None) -> dict[str, Any]:
        """Run an action's command. If it says that the work is done, grade that and end the agent's run."""
        command = in_subshell(action.get("command", ""), cwd or self.config["cwd"], self.config["env"])
        ran = self._workspace.run(command, timeout or self.config["timeout"])
        first_line, _, submission = ran.output.lstrip().partition("\n")
        if first_line.strip() == _FINISHED and ran.status == 0:
            extra = {"exit_status": "Submitted", "submission": submission, "reward": self.reward}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": ran.output, "returncode": ran.status, "exception_info": ran.note}

    @cached_property
    def reward(self) -> float | None:
        """The reward for the files as they are. Reading it ends the episode."""
        return self._workspace.finish()

    def cleanup(self) -> None:
        """End the episode without a grade."""
        self._workspace.close()

    def get_template_vars(self, **variables: Any) -> dict[str, Any]:
        """Return what the agent's prompts may name. The machine's name is not among it."""
        system = {"system": "Linux", "release": "", "version": "", "machine": platform.machine()}
        return self.config | system | {"statement": self.statement} | variables

    def serialize(self) -> dict[str, Any]:
        """Return this environment's part of the trajectory's file."""
        name = f"{__name__}.{type(self).__name__}"
        config = {"environment": self.config, "environment_type": name}
        return {"instance_id": self.config["task"], "info": {"config": config}}
