"""`Flywheel`: one method per command, each returning what the command prints with `--json`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast, get_args

from swe_flywheel.environments import inspection
from swe_flywheel.environments.patches import MAX_PATCH_BYTES
from swe_flywheel.environments.records import Retry
from swe_flywheel.environments.sets import DEFAULT_SET, check_set_name, find_task, require_set, tasks_in
from swe_flywheel.environments.sources import Fetched, Location, fetch, locate
from swe_flywheel.environments.visits import latest_visits, record_visit
from swe_flywheel.environments.workspaces import check_out
from swe_flywheel.flows.launch import launch
from swe_flywheel.flows.runs import open_run
from swe_flywheel.flows.status import status
from swe_flywheel.infra.errors import FlywheelError, InputError, SandboxError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.selection import chosen_backend
from swe_flywheel.infra.settings import EFFORTS, KINDS, MAX_OVERLAYS, Kind, SourceSettings, load_settings
from swe_flywheel.infra.text import choice, read_user_file
from swe_flywheel.trainer.assistant import open_assistant
from swe_flywheel.trainer.checkpoints import promoted_checkpoint, resolve_model
from swe_flywheel.trainer.curriculum import training_split
from swe_flywheel.trainer.policy import open_sampler
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.verifiers import catalogue
from swe_flywheel.verifiers.cases import Case, active_cases, load_cases
from swe_flywheel.verifiers.mining_request import Request
from swe_flywheel.verifiers.predictions import read_predictions
from swe_flywheel.verifiers.records import LabelName, Rollout
from swe_flywheel.verifiers.rollouts import label_by_person
from swe_flywheel.verifiers.solve_rates import solve_rates
from swe_flywheel.verifiers.submissions import grade_patch, grade_predictions

PathLike = str | os.PathLike[str]
Json = dict[str, Any]
Sources = PathLike | Sequence[PathLike]


class Flywheel:
    """Each method checks its input before it starts a server, and raises `InputError` or `FlywheelError`."""

    def __init__(
        self, home: PathLike | None = None, *, config: PathLike | None = None, sandbox: str | None = None
    ) -> None:
        settings = load_settings(Path(config) if config else None, sandbox)
        self._home = Home(Path(home or os.environ.get("FLYWHEEL_HOME") or ".flywheel"), settings)

    def run(
        self,
        sources: Sources = (),
        *,
        iterations: int = 1,
        model: str | None = None,
        limit: int | None = None,
        set: str = DEFAULT_SET,
    ) -> Json:
        _positive(iterations=iterations, limit=limit)
        check_set_name(set)
        fetched, limit = self._fetch(self._locate(sources), {"set": set})[0], limit or self._home.settings.mining.limit
        start = self._model(model)
        if start.kind == "base" and model != "base":
            start = promoted_checkpoint(self._home, start.model) or start
        run = open_run(self._home.store, [[one.location.id for one in fetched], set, limit, model], iterations, start)
        return launch(self._home, "run", fetched, run=run, set_name=set, limit=limit)

    def mine(
        self,
        sources: Sources = (),
        *,
        kinds: Sequence[str] = (),
        limit: int | None = None,
        overlays: int = 0,
        set: str = DEFAULT_SET,
    ) -> Json:
        _positive(limit=limit)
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
        tasks = (tasks_in if set == DEFAULT_SET else require_set)(self._home.store, set)
        return list(map(catalogue.summary, load_cases(self._home.store, tasks)))

    def tasks_show(self, task: str) -> Json:
        case = self._case(task)
        rates = solve_rates(self._home.store, [case.task.id]).get(case.task.id, {})
        return catalogue.details(self._home, case) | {"solve_rates": rates}

    def tasks_checkout(self, task: str, folder: PathLike) -> Json:
        case, path = self._case(task), Path(folder).absolute()
        return {
            "task": case.task.id,
            "folder": str(path),
            "files": check_out(self._home, case.task, case.environment, path),
        }

    def grade(
        self,
        task: str,
        patch: str | bytes | os.PathLike[str] | None = None,
        *,
        gold: bool = False,
        cache: bool = True,
    ) -> Json:
        """`patch` is a diff's text or bytes, or a `Path` to a file that holds one."""
        if gold == (patch is not None):
            raise InputError("give either a patch (--patch FILE) or --gold")
        case = self._case(task)
        if patch is None:
            patch = self._home.blobs.get(case.verifier.reference)
        elif isinstance(patch, str):
            patch = patch.encode(errors="surrogateescape")
        elif not isinstance(patch, bytes):
            patch = read_user_file(Path(patch), "patch", MAX_PATCH_BYTES)
        return grade_patch(self._home, case, patch, "gold" if gold else "patch", cache)

    def grade_predictions(self, predictions: PathLike, *, cache: bool = True) -> list[Json]:
        return grade_predictions(self._home, read_predictions(Path(predictions)), cache)

    def rollout(
        self,
        *,
        set: str = DEFAULT_SET,
        model: str | None = None,
        effort: str = "medium",
        samples: int | None = None,
    ) -> Json:
        _positive(samples=samples)
        require_set(self._home.store, set)
        effort, samples = choice(effort, EFFORTS, "effort"), samples or self._home.settings.rollout.samples
        seed = f"rollout {self._home.store.tally(Rollout, 'origin').get('model', 0)}"
        checkpoint = self._model(model)
        return launch(
            self._home, "rollout", set_name=set, checkpoint=checkpoint, effort=effort, samples=samples, seed=seed
        )

    def audit(self, *, set: str = DEFAULT_SET) -> Json:
        require_set(self._home.store, set)
        return launch(self._home, "audit", set_name=set)

    def label(self, rollout: str, label: str, *, note: str = "") -> Json:
        name = cast(LabelName, choice(label, get_args(LabelName), "label"))
        return label_by_person(self._home.store, rollout, name, note).model_dump(include={"rollout", "task", "label"})

    def harden(self, *, set: str = DEFAULT_SET, task: str | None = None, dry_run: bool = False) -> Json:
        if task is None:
            require_set(self._home.store, set)
        else:
            task = self._case(task).task.id
        return launch(self._home, "harden", set_name=check_set_name(set), task=task, dry_run=dry_run)

    def train(self, *, set: str = DEFAULT_SET, model: str | None = None, steps: int | None = None) -> Json:
        _positive(steps=steps)
        training_split(active_cases(self._home.store, set))
        # A job that was killed gets the same seed again, and so resumes.
        seed = f"train {sum(one.kind == 'rl' for one in self._home.store.find(Checkpoint))}"
        steps = steps or self._home.settings.training.steps
        return launch(self._home, "train", set_name=set, checkpoint=self._model(model), steps=steps, seed=seed)

    def eval(
        self,
        model: str,
        *,
        against: str | None = None,
        suite: str = "heldout",
        split: str = "promotion",
        set: str = DEFAULT_SET,
    ) -> Json:
        choice(suite, ["heldout"], "suite")
        split = choice(split, ["promotion", "test"], "held-out split")
        if not any(case.task.split == split for case in active_cases(self._home.store, set)):
            mend = f'mine more tasks, or give a source split = "{split}" in [[sources]]'
            raise InputError(f"the set {set!r} has no active task in the {split} split; {mend}")
        other = self._model(against) if against else None
        return launch(self._home, "evaluate", set_name=set, checkpoint=self._model(model), against=other, split=split)

    def status(self) -> Json:
        return status(self._home)

    def doctor(self) -> Json:
        from swe_flywheel.infra.doctor import examine_machine

        ok, checks = examine_machine(self._home)
        return {"ok": ok, "checks": [check._asdict() for check in checks]}

    def stop(self) -> Json:
        removed = 0
        if chosen_backend(self._home.path, self._home.settings.sandbox) != "native":
            from swe_flywheel.infra.sandbox.container import remove_containers

            with suppress(SandboxError):
                removed = remove_containers(self._home.path)
        return {
            "stopped": ["prefect"] if PrefectServer(self._home.path).stop() else [],
            "containers_removed": removed,
        }

    def _case(self, task: str) -> Case:
        return load_cases(self._home.store, [find_task(self._home.store, task)])[0]

    def _model(self, name: str | None) -> Checkpoint:
        checkpoint = resolve_model(self._home, name)
        open_sampler(checkpoint.model)
        return checkpoint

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


def _positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be 1 or more, not {count}")
