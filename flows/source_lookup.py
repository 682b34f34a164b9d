"""Finding and fetching the sources that a command names, or that the settings list."""

import os
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.sources.fetch import Fetched, Location, fetch, locate
from swe_flywheel.environments.sources.mining_log import record_visit
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import SourceSettings

Sources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def _listed(sources: Sources) -> list[str]:
    return [os.fspath(one) for one in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def named_locations(sources: Sources) -> list[Location]:
    return [locate(SourceSettings(location=one)) for one in _listed(sources)]


def locations_of(home: Home, sources: Sources) -> list[Location]:
    named = named_locations(sources)
    # A source that is named and also configured keeps its settings.
    configured = [locate(settings, must_exist=not named) for settings in home.settings.sources]
    chosen = [found for one in named for found in [c for c in configured if c.shown == one.shown] or [one]]
    if not (locations := {one.id: one for one in chosen or configured}):
        raise InputError("no source was given; name one, or add [[sources]] to flywheel.toml")
    return list(locations.values())


def present_locations(home: Home, sources: Sources) -> list[Location]:
    """Nobody is there to mend a folder that has gone, so it does not stop the others."""
    wanted, there = _listed(sources) or [one.location for one in home.settings.sources], []
    for source in wanted:
        try:
            named_locations(source)
            there.append(source)
        except InputError as error:
            say(f"Skipped: {error}")
    return locations_of(home, there if there and there != wanted else sources)


def fetch_all(
    home: Home, locations: Sequence[Location], request: dict[str, Any]
) -> tuple[list[Fetched], dict[str, str]]:
    """Those that could be read, and why not the others. It is an error only if none could."""
    fetched, errors, _ = [], {}, home.blobs  # This holds `gc` off.
    for location in locations:
        try:
            fetched.append(fetch(home, location))
        except FlywheelError as error:
            errors[location.shown] = error
            record_visit(home.store, location, request, None, str(error), None)
    if not fetched:
        raise next(iter(errors.values()))
    for shown, failure in errors.items():
        say(f"Skipped {shown}: {failure}")
    return fetched, {shown: str(failure) for shown, failure in errors.items()}
