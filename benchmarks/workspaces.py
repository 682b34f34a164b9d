"""Measure what a workspace costs on both back ends, beside `docker run` and `docker exec` on the same image.

It needs a Docker engine, and a machine that does nothing else, since memory is read from the whole system's.
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from support.reporting import Target, at_most, figure, make_parser, report, seconds_for

from swe_flywheel import Flywheel
from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.loading import load_settings

SOURCE = "pypi:sqlparse==0.5.3"
IDLE_WORKSPACES = 256
OPENINGS = 15
PAUSE_SECONDS = 0.5
COMMANDS = 50
IDLE_SECONDS = 10
MOST_COMMAND_TIME = {"native": 0.2, "docker": 2}
"""Over that of `docker exec`."""


class DockerTimes(NamedTuple):
    """The median seconds of Docker's own commands."""

    run: float
    exec: float


def median_seconds(work: Callable[[], object], times: int, pause: float = 0) -> float:
    """Return the median time of some work, after one run that is not timed."""
    work()
    seconds = []
    for _ in range(times):
        time.sleep(pause)
        seconds.append(seconds_for(work))
    return statistics.median(seconds)


def docker(*arguments: str) -> str:
    """Run Docker's client, and return what it prints."""
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def time_docker(image: str) -> DockerTimes:
    """Time starting a container that stays, and a trivial command in one. Removing them is not timed."""
    containers: list[str] = []
    try:
        start = ("run", "--detach", "--network=none", image, "sleep", "3600")
        run = median_seconds(lambda: containers.append(docker(*start)), OPENINGS)
        return DockerTimes(run, median_seconds(lambda: docker("exec", containers[0], "sh", "-c", "true"), COMMANDS))
    finally:
        if containers:
            docker("rm", "--force", *containers)


@contextmanager
def one_task(backend: str, source: str) -> Iterator[tuple[Flywheel, str]]:
    """Yield a temporary home on a back end, and the id of a task in it."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "flywheel.toml")
        config.write_text("training.include_forgeable = true\nquality.deny = []\n")
        flywheel = Flywheel(Path(folder, "home"), config=config, sandbox=backend)
        try:
            flywheel.mine([source], kinds=["mutation"], limit=1)
        finally:
            flywheel.stop()
        yield flywheel, flywheel.tasks_list()[0]["id"]


def time_targets(backend: str, flywheel: Flywheel, task: str, image: str) -> Iterator[Target]:
    """Yield the time to open a workspace and to run a trivial command in it, over Docker's."""
    theirs = time_docker(image)
    with ExitStack() as stack:

        def open_one() -> Workspace:
            return stack.enter_context(flywheel.workspace(task, as_is=True))

        first = seconds_for(open_one)
        opening = median_seconds(open_one, OPENINGS)
        after_a_pause = median_seconds(open_one, OPENINGS, PAUSE_SECONDS)
        workspace = open_one()
        command = median_seconds(lambda: workspace.run("true"), COMMANDS)
    say(f"{backend}: {1000 * opening:.0f} ms to open, and {1000 * command:.1f} ms for a command")
    say(f"Docker: {1000 * theirs.run:.0f} ms to run, and {1000 * theirs.exec:.1f} ms to exec")
    yield at_most(f"{backend}: opening one after another, over `docker run`", opening / theirs.run, 1, digits=2)
    yield at_most(f"{backend}: opening after a pause, over `docker run`", after_a_pause / theirs.run, 1, digits=2)
    yield figure(f"{backend}: the process's first opening, over `docker run`", first / theirs.run, 2)
    yield at_most(f"{backend}: a command, over `docker exec`", command / theirs.exec, MOST_COMMAND_TIME[backend], 3)


def idle_targets(backend: str, flywheel: Flywheel, task: str) -> Iterator[Target]:
    """Yield the memory and the CPU that many idle workspaces take, each after one command."""
    available = psutil.virtual_memory().available
    with ExitStack() as stack:
        for _ in range(IDLE_WORKSPACES):
            stack.enter_context(flywheel.workspace(task, as_is=True)).run("git status")
        psutil.cpu_percent()
        time.sleep(IDLE_SECONDS)
        cores = psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)
        gigabytes = (available - psutil.virtual_memory().available) / 1e9
    yield at_most(f"{backend}: GB for {IDLE_WORKSPACES} idle workspaces", gigabytes, 8, digits=1)
    yield figure(f"{backend}: cores that they keep busy", cores, 2)


def main() -> None:
    options = make_parser(__doc__).parse_args()
    targets: list[Target] = []
    for source in options.source or [SOURCE]:
        for backend in MOST_COMMAND_TIME:
            with one_task(backend, source) as (flywheel, task):
                targets += time_targets(backend, flywheel, task, load_settings().sandbox.image)
                targets += idle_targets(backend, flywheel, task)
    report(targets, options.json)


if __name__ == "__main__":
    main()
