"""OpenEnv's WebSocket protocol over the service's workspaces. A connection runs one episode at a time.

OpenEnv's own server has no login, so the protocol is spoken here, behind the service's guard.
"""

import asyncio
import json
from contextlib import suppress
from random import Random
from typing import Annotated, Any, Literal

from fastapi import APIRouter, WebSocket
from pydantic import Field, TypeAdapter, ValidationError
from starlette.websockets import WebSocketDisconnect

from swe_flywheel.api.rewards.submissions import Name, StrictModel, describe_validation_errors
from swe_flywheel.api.rewards.trainable_tasks import list_trainable_tasks
from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.api.service import schemas
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.refusals import JsonResponse, Refusal
from swe_flywheel.environments.sets.membership import DEFAULT_SET
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home


class _Opening(StrictModel):
    task: Name | None = None
    split: str = "train"
    seed: int | None = None
    episode_id: str | None = None
    checkpoint: schemas.Checkpoint = None
    set: schemas.InSet = None
    examine: bool = False


class _Command(schemas.RunRequest):
    metadata: dict[str, Any] = Field(default_factory=dict)


class _Submission(StrictModel):
    submit: Literal[True]
    metadata: dict[str, Any] = Field(default_factory=dict)


class _Reset(StrictModel):
    type: Literal["reset"]
    data: _Opening = _Opening()


class _Step(StrictModel):
    type: Literal["step"]
    data: _Command | _Submission


class _Bare(StrictModel):
    type: Literal["state", "close"]


_MESSAGE: TypeAdapter[_Reset | _Step | _Bare] = TypeAdapter(
    Annotated[_Reset | _Step | _Bare, Field(discriminator="type")]
)


def openenv_routes(home: Home, backlog: Backlog, leases: Leases, as_is: bool) -> APIRouter:
    """Return the routes for a client whose `base_url` is the service's URL and `/openenv`."""
    router = APIRouter(prefix="/openenv")

    @router.get("/schema", include_in_schema=False)
    async def schema() -> JsonResponse:
        action = {"title": "FlywheelAction", **TypeAdapter(_Command | _Submission).json_schema()}
        return JsonResponse({"action": action, "observation": {"type": "object"}, "state": {"type": "object"}})

    @router.websocket("/ws")
    async def connect(socket: WebSocket) -> None:
        await socket.accept()
        session = _Session(home, backlog, leases, as_is)
        try:
            with suppress(WebSocketDisconnect):
                while (frame := await socket.receive())["type"] == "websocket.receive":
                    answer = await session.answer(frame.get("text") or frame.get("bytes") or "")
                    if not answer:
                        return await socket.close()
                    await socket.send_text(json.dumps(answer))
        finally:
            await session.end_episode()

    return router


class _Session:
    """One connection's episode."""

    def __init__(self, home: Home, backlog: Backlog, leases: Leases, as_is: bool) -> None:
        self._home = home
        self._backlog = backlog
        self._leases = leases
        self._as_is = as_is
        self._workspace: str | None = None
        self._examine = False
        self._state: dict[str, Any] = {"episode_id": None, "step_count": 0, "task": None}

    async def answer(self, text: str | bytes) -> dict[str, Any] | None:
        """Carry out a message, and return the answer to it, or None if it closes the connection."""
        try:
            match _MESSAGE.validate_json(text):
                case _Reset(data=opening):
                    return await self._reset(opening)
                case _Step(data=action):
                    return await self._step(action)
                case _Bare(type="state"):
                    return {"type": "state", "data": self._state}
            return None
        except ValidationError as error:
            return _error("VALIDATION_ERROR", describe_validation_errors(error.errors()))
        except Refusal as refusal:
            return _error("CAPACITY_REACHED" if refusal.status == 429 else "SESSION_ERROR", str(refusal))
        except FlywheelError as error:
            return _error("VALIDATION_ERROR" if isinstance(error, InputError) else "EXECUTION_ERROR", str(error))

    async def end_episode(self) -> None:
        """Close the workspace, unless there is none or it has been idle for too long."""
        workspace, self._workspace = self._workspace, None
        if workspace:
            with suppress(Refusal):
                await asyncio.wrap_future(self._leases.close(workspace))

    async def _reset(self, opening: _Opening) -> dict[str, Any]:
        def create() -> Workspace:
            task = opening.task or self._draw_task(opening)
            return Workspace.open(self._home, task, opening.checkpoint, opening.set, self._as_is)

        await self.end_episode()
        workspace = await self._leases.open(lambda: self._backlog.run_opening(create))
        self._workspace = workspace.id
        self._examine = opening.examine
        self._state = {"episode_id": opening.episode_id or workspace.id, "step_count": 0, "task": workspace.task}
        return _observation({"statement": workspace.statement})

    def _draw_task(self, opening: _Opening) -> str:
        listed = list_trainable_tasks(self._home, opening.set or DEFAULT_SET, opening.split, self._as_is)
        if not (tasks := sorted(case.task.id for case, _ in listed)):
            raise InputError(f"the split {opening.split} has no task")
        return Random(opening.seed).choice(tasks)

    async def _step(self, action: _Command | _Submission) -> dict[str, Any]:
        if not self._workspace:
            raise InputError("no episode is open; reset first")
        with self._leases.using(self._workspace) as workspace:
            self._state["step_count"] += 1
            if isinstance(action, _Command):
                ran = await self._backlog.run_command(lambda: workspace.run(action.command, timeout=action.timeout))
                return _observation(dict(ran))
            result = await self._backlog.run_grading(lambda: workspace.submit(examine=self._examine))
        if result["reward"] is None:  # Clients take a missing reward for 0.
            raise FlywheelError("the work could not be graded; submit it again")
        await self.end_episode()
        return _observation({}, result["reward"])


def _observation(fields: dict[str, Any], reward: float | None = None) -> dict[str, Any]:
    return {"type": "observation", "data": {"observation": fields, "reward": reward, "done": reward is not None}}


def _error(code: str, message: str) -> dict[str, Any]:
    return {"type": "error", "data": {"code": code, "message": message}}
