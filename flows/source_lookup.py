"""Finds and fetches the sources that a command names, or that the settings list."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from swe_flywheel.environments.records import MiningAttempt
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation, fetch, locate
from swe_flywheel.environments.sources.mining_log import record_attempt
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import SourceSettings

Sources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One source or several: git URLs, folders, or `pypi:NAME==VERSION`."""


class FetchedSources(NamedTuple):
    """The sources that could be read, and the error of each that could not, by its location."""

    fetched: list[FetchedSource]
    failures: dict[str, str]


def named_locations(sources: Sources) -> list[SourceLocation]:
    """Locate the sources as they were named, ignoring the settings. Raise `InputError` if one does not exist."""
    return [locate(SourceSettings(location=source)) for source in _as_list(sources)]


def named_and_configured_locations(home: Home, sources: Sources) -> list[SourceLocation]:
    """Locate the named sources, followed by all configured ones, which need not exist."""
    return [*named_locations(sources), *(locate(settings, must_exist=False) for settings in home.settings.sources)]


def locations_of(home: Home, sources: Sources) -> list[SourceLocation]:
    """Locate the named sources, or all configured ones if none is named.

    A source that is named and also configured keeps its settings.
    """
    named = named_locations(sources)
    configured = [locate(settings, must_exist=not named) for settings in home.settings.sources]
    chosen = []
    for location in named:
        same_source = [candidate for candidate in configured if candidate.public_address == location.public_address]
        chosen += same_source or [location]
    by_id = {location.id: location for location in chosen or configured}
    if not by_id:
        raise InputError("no source was given; name one, or add [[sources]] to flywheel.toml")
    return list(by_id.values())


def existing_locations(home: Home, sources: Sources) -> list[SourceLocation]:
    """Locate sources like `locations_of`, but skip those that no longer exist, unless that leaves none.

    Scheduled runs use this, because nobody is there to mend a folder that has gone.
    """
    requested = _as_list(sources) or [settings.location for settings in home.settings.sources]
    existing = []
    for source in requested:
        try:
            named_locations(source)
            existing.append(source)
        except InputError as error:
            say(f"Skipped: {error}")
    if existing and existing != requested:
        return locations_of(home, existing)
    return locations_of(home, sources)


def fetch_all(home: Home, locations: Sequence[SourceLocation], request: dict[str, Any]) -> FetchedSources:
    """Fetch each source, and raise only if none could be fetched.

    A new source is logged with the mining `request` before it is fetched, and so is each failure.
    """
    _ = home.blobs  # Opening them keeps `gc` out.
    fetched = []
    errors = {}
    for location in locations:
        if not home.store.find(MiningAttempt, source=location.id):
            record_attempt(home.store, location, request, None, None, None, finished=False)
        if location.kind in ("url", "release"):
            say(f"Fetching {location.public_address}")
        try:
            fetched.append(fetch(home, location))
        except FlywheelError as error:
            errors[location.public_address] = error
            record_attempt(home.store, location, request, None, str(error), None)
    if not fetched:
        raise next(iter(errors.values()))
    failures = {source: str(error) for source, error in errors.items()}
    for source, cause in failures.items():
        say(f"Skipped {source}: {cause}")
    return FetchedSources(fetched, failures)


def _as_list(sources: Sources) -> list[str]:
    if isinstance(sources, str | os.PathLike):
        return [os.fspath(sources)]
    return [os.fspath(source) for source in sources]
