"""Assembles the service's ASGI application, and maps exceptions to HTTP statuses."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from swe_flywheel.api.rewards.submissions import describe_validation_errors
from swe_flywheel.api.rewards.workspace import WorkspaceEnded
from swe_flywheel.api.service import schemas
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.docs_page import render_docs_page
from swe_flywheel.api.service.guard import Guard
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.openenv import openenv_routes
from swe_flywheel.api.service.options import ServiceOptions
from swe_flywheel.api.service.refusals import JsonResponse, Refusal
from swe_flywheel.api.service.routes import grading_routes, workspace_routes
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home

_DESCRIPTION = (
    'Rewards for patches, and workspaces for agents. Bodies are JSON. An error is {"error": "..."}, with the status'
    " 400 or 422 for wrong input, 401 for a missing token, 403 for another user or site, 404 for an unknown workspace,"
    " 409 for one that is busy or submitted, 413 for too large a body or batch, 429 for overload (see Retry-After), or"
    " 503 if the work could not be done."
)


def make_app(home: Home, backlog: Backlog, leases: Leases, options: ServiceOptions, token: bytes) -> ASGIApp:
    """Return the application, wrapped in its guard. An empty `token` admits only this user."""
    # FastAPI's own documentation pages load from a CDN, so they are turned off.
    app = FastAPI(
        title="swe-flywheel grader",
        version=version("swe-flywheel"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
    )
    # This only documents the token. The guard checks it.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []
    error_response = {"model": schemas.Error, "description": "The request was refused."}
    for router in (
        grading_routes(home, backlog, options.as_is),
        workspace_routes(home, backlog, leases, options.as_is),
    ):
        app.include_router(router, dependencies=security, responses={"4XX": error_response})
    app.include_router(openenv_routes(home, backlog, leases, options.as_is))
    for error_type in (Refusal, FlywheelError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_type, _handle_error)

    @app.get("/health", response_model=schemas.Health)
    async def health() -> JsonResponse:
        """Answers at once, however long the queue."""
        return JsonResponse({"ok": True, "queued": backlog.size, "workspaces": leases.count()})

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(render_docs_page(app.openapi()))

    return Guard(app, token, options.host, options.max_body_mb << 20)


async def _handle_error(request: Request, error: Exception) -> JsonResponse:
    return _as_refusal(error).response()


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case RequestValidationError() if error.errors()[0]["type"] == "json_invalid":
            return Refusal(400, f"the body is not valid JSON: {error.errors()[0]['ctx']['error']}")
        case RequestValidationError():
            return Refusal(422, describe_validation_errors(error.errors()))
        case HTTPException():
            return Refusal(error.status_code, f"{error.detail}; see /docs", error.headers)
        case WorkspaceEnded():
            return Refusal(409, str(error))
        case InputError():
            return Refusal(400, str(error))
        case FlywheelError():
            return Refusal(503, str(error))
    return Refusal(500, f"unexpected {type(error).__name__}; the service's standard error shows where")
