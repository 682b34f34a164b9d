"""A client of the reward service's workspaces. It passes on a submission's reward, and nothing else of its verdict."""

import os
import shlex
from contextlib import suppress
from typing import Any, NamedTuple

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from swe_flywheel.infra.errors import FlywheelError, InputError

_DEFAULT_URL = "http://127.0.0.1:8765"
_CONNECT_SECONDS = 10
# A request that was refused as one too many, or that never arrived, did nothing and is safe to repeat.
_RETRY = Retry(total=20, connect=2, read=0, status_forcelist=[429], allowed_methods=None, raise_on_status=False)


class Unavailable(FlywheelError):
    """The service cannot be used at all, whatever the task."""


class Ran(NamedTuple):
    """The outcome of a command."""

    status: int
    output: str
    note: str
    """What a limit stopped or discarded, in words. Usually empty."""


class Service:
    """A reward service, at `url` or else at `FLYWHEEL_GRADER_URL`, and how to use it. It can be pickled."""

    def __init__(
        self, url: str | None = None, *, checkpoint: str | None = None, set: str | None = None, examine: bool = False
    ) -> None:
        self.url = (url or os.environ.get("FLYWHEEL_GRADER_URL") or _DEFAULT_URL).rstrip("/")
        self.checkpoint = checkpoint
        self.set = set
        self.examine = examine

    def tasks(self, split: str = "train") -> list[dict[str, Any]]:
        """List the tasks that are fit for training, as `GET /tasks` does."""
        return list(self.request("GET", "tasks", params={"set": self.set, "split": split}))

    def open(self, task: str) -> "RemoteWorkspace":
        """Open a workspace on a task."""
        body = {"task": task, "checkpoint": self.checkpoint, "set": self.set}
        return RemoteWorkspace(self, self.request("POST", "workspaces", json=body))

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Send a request and return any JSON. There is no time limit, since opening a task may harden it."""
        token = os.environ.get("FLYWHEEL_GRADER_TOKEN", "").strip()
        headers = {"Authorization": b"Bearer " + os.fsencode(token)} if token else {}
        with requests.Session() as session:
            session.trust_env = self.url.startswith("https:")  # A proxy would read the token of a plain request.
            session.mount(self.url, HTTPAdapter(max_retries=_RETRY))
            try:
                response = session.request(
                    method, f"{self.url}/{path}", headers=headers, timeout=(_CONNECT_SECONDS, None), **options
                )
                answer = response.json() if response.content else None
            except requests.RequestException as error:
                problem = f"no reward service answers at {self.url} ({type(error).__name__})"
                raise Unavailable(f"{problem}; start `flywheel grader`, or set FLYWHEEL_GRADER_URL") from error
        if response.ok:
            return answer
        cause = answer.get("error") if isinstance(answer, dict) else None
        by_status = dict.fromkeys((400, 413, 422), InputError) | dict.fromkeys((401, 403, 429), Unavailable)
        raise by_status.get(response.status_code, FlywheelError)(cause or f"{self.url} gave {response.status_code}")


class RemoteWorkspace:
    """One episode's workspace. Its methods are those of `Workspace`."""

    def __init__(self, service: Service, opened: dict[str, Any]) -> None:
        self.statement: str = opened["statement"]
        self.verifier = f"{opened['task']}@{opened['verifier_version']}"
        self._service = service
        self._path = f"workspaces/{opened['id']}"

    def run(self, command: str, timeout: float) -> Ran:
        """Run a command in the workspace's shell. One that is refused is the policy's mistake, and no error."""
        try:
            step = self._post("run", command=command, timeout=timeout)
        except InputError as error:
            return Ran(-1, "", f"nothing ran: {error}")
        stopped = step["exceeded"] and f"stopped at the limit on {step['exceeded']}"
        return Ran(step["status"], step["output"], "; ".join(filter(None, (stopped, step["discarded"]))))

    def read(self, path: str) -> bytes:
        """Return a file's content."""
        return str(self._post("read", path=path)["content"]).encode(errors="surrogateescape")

    def write(self, path: str, content: bytes) -> None:
        """Write a file, and make its folder."""
        self._post("write", path=path, content=content.decode(errors="surrogateescape"))

    def finish(self) -> float | None:
        """Submit the work and close the workspace. Return the reward, or None if grading failed twice."""
        try:
            for _ in range(2):
                if (reward := self._post("submit", examine=self._service.examine)["reward"]) is not None:
                    return float(reward)
            return None
        finally:
            self.close()

    def close(self) -> None:
        """End the workspace. If that fails, the service ends it once it has been idle."""
        with suppress(FlywheelError):
            self._service.request("DELETE", self._path)

    def _post(self, verb: str, **body: object) -> Any:
        return self._service.request("POST", f"{self._path}/{verb}", json=body)


def in_subshell(command: str, folder: str | None = None, variables: dict[str, str] | None = None) -> str:
    """Wrap a command for a tool that expects a new shell each time, so that its `cd` and `export` do not last."""
    exports = [f"export {shlex.quote(f'{name}={value}')}" for name, value in (variables or {}).items()]
    entering = [f"cd {shlex.quote(folder)} || exit"] if folder else []
    return "\n".join(["( :", *exports, *entering, command, ")"])
