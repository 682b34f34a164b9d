"""A workspace: a task that a multi-turn agent has open, to run commands in and then submit."""

import threading
import uuid
from contextlib import suppress
from typing import Self

from typing_extensions import TypedDict

from swe_flywheel.api.rewards.examining import examine_rewards
from swe_flywheel.api.rewards.submissions import checked_name
from swe_flywheel.api.rewards.trainable_tasks import offer_for_training
from swe_flywheel.environments.execution.agent_shell import CommandResult, Shell, WorkspaceState
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case, find_case
from swe_flywheel.verifiers.rollouts.predictions import UNKNOWN_MODEL, Prediction, patch_bytes
from swe_flywheel.verifiers.rollouts.submissions import RewardResult, grade_submissions
from swe_flywheel.verifiers.trajectories.parsing import Action
from swe_flywheel.verifiers.trajectories.steps import ShellCall, Trajectory, TrajectoryStep, record_shell_call

DEFAULT_SECONDS = 60
MAX_SECONDS = 3600
_MAX_STEPS = 10_000
_MAX_TRAJECTORY_BYTES = 8 << 20
_SANDBOX_RETRIES = 2
_MAX_LISTED_PATHS = 100


class WorkspaceEnded(InputError):
    """The workspace was used after it was submitted or closed."""


class WorkspaceStep(TypedDict):
    """The outcome of one command in a workspace."""

    step: int
    status: int
    """The exit status, or minus the signal that ended the command."""
    output: str
    exceeded: str | None
    """The limit that the command exceeded."""
    discarded: str | None
    """Why this command's changes were not kept."""
    dropped: list[str]
    """Paths that cannot last between commands, such as pipes and sockets."""


class WorkspaceDiff(TypedDict):
    """A workspace's changes."""

    patch: str
    left_out: list[str]
    """New caches, backups, build output and large files, which are not in the patch."""


class Workspace:
    """A task's files, as an agent's commands change them.

    It holds no process and no folder between commands. Calls from several threads take turns.
    """

    def __init__(self, home: Home, case: Case, checkpoint: str) -> None:
        self.id = uuid.uuid4().hex
        self.task = case.task.id
        self.statement = case.verifier.statement
        self.verifier_version = case.verifier.version
        self.checkpoint = checkpoint
        self.result: RewardResult | None = None
        """What `submit` returned, once that was no error."""
        self._home = home
        self._case = case
        self._lock = threading.Lock()
        self._shell = Shell(home, case.environment, visible_tree(home, case.task))
        self._work = self._shell.first
        self._calls: list[ShellCall] = []
        self._closed = False

    @classmethod
    def open(cls, home: Home, task: str, checkpoint: str | None, set_name: str | None, as_is: bool) -> Self:
        """Open a task, hardening it first unless `as_is`. Raise if it is held back from training."""
        author = checked_name(checkpoint, "checkpoint") or UNKNOWN_MODEL
        (case,) = offer_for_training(home, [find_case(home.store, task, set_name)], set_name, as_is).take()
        return cls(home, case, author)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def run(self, command: str, *, timeout: float = DEFAULT_SECONDS) -> WorkspaceStep:
        """Run a shell command in `/work`, in a new sandbox. Only the files under `/work` last."""
        _check_arguments(command, timeout)
        with self._lock:
            self._require_open()
            if self.result:
                raise WorkspaceEnded("the workspace has been submitted; open another")
            self._require_room_for(command)
            self._work, turn = self._run_with_retries(patch_bytes(command).decode(errors="surrogateescape"), timeout)
            call = record_shell_call(command, turn.status, turn.output)
            self._calls.append(call.but(blocked=True) if turn.exceeded else call)
            return WorkspaceStep(
                step=len(self._calls),
                status=turn.status,
                output=turn.output,
                exceeded=turn.exceeded,
                discarded=turn.discarded,
                dropped=list(turn.dropped[:_MAX_LISTED_PATHS]),
            )

    def diff(self) -> WorkspaceDiff:
        """Compare the files with the starting ones, whatever git's state."""
        with self._lock:
            self._require_open()
            patch = self._work.patch.decode(errors="surrogateescape")
            return WorkspaceDiff(patch=patch, left_out=list(self._work.left_out[:_MAX_LISTED_PATHS]))

    def submit(self, *, all_reasons: bool = False, examine: bool = False) -> RewardResult:
        """Grade the diff, and keep it as a rollout with the commands. Only after an `error` can the work go on."""
        with self._lock:
            self._require_open()
            if self.result:
                return self.result
            actions = tuple(Action(step, call.command) for step, call in enumerate(self._calls, 1))
            trajectory = Trajectory(moves=tuple(TrajectoryStep(acts=(call,)) for call in self._calls))
            prediction = Prediction("", self.task, self.checkpoint, self._work.patch, actions, trajectory)
            cases = {self.task: self._case}
            (result,) = grade_submissions(self._home, cases, [prediction], self.id, cache=True, quick=not all_reasons)
            if examine:
                examine_rewards(self._home, [result])
            if result["verdict"] != "error":
                self.result = result
            return result

    def close(self) -> None:
        """Free the workspace, dropping whatever was not submitted."""
        with self._lock:
            self._work = WorkspaceState({})
            self._calls = []
            self._closed = True

    def _require_open(self) -> None:
        if self._closed:
            raise WorkspaceEnded("the workspace is closed; open another")

    def _require_room_for(self, command: str) -> None:
        """Raise if one more command would make the trajectory too long to keep."""
        size = len(command) + sum(len(call.command) for call in self._calls)
        if len(self._calls) >= _MAX_STEPS or size > _MAX_TRAJECTORY_BYTES:
            limit = f"{_MAX_STEPS} commands or {_MAX_TRAJECTORY_BYTES >> 20} MB of them"
            raise InputError(f"a workspace takes at most {limit}; submit it")

    def _run_with_retries(self, command: str, seconds: float) -> tuple[WorkspaceState, CommandResult]:
        for _ in range(_SANDBOX_RETRIES):
            with suppress(SandboxError):
                return self._shell.run(self._work, command, seconds)
        return self._shell.run(self._work, command, seconds)


def _check_arguments(command: object, timeout: object) -> None:
    if not isinstance(command, str) or "\0" in command:
        raise InputError("a command is a string with no NUL character")
    if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_SECONDS):
        raise InputError(f"timeout must be above 0 and at most {MAX_SECONDS} seconds, not {timeout!r}")
