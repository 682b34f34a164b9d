"""A program that runs a flow in one home, stops it, and does the same in another. Run with a folder's path."""

import sys
from pathlib import Path

from swe_flywheel import Flywheel
from swe_flywheel.flows.runtime.launch import flow_runtime
from swe_flywheel.infra.prefect_server import PrefectServer
from tests.helpers import events, open_home, until


def emit_and_see(home: str) -> None:
    from prefect.events import emit_event

    _, address, login = PrefectServer(Path(home))._running()
    emit_event("flywheel.seen", {"prefect.resource.id": "test"})
    until(lambda: events(f"{address}/api".replace("//", f"//{login}@"), "seen"), 60)


if __name__ == "__main__":
    for name in ("first", "second"):
        home = open_home(Path(sys.argv[1], name))
        try:
            with flow_runtime(home) as context:
                from prefect import flow

                context.run(flow(emit_and_see), str(home.path))
        finally:
            Flywheel(home.path).stop()
