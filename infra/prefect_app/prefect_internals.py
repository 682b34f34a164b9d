"""Every use of Prefect's private names in this layer. `tests/infra/prefect_app/` fails when one of them moves."""

from prefect.server.api import server
from prefect.server.database import provide_database_interface
from prefect.server.models.block_registration import run_block_auto_registration
from starlette.types import ASGIApp


def create_app() -> ASGIApp:
    """Return the application of `prefect server start`, which cannot be given a socket."""
    return server.create_app()


async def register_block_types() -> None:
    """Store the types of blocks that Prefect comes with, such as those that an automation notifies through."""
    async with provide_database_interface().session_context() as session:
        await run_block_auto_registration(session=session)
