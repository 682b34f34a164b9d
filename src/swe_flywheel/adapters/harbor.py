"""A Harbor environment that runs the tasks of `flywheel export --format harbor` in workspaces, with no image.

Harbor opens one environment for the agent, and then another for the verifier. Here the first submits its workspace when
it stops, and the second only hands over that reward. So no check ever enters a sandbox that Harbor controls.
"""

import asyncio
import shlex
import shutil
import threading
import tomllib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

from swe_flywheel.adapters.client import RemoteWorkspace, Service, in_subshell
from swe_flywheel.infra.errors import FlywheelError, InputError

_MOST_SECONDS = 3600
_REWARD_FILE = "flywheel-reward.txt"
"""In the trial's folder, which no sandbox can reach."""
_SOLUTION = "/solution"
_UPLOADED_PATCH = "/tmp/uploaded"


class FlywheelEnvironment(BaseEnvironment):  # type: ignore[misc]
    """Takes `url`, `checkpoint`, `set` and `examine`, as `Service` does, from Harbor's `--ek`."""

    def __init__(self, environment_dir: Path, **options: Any) -> None:
        ours = {name: options.pop(name) for name in ("url", "checkpoint", "set", "examine") if name in options}
        self._service = Service(**ours)
        self._task = tomllib.loads((environment_dir.parent / "task.toml").read_text(encoding="utf-8"))
        self._is_verifier = environment_dir.name == "tests"
        self._workspace: RemoteWorkspace | None = None
        self._is_oracle = False
        self._turn = threading.Lock()
        super().__init__(environment_dir, **options)

    @staticmethod
    def type() -> str:
        """Return the name that Harbor shows."""
        return "flywheel"

    @property
    def capabilities(self) -> Any:
        """A workspace has no network and no mounts."""
        return EnvironmentCapabilities(disable_internet=True)

    def _validate_definition(self) -> None:
        if "flywheel_verifier" not in self._task.get("metadata", {}):
            raise InputError(f"{self.environment_dir.parent} is not a task of `flywheel export --format harbor`")

    async def start(self, force_build: bool) -> None:
        """Open the agent's workspace. Raise if it has another verifier than the one whose statement was exported."""
        if self._is_verifier:
            return
        exported = self._task["metadata"]["flywheel_verifier"]
        workspace = await asyncio.to_thread(self._service.open, exported.partition("@")[0])
        if workspace.verifier != exported:
            await asyncio.to_thread(workspace.close)
            problem = f"the verifier {exported} was exported, and the service has {workspace.verifier}"
            raise InputError(f"{problem}; export the task again, or name a frozen set with --ek set=NAME@N")
        self._workspace = workspace
        await self.exec("mkdir -p /logs/agent /logs/artifacts")

    async def stop(self, delete: bool) -> None:
        """Submit the agent's workspace, and keep its reward for the verifier."""
        if self._workspace:
            reward = await self._call(RemoteWorkspace.finish)
            self._workspace = None
            if reward is not None:
                (self.trial_paths.trial_dir / _REWARD_FILE).write_text(f"{reward:g}\n")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> Any:
        """Run a command as the workspace's one user. Standard error is part of `stdout`."""
        collecting = [hook["command"] for hook in self._task["verifier"].get("collect", ())]
        if self._is_verifier or any(hook in command for hook in collecting):
            return ExecResult(stdout="", stderr="", return_code=0)
        if self._is_oracle and _SOLUTION in command:
            command = ":" if command.startswith("chmod") else f"git -C /work apply {_UPLOADED_PATCH}"
        wrapped = in_subshell(command, cwd, self._merge_env(env))
        ran = await self._call(RemoteWorkspace.run, wrapped, min(timeout_sec or _MOST_SECONDS, _MOST_SECONDS))
        return ExecResult(stdout=ran.output, stderr=ran.note, return_code=ran.status)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        """Copy a file into the workspace."""
        if not self._is_verifier:
            await self._call(RemoteWorkspace.write, target_path, Path(source_path).read_bytes())
            if Path(source_path).stat().st_mode & 0o100:
                await self.exec(f"chmod +x {shlex.quote(target_path)}")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        """Copy a folder's files into the workspace.

        Only Harbor's oracle uploads the solution. Its patch is applied from elsewhere, since a command that reads
        that folder costs an agent its reward.
        """
        source = Path(source_dir)
        if target_dir == _SOLUTION:
            self._is_oracle = True
            await self.upload_file(source / "gold.patch", _UPLOADED_PATCH)
        else:
            for path in filter(Path.is_file, source.rglob("*")):
                await self.upload_file(path, f"{target_dir}/{path.relative_to(source)}")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        """Copy a file out of the workspace."""
        content = await self._call(RemoteWorkspace.read, source_path)
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        Path(target_path).write_bytes(content)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Copy a folder's files out of the workspace. The verifier's has only the reward, if there is one."""
        if self._is_verifier:
            if (reward := self.trial_paths.trial_dir / _REWARD_FILE).exists():
                shutil.move(reward, Path(target_dir, "reward.txt"))
            return
        listing = await self.exec(r"find . -type f -printf '\0%P\0\n'", cwd=source_dir)
        # Background jobs print there too, and the agent may have replaced `find`.
        for name in listing.stdout.split("\0")[1::2]:
            if not (PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts):
                await self.download_file(f"{source_dir}/{name}", Path(target_dir, name))

    async def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Call a method of the workspace, which takes one request at a time. Harbor cannot cancel a request."""
        workspace = self._workspace
        if not workspace:
            raise FlywheelError("the environment has no open workspace")

        def in_turn() -> Any:
            with self._turn:
                return method(workspace, *arguments)

        return await asyncio.to_thread(in_turn)
