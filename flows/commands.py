"""The commands that run as flows, from the command line or from a deployment. Each checks its input first."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from filelock import FileLock, Timeout

from swe_flywheel.environments.sets.membership import check_set_name, require_set, tasks_in
from swe_flywheel.environments.sources.fetch import Location
from swe_flywheel.flows import change_detection as news
from swe_flywheel.flows.launch import launch
from swe_flywheel.flows.runs import open_run, request_key
from swe_flywheel.flows.runtime.budgets import BudgetSpent
from swe_flywheel.flows.source_lookup import Sources, fetch_all, locations_of, present_locations
from swe_flywheel.infra.errors import FlywheelError, InputError, positive
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import EFFORTS, KINDS, MAX_OVERLAYS, Kind
from swe_flywheel.infra.settings.training import SUITES, Suite
from swe_flywheel.infra.text import choice
from swe_flywheel.trainer.checkpoints.registry import promoted_checkpoint, resolve_model
from swe_flywheel.trainer.mining_assistant import open_assistant
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.curriculum import training_split
from swe_flywheel.trainer.sampling.factory import is_endpoint, open_sampler
from swe_flywheel.trainer.suites import censorship
from swe_flywheel.trainer.suites.behaviour.trajectories import holds_trajectories
from swe_flywheel.trainer.suites.run import Subject, imported_by, run_suite
from swe_flywheel.verifiers.grading.cases import active_cases, find_case
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.records import Rollout

Json = dict[str, Any]


class AlreadyRunning(FlywheelError):
    pass


class OverBudget(FlywheelError):
    pass


def run(
    home: Home,
    sources: Sources,
    iterations: int,
    model: str | None,
    limit: int | None,
    set_name: str,
    if_new: bool = False,
) -> Json:
    """With `if_new`, it does nothing unless something has happened since the last such run, and adds to the set."""
    positive(iterations=iterations, limit=limit)
    check_set_name(set_name)
    locations, limit = (
        (present_locations if if_new else locations_of)(home, sources),
        limit or home.settings.mining.limit,
    )
    for suite in home.settings.promotion.suites:
        _require_suite(home, suite)
    with _alone(home, set_name):
        fetched, start = fetch_all(home, locations, {"set": set_name})[0], _trainable(home, model)
        if start.kind == "base" and model != "base":
            start = promoted_checkpoint(home, start.model) or start
        # A schedule's run is resumed even if one of its sources is down just now.
        request = [
            [one.id for one in (locations if if_new else [one.location for one in fetched])],
            set_name,
            limit,
            model,
        ]
        seen, key = news.outlook(home.store, fetched, start.id), request_key(request, iterations, start)
        if if_new and not (causes := news.news(home.store, key, set_name, seen)):
            return {"iterations": []}
        if if_new:
            say(f"Starting, because of this: {', '.join(causes)}")
            news.give_up_if_failed(home.store, key, seen)
        opened = open_run(home.store, request, iterations, start, grows=if_new and bool(tasks_in(home.store, set_name)))
        news.note_start(home.store, opened, seen)
        try:
            result = launch(home, "run", fetched, run=opened, set_name=set_name, limit=limit)
        except BudgetSpent as spent:
            raise OverBudget(f"stopped, because {spent}; the same command goes on from here") from None
        except FlywheelError:
            news.note_failure(home.store, opened)
            raise
        news.note_end(home.store, opened)
    return result


@contextmanager
def _alone(home: Home, set_name: str) -> Iterator[None]:
    try:
        held = FileLock(home.folder("running") / f"loop-{set_name}.lock").acquire(blocking=False)
    except Timeout:
        raise AlreadyRunning(
            f"the loop is already running on the set {set_name!r}; wait for it, or cancel it"
        ) from None
    with held:
        yield


def mine(home: Home, sources: Sources, kinds: Sequence[str], limit: int | None, overlays: int, set_name: str) -> Json:
    positive(limit=limit)
    if not 0 <= overlays <= MAX_OVERLAYS:
        raise InputError(f"a task has from 0 to {MAX_OVERLAYS} overlays, not {overlays}")
    options = home.settings.mining
    chosen = [cast(Kind, choice(kind, KINDS, "kind")) for kind in kinds] or options.kinds
    request = MiningRequest(set=check_set_name(set_name), kinds=chosen, limit=limit or options.limit, overlays=overlays)
    return mine_locations(home, locations_of(home, sources), request)


def mine_locations(home: Home, locations: Sequence[Location], request: MiningRequest) -> Json:
    fetched, failed = fetch_all(home, locations, request.model_dump())
    open_assistant(home, request.kinds)
    mined = launch(home, "mine", fetched, set_name=request.set, request=request)
    return mined | {"failed_sources": failed | mined["failed_sources"]}


def rollout(home: Home, set_name: str, model: str | None, effort: str, samples: int | None) -> Json:
    positive(samples=samples)
    require_set(home.store, set_name)
    effort, samples = choice(effort, EFFORTS, "effort"), samples or home.settings.rollout.samples
    seed, checkpoint = f"rollout {home.store.tally(Rollout, 'origin').get('model', 0)}", _model(home, model)
    return launch(home, "rollout", set_name=set_name, checkpoint=checkpoint, effort=effort, samples=samples, seed=seed)


def audit(home: Home, set_name: str) -> Json:
    require_set(home.store, set_name)
    return launch(home, "audit", set_name=set_name)


def harden(home: Home, set_name: str, task: str | None, dry_run: bool) -> Json:
    check_set_name(set_name)
    if task is None:
        require_set(home.store, set_name)
    else:
        task = find_case(home.store, task).task.id
    return launch(home, "harden", set_name=set_name, task=task, dry_run=dry_run)


def train(home: Home, set_name: str, model: str | None, steps: int | None, as_is: bool) -> Json:
    positive(steps=steps)
    training_split(active_cases(home.store, set_name))
    # A job that was killed gets the same seed again, and so resumes.
    seed = f"train {sum(one.kind == 'rl' for one in home.store.find(Checkpoint))}"
    steps = steps or home.settings.training.steps
    checkpoint = _trainable(home, model)
    return launch(home, "train", set_name=set_name, checkpoint=checkpoint, steps=steps, seed=seed, as_is=as_is)


def evaluate(home: Home, model: str, against: str | None, suite: str, split: str, set_name: str) -> Json:
    suite = choice(suite.lower().replace("behavior", "behaviour"), ["heldout", *SUITES], "suite")
    split, names = choice(split, ["promotion", "test"], "held-out split"), [model, *filter(None, [against])]
    if suite != "heldout":
        return _suite(home, cast(Suite, suite), names, split, set_name)
    _require_split(home, set_name, split)
    other = _model(home, against) if against else None
    return launch(home, "evaluate", set_name=set_name, checkpoint=_model(home, model), against=other, split=split)


def _suite(home: Home, suite: Suite, names: Sequence[str], split: str, set_name: str) -> Json:
    check_set_name(set_name.partition("@")[0])
    _require_suite(home, suite)
    existing = {name: _trajectories(home, name, set_name) for name in names if suite == "behaviour"}
    if suite == "behaviour" and not all(existing.values()):
        _require_split(home, set_name, split)
    subjects = [existing.get(name) or Subject.of(_model(home, name)) for name in names]
    if all(one.is_path for one in subjects):  # Reading files needs no server and no sandbox.
        return run_suite(home, on_threads, suite, subjects, [], split)
    return launch(home, "suite", set_name=set_name, name=suite, subjects=subjects, split=split)


def _trajectories(home: Home, name: str, set_name: str) -> Subject | None:
    if name.lower() not in ("base", "promoted") and holds_trajectories(name):
        return Subject(name=name, is_path=True)
    if name.lower().endswith((".json", ".jsonl")):
        raise InputError(f"{name} does not exist")
    return Subject(name=name) if imported_by(home, name, active_cases(home.store, set_name)) else None


def _require_suite(home: Home, suite: Suite) -> None:
    """Before any sampling or training, so that none is wasted."""
    if suite == "censorship":
        censorship.configured_questions(home)
        censorship.require_accepted(censorship.require_judge(home))


def _require_split(home: Home, set_name: str, split: str) -> None:
    if not any(case.task.split == split for case in active_cases(home.store, set_name)):
        mend = f'mine more tasks, or give a source split = "{split}" in [[sources]]'
        raise InputError(f"the set {set_name!r} has no active task in the {split} split; {mend}")


def _model(home: Home, name: str | None) -> Checkpoint:
    checkpoint = resolve_model(home, name)
    open_sampler(checkpoint.model, home)
    return checkpoint


def _trainable(home: Home, name: str | None) -> Checkpoint:
    if is_endpoint(resolve_model(home, name).model):
        raise InputError("an endpoint cannot be trained; name the model, and give its vLLM server as sampler.url")
    return _model(home, name)
