"""The dates as of which a build tries to install its packages, in turn."""

import datetime
from typing import NamedTuple

from swe_flywheel.environments.requirements.python_version import released_on, widely_supported_on

_LINKING_TOOLS = "2022-11-01"
"""From this day on, every common build back end could install a project as a link."""
_SOON = datetime.timedelta(days=45)
"""A commit may need a release that came out just after it."""


class BuildDates(NamedTuple):
    """The dates for each kind of package. The last is always empty, which stands for today."""

    dependencies: list[str]
    tools: list[str]
    runner: list[str]


def build_dates(as_of: str, python: str) -> BuildDates:
    """Start at the commit's date, and move on by as little as may make packages work on this version of Python."""
    if not as_of:
        return BuildDates([""], [""], [""])
    soon = (datetime.date.fromisoformat(as_of) + _SOON).isoformat()
    released, supported = max(as_of, released_on(python)), max(as_of, widely_supported_on(python))
    return BuildDates(
        dependencies=_then_today(as_of, max(soon, released), max(soon, supported)),
        tools=_then_today(max(supported, _LINKING_TOOLS)),
        runner=_then_today(released, supported),
    )


def _then_today(*dates: str) -> list[str]:
    """List the distinct dates that are past, and then "" for today."""
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    return list(dict.fromkeys([*(date for date in dates if date < today), ""]))
