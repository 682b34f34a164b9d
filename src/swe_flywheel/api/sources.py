"""The `sources` commands that combine several layers."""

from typing import TYPE_CHECKING

from swe_flywheel.environments.candidates.rejections import advice_for
from swe_flywheel.environments.records import Retry
from swe_flywheel.environments.sources.diagnostics import ShellResult, SourceLog, find_source, open_shell, source_log
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.environments.sources.mining_log import latest_attempts
from swe_flywheel.flows.commands import mine_locations
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import SourceSettings
from swe_flywheel.verifiers.baselines.lost_tests import LostTest
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.task_views import lost_tests_of_source

if TYPE_CHECKING:
    from swe_flywheel.flows.results import MineResult


class SourceLogResult(SourceLog):
    """What `sources log` shows."""

    lost_tests: list[LostTest]
    advice: dict[str, str]
    """What to try, for each reason among the rejections."""


def show_source_log(home: Home, source: str) -> SourceLogResult:
    """Return a source's build log, its rejected candidates, and the tests that its tasks cannot use."""
    location = find_source(home, source)
    log = source_log(home, location)
    advice = advice_for(rejection["reason"] for rejection in log["rejections"])
    return {**log, "lost_tests": lost_tests_of_source(home, location.id), "advice": advice}


def open_source_shell(home: Home, source: str, command: str | None, ref: str | None) -> ShellResult:
    """Build a source, at `ref` if given, and run a command or an interactive shell in its sandbox."""
    try:
        settings = find_source(home, source).settings
    except InputError:  # It need not have been mined or configured.
        settings = SourceSettings(location=source)
    location = locate(settings.model_copy(update={"ref": ref or settings.ref}))
    return open_shell(home, fetch(home, location), command)


def retry_source(home: Home, source: str) -> "MineResult":
    """Mine a source again with its last request, giving its rejected candidates another try."""
    location = locate(find_source(home, source).settings)
    earlier_retries = home.store.find(Retry, source=location.id)
    home.store.add(Retry(id=f"{location.id}/{len(earlier_retries)}", source=location.id))
    defaults = {"kinds": home.settings.mining.kinds, "limit": home.settings.mining.limit}
    last_attempt = latest_attempts(home.store).get(location.id)
    request = MiningRequest.model_validate(defaults | (last_attempt.request if last_attempt else {}))
    return mine_locations(home, [location], request)
