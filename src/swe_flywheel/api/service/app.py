"""The service as an ASGI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from swe_flywheel.api.rewarding import Rewarding
from swe_flywheel.api.service import schemas
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.guard import Guard
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.options import ServiceOptions
from swe_flywheel.api.service.page import page_for
from swe_flywheel.api.service.refusals import JsonResponse, Refusal
from swe_flywheel.api.service.routes import grading_routes, workspace_routes
from swe_flywheel.api.submissions import told
from swe_flywheel.api.workspace import WorkspaceEnded
from swe_flywheel.infra.errors import FlywheelError, InputError

_ABOUT = """Rewards for patches, and workspaces for agents. Bodies are JSON. An error is {"error": "..."}, with the \
status 400 or 422 for wrong input, 401 for a missing token, 403 for another user or site, 404 for an unknown \
workspace, 409 for one that is busy or submitted, 413 for too large a body or batch, 429 for overload (see \
Retry-After), or 503 if the work could not be done."""


def make_app(flywheel: Rewarding, backlog: Backlog, options: ServiceOptions, token: bytes) -> ASGIApp:
    leases = Leases(options.workspaces, options.idle_seconds)
    # FastAPI's own pages load from a CDN.
    app = FastAPI(
        title="swe-flywheel grader", version=version("swe-flywheel"), description=_ABOUT, docs_url=None, redoc_url=None
    )
    described = [Depends(HTTPBearer(auto_error=False))] if token else []  # The guard is what checks it.
    for router in (
        grading_routes(flywheel, backlog, options.as_is),
        workspace_routes(flywheel, backlog, leases, options.as_is),
    ):
        errors = {"model": schemas.Error, "description": "The request was refused."}
        app.include_router(router, dependencies=described, responses={"4XX": errors})
    for kind in (Refusal, FlywheelError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)

    @app.get("/health", response_model=schemas.Health)
    async def health() -> JsonResponse:
        """Answers at once, however long the queue."""
        return JsonResponse({"ok": True, "queued": backlog.size, "workspaces": leases.count()})

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(page_for(app.openapi()))

    return Guard(app, token, options.host, options.max_body_mb << 20)


async def _refuse(request: Request, error: Exception) -> JsonResponse:
    match error:
        case Refusal():
            return error.answer()
        case RequestValidationError() if error.errors()[0]["type"] == "json_invalid":
            return Refusal(400, f"the body is not valid JSON: {error.errors()[0]['ctx']['error']}").answer()
        case RequestValidationError():
            return Refusal(422, told(error.errors())).answer()
        case HTTPException():
            return Refusal(error.status_code, f"{error.detail}; see /docs", error.headers).answer()
        case InputError():
            return Refusal(409 if isinstance(error, WorkspaceEnded) else 400, str(error)).answer()
        case FlywheelError():
            return Refusal(503, str(error)).answer()
    return Refusal(500, f"unexpected {type(error).__name__}; the service's standard error shows where").answer()
