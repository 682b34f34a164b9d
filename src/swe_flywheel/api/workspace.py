"""A task that a multi-turn agent has open."""

import threading
import uuid
from contextlib import suppress
from typing import Self

from swe_flywheel.api.base import Json
from swe_flywheel.environments.execution.agent_shell import Shell, Turn, Work
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.predictions import Prediction, patch_bytes
from swe_flywheel.verifiers.rollouts.submissions import grade_submissions
from swe_flywheel.verifiers.trajectories.parsing import Action
from swe_flywheel.verifiers.trajectories.steps import ShellCall, Trajectory, TrajectoryStep, act

DEFAULT_SECONDS, MAX_SECONDS = 60, 3600
_MAX_STEPS, _MAX_TRAJECTORY_BYTES = 10_000, 8 << 20
_RETRIES = 2
_LISTED = 100


class WorkspaceEnded(InputError):
    """It was submitted or closed."""


class Workspace:
    """Holds no process and no folder between commands. Calls from several threads take turns."""

    def __init__(self, home: Home, case: Case, checkpoint: str) -> None:
        self.id, self.task, self.statement = uuid.uuid4().hex, case.task.id, case.verifier.statement
        self.verifier_version, self.checkpoint = case.verifier.version, checkpoint
        self.result: Json | None = None
        """What `submit` returned, once that was no error."""
        self._home, self._case, self._lock = home, case, threading.Lock()
        self._shell = Shell(home, case.environment, visible_tree(home, case.task))
        self._work, self._acts, self._closed = self._shell.first, list[ShellCall](), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def run(self, command: str, *, timeout: float = DEFAULT_SECONDS) -> Json:
        """Run a shell command in `/work`, in a new sandbox. Only the files under `/work` last."""
        _check(command, timeout)
        with self._lock:
            self._require_open()
            if self.result:
                raise WorkspaceEnded("the workspace has been submitted; open another")
            size = len(command) + sum(len(one.command) for one in self._acts)
            if len(self._acts) >= _MAX_STEPS or size > _MAX_TRAJECTORY_BYTES:
                limit = f"{_MAX_STEPS} commands or {_MAX_TRAJECTORY_BYTES >> 20} MB of them"
                raise InputError(f"a workspace takes at most {limit}; submit it")
            self._work, turn = self._take_turn(patch_bytes(command).decode(errors="surrogateescape"), timeout)
            done = act(command, turn.status, turn.output)
            self._acts.append(done.but(blocked=True) if turn.exceeded else done)
            return {"step": len(self._acts), **turn._asdict(), "dropped": list(turn.dropped[:_LISTED])}

    def diff(self) -> Json:
        """The files against the starting ones, whatever git's state."""
        with self._lock:
            self._require_open()
            patch = self._work.patch.decode(errors="surrogateescape")
            return {"patch": patch, "left_out": list(self._work.left_out[:_LISTED])}

    def submit(self, *, all_reasons: bool = False) -> Json:
        """Grade the diff, and keep it as a rollout with the commands. Only after an `error` can the work go on."""
        with self._lock:
            self._require_open()
            if self.result:
                return self.result
            actions = tuple(Action(step, one.command) for step, one in enumerate(self._acts, 1))
            course = Trajectory(moves=tuple(TrajectoryStep(acts=(one,)) for one in self._acts))
            attempt = Prediction("", self.task, self.checkpoint, self._work.patch, actions, course)
            cases = {self.task: self._case}
            (result,) = grade_submissions(self._home, cases, [attempt], self.id, cache=True, quick=not all_reasons)
            self.result = result if result["verdict"] != "error" else None
            return result

    def close(self) -> None:
        """What was not submitted is dropped."""
        with self._lock:
            self._work, self._acts, self._closed = Work({}), [], True

    def _require_open(self) -> None:
        if self._closed:
            raise WorkspaceEnded("the workspace is closed; open another")

    def _take_turn(self, command: str, seconds: float) -> tuple[Work, Turn]:
        for _ in range(_RETRIES):
            with suppress(SandboxError):
                return self._shell.run(self._work, command, seconds)
        return self._shell.run(self._work, command, seconds)


def _check(command: object, timeout: object) -> None:
    if not isinstance(command, str) or "\0" in command:
        raise InputError("a command is a string with no NUL character")
    if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_SECONDS):
        raise InputError(f"timeout must be above 0 and at most {MAX_SECONDS} seconds, not {timeout!r}")
