"""Makes the application that uvicorn serves. Every new home pays for its start, so it does only what is needed."""

import gc
from pathlib import Path

from starlette.types import ASGIApp

from swe_flywheel.infra.prefect_app import DATABASE
from swe_flywheel.infra.prefect_app.middleware import RetryWhenBusy, RunBeforeFirstUse
from swe_flywheel.infra.prefect_app.schema import create_database


def create_app() -> ASGIApp:
    """Return Prefect's application, on the database in the working folder."""
    gc.disable()  # Imports make no garbage, and later collections need not walk what they made.
    from swe_flywheel.infra.prefect_app import prefect_internals

    create_database(Path(DATABASE))
    app = prefect_internals.create_app()
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    # Only the UI's forms need the types of blocks, and registering them takes a second.
    return RunBeforeFirstUse(RetryWhenBusy(app), "/api/block_", prefect_internals.register_block_types)
