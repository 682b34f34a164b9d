"""A command whose flow kills its own server, waits for it, and then stops it. Run with a home's path."""

import sys
from pathlib import Path

from swe_flywheel.flows.launch import launch, open_server
from swe_flywheel.infra.prefect_server import PrefectServer, _answers
from tests.helpers import events, is_gone, open_home, until


def lose_the_server() -> None:
    from prefect.events import emit_event

    server = PrefectServer(Path(sys.argv[1]))
    process, address, login = server._running()
    victims = [process, *process.children(recursive=True)]
    for one in victims:
        one.kill()
    until(lambda: all(map(is_gone, victims)) and _answers(address), 200)
    print("It is back.", flush=True)
    emit_event("flywheel.early", {"prefect.resource.id": "test"})
    until(lambda: events(f"{address}/api".replace("//", f"//{login}@"), "early"), 60)
    server.stop()
    for _ in range(150):  # Prefect alone would try to deliver these for a quarter of an hour.
        emit_event("late", {"prefect.resource.id": "test"})


if __name__ == "__main__":
    open_server(home := open_home(Path(sys.argv[1])))
    from prefect import flow

    from swe_flywheel.flows import stages

    stages.mine = flow(lose_the_server)
    launch(home, "mine")
