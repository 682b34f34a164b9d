"""The commands that mine sources and show their tasks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from swe_flywheel.api.base import Base, Json, PathLike, Sources, positive
from swe_flywheel.environments import inspection
from swe_flywheel.environments.records import Retry
from swe_flywheel.environments.sets import DEFAULT_SET, check_set_name, require_set
from swe_flywheel.environments.sources import Fetched, Location, fetch, locate
from swe_flywheel.environments.visits import latest_visits, record_visit
from swe_flywheel.environments.workspaces import check_out
from swe_flywheel.flows.launch import launch
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings import KINDS, MAX_OVERLAYS, Kind, SourceSettings
from swe_flywheel.infra.text import choice
from swe_flywheel.trainer.assistant import open_assistant
from swe_flywheel.verifiers import catalogue, freezing
from swe_flywheel.verifiers.cases import cases_in
from swe_flywheel.verifiers.mining_request import Request
from swe_flywheel.verifiers.solve_rates import solve_rates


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
        positive(limit=limit)
        if not 0 <= overlays <= MAX_OVERLAYS:
            raise InputError(f"a task has from 0 to {MAX_OVERLAYS} overlays, not {overlays}")
        options = self._home.settings.mining
        chosen = [cast(Kind, choice(kind, KINDS, "kind")) for kind in kinds] or options.kinds
        request = Request(set=check_set_name(set), kinds=chosen, limit=limit or options.limit, overlays=overlays)
        return self._mine(self._locate(sources), request)

    def sources_list(self) -> list[Json]:
        return inspection.list_sources(self._home)

    def sources_log(self, source: str) -> Json:
        return inspection.source_log(self._home, inspection.find_source(self._home, source))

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
        return self._mine([location], Request.model_validate(asked))

    def tasks_list(self, *, set: str = DEFAULT_SET) -> list[Json]:
        if set != DEFAULT_SET:
            require_set(self._home.store, set)
        return catalogue.summaries(self._home.store, cases_in(self._home.store, set))

    def tasks_show(self, task: str, *, set: str | None = None) -> Json:
        case = self._case(task, set)
        rates = solve_rates(self._home.store, [case.task.id]).get(case.task.id, {})
        return catalogue.details(self._home, case) | {"solve_rates": rates}

    def tasks_checkout(self, task: str, folder: PathLike) -> Json:
        case, path = self._case(task), Path(folder).absolute()
        return {
            "task": case.task.id,
            "folder": str(path),
            "files": check_out(self._home, case.task, case.environment, path),
        }

    def _mine(self, locations: Sequence[Location], request: Request) -> Json:
        fetched, failed = self._fetch(locations, request.model_dump())
        open_assistant(self._home, request.kinds)
        mined = launch(self._home, "mine", fetched, set_name=request.set, request=request)
        return mined | {"failed_sources": failed | mined["failed_sources"]}

    def _locate(self, sources: Sources) -> list[Location]:
        given = [sources] if isinstance(sources, str | os.PathLike) else sources
        named = [locate(SourceSettings(location=os.fspath(one))) for one in given]
        # A source that is named and also configured keeps its settings.
        configured = [locate(settings, must_exist=not named) for settings in self._home.settings.sources]
        chosen = [found for one in named for found in [c for c in configured if c.shown == one.shown] or [one]]
        if not (locations := {one.id: one for one in chosen or configured}):
            raise InputError("no source was given; name one, or add [[sources]] to flywheel.toml")
        return list(locations.values())

    def _fetch(self, locations: Sequence[Location], request: Json) -> tuple[list[Fetched], dict[str, str]]:
        """Those that could be read, and why not the others. It is an error only if none could."""
        fetched, errors = [], {}
        for location in locations:
            try:
                fetched.append(fetch(self._home, location))
            except FlywheelError as error:
                errors[location.shown] = error
                record_visit(self._home.store, location, request, None, str(error), None)
        if not fetched:
            raise next(iter(errors.values()))
        for shown, failure in errors.items():
            say(f"Skipped {shown}: {failure}")
        return fetched, {shown: str(failure) for shown, failure in errors.items()}

    def sets_list(self) -> list[Json]:
        return freezing.list_sets(self._home.store)

    def sets_freeze(self, set: str = DEFAULT_SET) -> Json:
        return freezing.freeze_set(self._home.store, set)
