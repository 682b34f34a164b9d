"""The service's routes. Each hands its request to `api/rewards/` on a thread of the backlog.

The docstrings of the routes appear in the OpenAPI document.
"""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from swe_flywheel.api.rewards.grading import grade_rows, grade_submission
from swe_flywheel.api.rewards.submissions import Name
from swe_flywheel.api.rewards.trainable_tasks import harden_named_tasks, list_trainable_tasks
from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.api.service import schemas
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.refusals import JsonResponse
from swe_flywheel.environments.sets.membership import DEFAULT_SET
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.rollouts.submissions import RewardResult


def grading_routes(home: Home, backlog: Backlog, as_is: bool) -> APIRouter:
    """Return the routes that list tasks and grade patches. Unless `as_is`, they harden fresh tasks first."""
    router = APIRouter(tags=["grading"])

    @router.get("/tasks", response_model=list[schemas.Prompt])
    async def list_tasks(set: Annotated[Name, Query()] = DEFAULT_SET, split: str = "train") -> JsonResponse:
        """List the tasks that are fit for training, in one split of a set: train, promotion or test."""
        tasks = await backlog.run_grading(lambda: list_trainable_tasks(home, set, split, as_is))
        return JsonResponse([{**fields, "statement": case.verifier.statement} for case, fields in tasks])

    @router.post("/grade", response_model=schemas.Graded)
    async def grade(body: schemas.GradeRequest) -> JsonResponse:
        """Grade one submission, and keep it as a rollout."""

        def harden_and_grade() -> RewardResult:
            if not as_is:
                harden_named_tasks(home, [body.task], body.set)
            return grade_submission(home, body, set_name=body.set, quick=not body.all_reasons, examine=body.examine)

        return JsonResponse(await backlog.run_grading(harden_and_grade))

    @router.post("/grade/batch", response_model=schemas.GradedBatch)
    async def grade_batch(body: schemas.BatchRequest) -> JsonResponse:
        """Grade many and keep them. Equal patches are graded once. If one row is bad, none is graded."""

        def harden_and_grade() -> list[RewardResult]:
            if not as_is:
                harden_named_tasks(home, [submission.task for submission in body.submissions], body.set)
            return grade_rows(
                home,
                body.submissions,
                checkpoint=body.checkpoint,
                set_name=body.set,
                quick=not body.all_reasons,
                examine=body.examine,
            )

        return JsonResponse({"results": await backlog.run_grading(harden_and_grade, len(body.submissions))})

    return router


def workspace_routes(home: Home, backlog: Backlog, leases: Leases, as_is: bool) -> APIRouter:
    """Return the routes through which an agent opens a task, runs commands and submits its work."""
    router = APIRouter(prefix="/workspaces", tags=["workspaces"])

    @router.post("", response_model=schemas.Opened, status_code=201)
    async def open_workspace(body: schemas.OpenRequest) -> JsonResponse:
        """Open a task for an agent that runs commands."""

        def create() -> Workspace:
            return Workspace.open(home, body.task, body.checkpoint, body.set, as_is)

        workspace = await leases.open(lambda: backlog.run_opening(create))
        opened = {
            "id": workspace.id,
            "task": workspace.task,
            "statement": workspace.statement,
            "verifier_version": workspace.verifier_version,
        }
        return JsonResponse(opened, 201)

    @router.post("/{id}/run", response_model=schemas.Ran)
    async def run(id: str, body: schemas.RunRequest) -> JsonResponse:
        """Run a command in the workspace's shell. Its folder, variables and background jobs last."""
        with leases.using(id) as workspace:
            return JsonResponse(await backlog.run_command(lambda: workspace.run(body.command, timeout=body.timeout)))

    @router.post("/{id}/read", response_model=schemas.Content)
    async def read(id: str, body: schemas.ReadRequest) -> JsonResponse:
        """Read a file."""
        with leases.using(id) as workspace:
            return JsonResponse({"content": await backlog.run_command(lambda: workspace.read(body.path))})

    @router.post("/{id}/write", status_code=204)
    async def write(id: str, body: schemas.WriteRequest) -> Response:
        """Write a file."""
        with leases.using(id) as workspace:
            await backlog.run_command(lambda: workspace.write(body.path, body.content))
        return Response(status_code=204)

    @router.get("/{id}/diff", response_model=schemas.Diff)
    async def diff(id: str) -> JsonResponse:
        """Compare the files with the starting ones, whatever git's state."""
        with leases.using(id) as workspace:
            return JsonResponse(await backlog.run_command(workspace.diff))

    @router.post("/{id}/submit", response_model=schemas.Graded)
    async def submit(id: str, body: schemas.SubmitRequest | None = None) -> JsonResponse:
        """Grade the diff, and keep it as a rollout with the commands. Asking again gives the same answer."""
        options = body or schemas.SubmitRequest()
        with leases.using(id) as workspace:
            grade = partial(workspace.submit, all_reasons=options.all_reasons, examine=options.examine)
            return JsonResponse(await backlog.run_grading(grade))

    @router.delete("/{id}", status_code=204)
    async def close(id: str) -> Response:
        """End the workspace and its processes. What was not submitted is dropped."""
        await asyncio.wrap_future(leases.close(id))
        return Response(status_code=204)

    return router
