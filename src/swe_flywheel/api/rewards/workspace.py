"""A workspace: a task that a multi-turn agent has open, to run commands in and then submit."""

import posixpath
import shlex
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from typing_extensions import TypedDict

from swe_flywheel.api.rewards.examining import examine_rewards
from swe_flywheel.api.rewards.submissions import checked_name
from swe_flywheel.api.rewards.trainable_tasks import offer_for_training
from swe_flywheel.environments.execution.agent_shell import MAX_FILE_BYTES, Shell, ShellDiff, open_shell
from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import WORK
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
    """What else was lost since the command before: files or background jobs."""
    dropped: list[str]
    """The files that were removed to make room on the disk."""


class WorkspaceDiff(TypedDict):
    """A workspace's changes."""

    patch: str
    left_out: list[str]
    """New caches, backups, build output and large files, which are not in the patch."""


class Workspace:
    """A sandbox with a task's files and one shell, which lasts until it is submitted or closed.

    Calls from several threads take turns.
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
        self._shell = _open_shell(home, case)
        self._submitted = ShellDiff()
        self._calls: list[ShellCall] = []
        self._call_bytes = 0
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
        """Run a command in the shell. Its folder, variables and background jobs last, as do all files."""
        _check_text(command, "a command")
        if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_SECONDS):
            raise InputError(f"timeout must be above 0 and at most {MAX_SECONDS} seconds, not {timeout!r}")
        with self._lock:
            self._require_room_for(command)
            turn = self._shell.run(_encodable(command), timeout)
            call = record_shell_call(command, turn.status, turn.output)
            self._record(call.but(blocked=True) if turn.exceeded else call)
            return WorkspaceStep(
                step=len(self._calls),
                status=turn.status,
                output=turn.output,
                exceeded=turn.exceeded,
                discarded=turn.discarded,
                dropped=list(turn.dropped),
            )

    def read(self, path: str) -> str:
        """Return a file's text. A relative path starts at `/work`. Bytes that are not UTF-8 are surrogate escapes."""
        _check_text(path, "a path")
        with self._file_access(f"cat {_quoted(path)}"):
            return self._shell.read(_encodable(path)).decode(errors="surrogateescape")

    def write(self, path: str, content: str | bytes) -> None:
        """Write a file, and make its folder. A relative path starts at `/work`."""
        _check_text(path, "a path")
        data = patch_bytes(content) if isinstance(content, str) else content
        if not isinstance(data, bytes) or len(data) > MAX_FILE_BYTES:
            raise InputError(f"a file's content is text or bytes, of at most {MAX_FILE_BYTES >> 20} MB")
        with self._file_access(f"cat > {_quoted(path)}"):
            self._shell.write(_encodable(path), data)

    def diff(self) -> WorkspaceDiff:
        """Compare the files with the starting ones, whatever git's state."""
        with self._lock:
            self._require_open()
            patch, left_out = self._submitted if self.result else self._shell.diff()
            return WorkspaceDiff(
                patch=patch.decode(errors="surrogateescape"), left_out=list(left_out[:_MAX_LISTED_PATHS])
            )

    def submit(self, *, all_reasons: bool = False, examine: bool = False) -> RewardResult:
        """Grade the diff, and keep it as a rollout with the commands. Only after an `error` can the work go on."""
        with self._lock:
            self._require_open()
            if self.result:
                return self.result
            actions = tuple(Action(step, call.command) for step, call in enumerate(self._calls, 1))
            trajectory = Trajectory(moves=tuple(TrajectoryStep(acts=(call,)) for call in self._calls))
            self._submitted = self._shell.diff()
            prediction = Prediction("", self.task, self.checkpoint, self._submitted.patch, actions, trajectory)
            cases = {self.task: self._case}
            (result,) = grade_submissions(self._home, cases, [prediction], self.id, cache=True, quick=not all_reasons)
            if examine:
                examine_rewards(self._home, [result])
            if result["verdict"] != "error":
                self.result = result
                self._shell.close()
            return result

    def close(self) -> None:
        """End the sandbox and its processes, dropping whatever was not submitted."""
        with self._lock:
            self._shell.close()
            self._calls = []
            self._closed = True

    def _require_open(self) -> None:
        if self._closed:
            raise WorkspaceEnded("the workspace is closed; open another")

    def _require_room_for(self, command: str) -> None:
        """Raise if the work is over, or if one more command would make the trajectory too long to keep."""
        self._require_open()
        if self.result:
            raise WorkspaceEnded("the workspace has been submitted; open another")
        if len(self._calls) >= _MAX_STEPS or self._call_bytes + len(command) > _MAX_TRAJECTORY_BYTES:
            limit = f"{_MAX_STEPS} commands or {_MAX_TRAJECTORY_BYTES >> 20} MB of them"
            raise InputError(f"a workspace takes at most {limit}; submit it")

    def _record(self, call: ShellCall) -> None:
        self._calls.append(call)
        self._call_bytes += len(call.command)

    @contextmanager
    def _file_access(self, command: str) -> Iterator[None]:
        """Keep the block in the trajectory as the command that would do the same, so that the audit sees it."""
        with self._lock:
            self._require_room_for(command)
            try:
                yield
            except InputError as error:
                self._record(record_shell_call(command, 1, str(error)))
                raise
            self._record(record_shell_call(command, 0, ""))


def _open_shell(home: Home, case: Case) -> Shell:
    for _ in range(_SANDBOX_RETRIES):
        with suppress(SandboxError):
            return open_shell(home, case.environment, case.task)
    return open_shell(home, case.environment, case.task)


def _check_text(text: object, what: str) -> None:
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{what} is a string with no NUL character")


def _encodable(text: str) -> str:
    return patch_bytes(text).decode(errors="surrogateescape")


def _quoted(path: str) -> str:
    return shlex.quote(posixpath.join(WORK, path))
