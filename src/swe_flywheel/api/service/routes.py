"""The service's routes. Each passes its request to the Python API, by way of the backlog."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from swe_flywheel.api.base import Json
from swe_flywheel.api.rewarding import Rewarding
from swe_flywheel.api.service import schemas
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.refusals import JsonResponse
from swe_flywheel.api.submissions import Name, Submission
from swe_flywheel.environments.sets.membership import DEFAULT_SET


def grading_routes(flywheel: Rewarding, backlog: Backlog, as_is: bool) -> APIRouter:
    router = APIRouter(tags=["grading"])

    def hardened_first(rows: Sequence[Submission], set_name: str | None, grade: Callable[[], list[Json]]) -> list[Json]:
        if not as_is:
            flywheel._harden_named((row.task for row in rows), set_name)
        return grade()

    @router.get("/tasks", response_model=list[schemas.Prompt])
    async def list_tasks(set: Annotated[Name, Query()] = DEFAULT_SET, split: str = "train") -> JsonResponse:
        """The tasks of one split of a set that can bear training: train, promotion or test."""
        listed = await backlog.do(lambda: flywheel._listed(set, split, as_is))
        return JsonResponse([fields | {"statement": case.verifier.statement} for case, fields in listed])

    @router.post("/grade", response_model=schemas.Graded)
    async def grade(body: schemas.GradeRequest) -> JsonResponse:
        """Grade one submission, and keep it as a rollout."""
        work = partial(flywheel._submit, {"": body}, None, body.set, True, not body.all_reasons)
        (result,) = await backlog.do(lambda: hardened_first([body], body.set, work))
        return JsonResponse(result)

    @router.post("/grade/batch", response_model=schemas.GradedBatch)
    async def grade_batch(body: schemas.BatchRequest) -> JsonResponse:
        """Grade many and keep them. Equal patches are graded once. If one row is bad, none is graded."""

        def work() -> list[Json]:
            rows = tuple(body.submissions)
            return flywheel.grade(rows, checkpoint=body.checkpoint, set=body.set, all_reasons=body.all_reasons)

        results = await backlog.do(lambda: hardened_first(body.submissions, body.set, work), len(body.submissions))
        return JsonResponse({"results": results})

    return router


def workspace_routes(flywheel: Rewarding, backlog: Backlog, leases: Leases, as_is: bool) -> APIRouter:
    router = APIRouter(prefix="/workspaces", tags=["workspaces"])

    @router.post("", response_model=schemas.Opened, status_code=201)
    async def open_workspace(body: schemas.OpenRequest) -> JsonResponse:
        """Open a task for an agent that runs commands."""
        work = partial(flywheel.workspace, body.task, checkpoint=body.checkpoint, set=body.set, as_is=as_is)
        workspace = await leases.open(lambda: backlog.do(work))
        return JsonResponse({name: getattr(workspace, name) for name in schemas.Opened.model_fields}, 201)

    @router.post("/{id}/run", response_model=schemas.Ran)
    async def run(id: str, body: schemas.RunRequest) -> JsonResponse:
        """Run a shell command in a new sandbox. Only the files under /work last."""
        with leases.using(id) as workspace:
            return JsonResponse(await backlog.command(lambda: workspace.run(body.command, timeout=body.timeout)))

    @router.get("/{id}/diff", response_model=schemas.Diff)
    async def diff(id: str) -> JsonResponse:
        """The files against the starting ones, whatever git's state."""
        with leases.using(id) as workspace:
            return JsonResponse(workspace.diff())

    @router.post("/{id}/submit", response_model=schemas.Graded)
    async def submit(id: str, body: schemas.SubmitRequest | None = None) -> JsonResponse:
        """Grade the diff, and keep it as a rollout with the commands. Asking again gives the same answer."""
        with leases.using(id) as workspace:
            return JsonResponse(await backlog.do(lambda: workspace.submit(all_reasons=bool(body and body.all_reasons))))

    @router.delete("/{id}", status_code=204)
    async def close(id: str) -> Response:
        """Free the workspace. What was not submitted is dropped."""
        leases.close(id)
        return Response(status_code=204)

    return router
