"""The commands that mine sources and show their tasks."""

from collections.abc import Sequence
from pathlib import Path

from swe_flywheel.api.base import Base, Json, PathLike, Sources
from swe_flywheel.environments.execution.checkout import check_out
from swe_flywheel.environments.records import Retry
from swe_flywheel.environments.sets.membership import DEFAULT_SET, require_set
from swe_flywheel.environments.sources import diagnostics as inspection
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.environments.sources.mining_log import latest_visits
from swe_flywheel.flows import commands
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.schema import SourceSettings
from swe_flywheel.verifiers import frozen_sets as freezing
from swe_flywheel.verifiers import task_views as catalogue
from swe_flywheel.verifiers.grading.cases import cases_in
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.rollouts.solve_rates import solve_rates


class Mining(Base):
    def mine(
        self,
        sources: Sources = (),
        *,
        kinds: Sequence[str] = (),
        limit: int | None = None,
        overlays: int = 0,
        set: str = DEFAULT_SET,
    ) -> Json:
        return commands.mine(self._home, sources, kinds, limit, overlays, set)

    def sources_list(self) -> list[Json]:
        return inspection.list_sources(self._home)

    def sources_log(self, source: str) -> Json:
        location = inspection.find_source(self._home, source)
        lost = catalogue.lost_tests_of_source(self._home, location.id)
        return inspection.source_log(self._home, location) | {"lost_tests": lost}

    def sources_shell(self, source: str, *, command: str | None = None, ref: str | None = None) -> Json:
        try:
            settings = inspection.find_source(self._home, source).settings
        except InputError:  # It need not have been mined.
            settings = SourceSettings(location=source)
        location = locate(settings.model_copy(update={"ref": ref or settings.ref}))
        return inspection.open_shell(self._home, fetch(self._home, location), command)

    def sources_retry(self, source: str) -> Json:
        store, location = self._home.store, locate(inspection.find_source(self._home, source).settings)
        store.add(Retry(id=f"{location.id}/{len(store.find(Retry, source=location.id))}", source=location.id))
        options, visit = self._home.settings.mining, latest_visits(store).get(location.id)
        asked = {"kinds": options.kinds, "limit": options.limit} | (visit.request if visit else {})
        return commands.mine_locations(self._home, [location], MiningRequest.model_validate(asked))

    def tasks_list(self, *, set: str = DEFAULT_SET) -> list[Json]:
        if set != DEFAULT_SET:
            require_set(self._home.store, set)
        return catalogue.summaries(self._home.store, cases_in(self._home.store, set))

    def tasks_show(self, task: str, *, set: str | None = None) -> Json:
        case = self._case(task, set)
        rates = solve_rates(self._home, [case.task.id]).get(case.task.id, {})
        return catalogue.details(self._home, case) | {"solve_rates": rates}

    def tasks_checkout(self, task: str, folder: PathLike) -> Json:
        case, path = self._case(task), Path(folder).absolute()
        return {
            "task": case.task.id,
            "folder": str(path),
            "files": check_out(self._home, case.task, case.environment, path),
        }

    def sets_list(self) -> list[Json]:
        return freezing.list_sets(self._home.store)

    def sets_freeze(self, set: str = DEFAULT_SET, *, as_is: bool = False) -> Json:
        return freezing.freeze_set(self._home, set, as_is)
