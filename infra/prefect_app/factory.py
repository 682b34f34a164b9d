"""Makes the application that uvicorn serves. Every new home pays for its start, so it does only what is needed."""

import gc
from pathlib import Path

from starlette.types import ASGIApp

from swe_flywheel.infra.prefect_app import DATABASE, empty_database
from swe_flywheel.infra.prefect_app.middleware import RetryWhenBusy, RunBeforeFirstUse


def create_app() -> ASGIApp:
    """Return Prefect's application, on the database in the working folder."""
    gc.disable()  # Imports make no garbage, and later collections need not walk what they made.
    from swe_flywheel.infra.prefect_app import prefect_internals

    database = Path(DATABASE)
    if not database.exists():
        empty_database.restore(database)
    app = prefect_internals.create_app()
    if not database.exists():

        async def save_empty_database() -> None:
            empty_database.save(database)

        app = RunBeforeFirstUse(app, "/", save_empty_database)  # Prefect has migrated it by then.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    # Only the UI's forms need the types of blocks, and registering them takes a second.
    return RunBeforeFirstUse(RetryWhenBusy(app), "/api/block_", prefect_internals.register_block_types)
