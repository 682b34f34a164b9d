"""Looking at sources, and mending one that does not build: what the `sources` commands do."""

from dataclasses import replace
from typing import Any

from swe_flywheel.environments.builds.command import build_command
from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.guest.build.main import TERMINAL
from swe_flywheel.environments.records import MiningAttempt, Source
from swe_flywheel.environments.sources.fetch import Fetched, Location, locate, project_name
from swe_flywheel.environments.sources.mining_log import funnel, latest_visits, standing_rejections, tasks_in_sets
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.sandbox.terminal import terminal
from swe_flywheel.infra.settings.schema import SourceSettings
from swe_flywheel.infra.text import some

_SHELL_SECONDS = 8 * 3600


def known_sources(home: Home) -> dict[str, SourceSettings]:
    """By id, those that were mined and those that are configured. The settings outrank what was stored."""
    known = {key: SourceSettings.model_validate(visit.settings) for key, visit in latest_visits(home.store).items()}
    return known | {locate(settings, must_exist=False).id: settings for settings in home.settings.sources}


def find_source(home: Home, name: str) -> Location:
    """By its location, its project's name or the start of its id."""
    known = [locate(settings, must_exist=False) for settings in known_sources(home).values()]
    given = locate(SourceSettings(location=name), must_exist=False)
    found = [one for one in known if one.shown == given.shown]
    found = found or [one for one in known if one.repository == project_name(name) or one.id.startswith(name.lower())]
    if len(found) > 1:
        raise InputError(f"{name!r} fits several sources; give one's id: {some(one.id for one in found)}")
    if not found:
        raise InputError(f"unknown source {name!r}; `flywheel sources list` shows them")
    return found[0]


def list_sources(home: Home) -> list[dict[str, Any]]:
    visits, tasks = latest_visits(home.store), tasks_in_sets(home.store)
    rejections, rows = standing_rejections(home.store, tasks), []
    for key, settings in known_sources(home).items():
        location, source = locate(settings, must_exist=False), home.store.get(Source, key)
        own = [task for task in tasks if task.source == key]
        rows.append(
            _about(location, visits.get(key))
            | {"split": source and source.split, "tasks": len(own)}
            | funnel(own, [one for one in rejections if one.source == key])
        )
    return rows


def source_log(home: Home, location: Location) -> dict[str, Any]:
    visit = latest_visits(home.store).get(location.id)
    rejections = standing_rejections(home.store, tasks_in_sets(home.store), location.id)
    return _about(location, visit) | {
        "log": home.blobs.get(visit.log).decode() if visit and visit.log else "",
        "credentials": [{"path": path, "fate": fate} for path, fate in (visit.credentials if visit else {}).items()],
        "rejections": [one.model_dump(include={"kind", "commit", "focus", "reason", "detail"}) for one in rejections],
    }


def _about(location: Location, visit: MiningAttempt | None) -> dict[str, Any]:
    return {
        "id": location.id,
        "name": location.repository,
        "location": location.shown,
        "subfolder": location.subfolder,
        "state": "new" if visit is None else "failed" if visit.error else "mined",
        "license": visit and visit.license,
        "error": visit and visit.error,
    }


def open_shell(home: Home, fetched: Fetched, line: str | None) -> dict[str, Any]:
    """Build as mining would, and then run `line` or a person's shell there, even if the build failed."""
    provisioner = Provisioner(home, on_threads, fetched.location.settings.recipe)
    order = provisioner.orders(store_tree(home.blobs, fetched.tree), fetched.version, fetched.date)[0].plain()
    command = build_command(home, order, shell=line or "")
    limits = replace(command.limits, cpu_seconds=_SHELL_SECONDS, wall_seconds=_SHELL_SECONDS)
    with terminal(interactive=not line) as (socket, printed):
        command = replace(command, limits=limits, read_only={**command.read_only, TERMINAL: socket})
        result = sandbox_for(home, order.recipe).run(command)
    if result.exceeded or not printed:
        cause = f"it passed the cap on {result.exceeded}" if result.exceeded else result.output.decode(errors="replace")
        raise FlywheelError(f"the shell ended: {cause}")
    return {"status": result.status, "output": "".join(printed)}
