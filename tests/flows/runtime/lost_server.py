"""A command whose flow kills its own server, waits for it, and then stops it. Run with a home's path."""

import sys
from pathlib import Path

from swe_flywheel.flows.runtime.launch import flow_runtime
from swe_flywheel.infra.prefect_server import PrefectServer, _answers
from tests.helpers import events, is_gone, open_home, until


def lose_the_server() -> None:
    from prefect.events import emit_event

    server = PrefectServer(Path(sys.argv[1]))
    process, address, login = server._running()
    victims = [process, *process.children(recursive=True)]
    for victim in victims:
        victim.kill()
    until(lambda: all(map(is_gone, victims)) and _answers(address), 200)
    print("It is back.", flush=True)
    emit_event("flywheel.early", {"prefect.resource.id": "test"})
    until(lambda: events(f"{address}/api".replace("//", f"//{login}@"), "early"), 60)
    server.stop()
    for _ in range(150):  # Prefect alone would try to deliver these for a quarter of an hour.
        emit_event("late", {"prefect.resource.id": "test"})


if __name__ == "__main__":
    with flow_runtime(open_home(Path(sys.argv[1]))) as context:
        from prefect import flow

        context.run(flow(lose_the_server))
