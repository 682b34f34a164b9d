"""Every use of Prefect's private names in this layer. `tests/infra/prefect_app/` fails when one of them moves."""

from prefect.server import api
from prefect.server.api import server
from prefect.server.database import provide_database_interface
from prefect.server.models.block_registration import run_block_auto_registration
from starlette.types import ASGIApp


def create_app() -> ASGIApp:
    """Return the application of `prefect server start`, which cannot be given a socket."""
    # FastAPI prepares a router when a request first passes it, so those that every flow uses go first.
    used_by_flows = (api.root, api.admin, api.csrf_token, api.flows, api.flow_runs, api.logs, api.artifacts, api.events)
    first = [module.router for module in used_by_flows]
    server.API_ROUTERS = (*first, *(router for router in server.API_ROUTERS if router not in first))  # type: ignore[assignment]
    return server.create_app()


async def register_block_types() -> None:
    """Store the types of blocks that Prefect comes with, such as those that an automation notifies through."""
    async with provide_database_interface().session_context() as session:
        await run_block_auto_registration(session=session)
