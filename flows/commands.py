"""The commands that run as flows, for `Flywheel` and for the deployments.

Each function checks its input, so that a mistake starts no server, then opens `flow_runtime` and runs its flow. The
flows are imported inside that block, because Prefect reads its settings when it is imported.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from swe_flywheel.environments.sets.benchmarks import announce_benchmarks, benchmark_tasks, refuse_benchmarks
from swe_flywheel.environments.sets.membership import check_set_name, require_set, tasks_in
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation
from swe_flywheel.flows import change_detection
from swe_flywheel.flows.records import Run
from swe_flywheel.flows.runs import open_run, request_key
from swe_flywheel.flows.runtime.budgets import BudgetSpent
from swe_flywheel.flows.runtime.launch import flow_runtime
from swe_flywheel.flows.source_lookup import Sources, existing_locations, fetch_all, locations_of
from swe_flywheel.infra.errors import FlywheelError, InputError, require_positive
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import KINDS, MAX_OVERLAYS, Split
from swe_flywheel.infra.settings.training import EFFORTS, SUITES, Suite
from swe_flywheel.infra.text import parse_choice
from swe_flywheel.trainer.checkpoints.registry import promoted_checkpoint, resolve_model
from swe_flywheel.trainer.mining_assistant import open_assistant
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.curriculum import training_split
from swe_flywheel.trainer.sampling.factory import is_endpoint, open_sampler
from swe_flywheel.trainer.suites import censorship
from swe_flywheel.trainer.suites.behaviour.trajectories import holds_trajectories
from swe_flywheel.trainer.suites.run import Subject, imported_rollouts, run_suite
from swe_flywheel.verifiers.grading.cases import active_cases, find_case
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.records import Rollout

if TYPE_CHECKING:
    from swe_flywheel.flows.results import HardenResult, MineResult, RunResult, TrainResult
    from swe_flywheel.trainer.evaluation.heldout import EvaluationResult
    from swe_flywheel.trainer.rl.rollouts import RolloutReport
    from swe_flywheel.trainer.suites.run import SuiteResult
    from swe_flywheel.verifiers.audit.report import AuditReport

_HELD_OUT_SPLITS: tuple[Split, ...] = ("promotion", "test")


class AlreadyRunning(FlywheelError):
    """Another process is running the loop on the same set."""


class NothingNew(FlywheelError):
    """A scheduled run found that nothing has changed since the last one."""


class OverBudget(FlywheelError):
    """The loop stopped at a limit of the `budget` settings."""


def run(
    home: Home,
    sources: Sources,
    iterations: int,
    model: str | None,
    limit: int | None,
    set_name: str,
    only_if_new: bool = False,
) -> RunResult:
    """Run the loop, or resume the unfinished run of the same request.

    Schedules pass `only_if_new`. The run then adds to the set, skips sources that have gone, and raises `NothingNew`
    if nothing has changed since the last such run.
    """
    require_positive(iterations=iterations, limit=limit)
    check_set_name(set_name)
    locations = existing_locations(home, sources) if only_if_new else locations_of(home, sources)
    limit = limit or home.settings.mining.limit
    _refuse_to_train_on_benchmarks(home, set_name, locations)
    for suite in home.settings.promotion.suites:
        _check_suite_settings(home, suite)
    with _loop_lock(home, set_name):
        fetched = fetch_all(home, locations, {"set": set_name}).fetched
        start = _starting_checkpoint(home, model)
        # A schedule's run is resumed even if one of its sources is down just now, so its key has them all.
        keyed_locations = locations if only_if_new else [source.location for source in fetched]
        key = request_key([[location.id for location in keyed_locations], set_name, limit, model], iterations, start)
        snapshot = change_detection.take_snapshot(home.store, fetched, start.id)
        if only_if_new:
            reasons = change_detection.reasons_to_run(home.store, key, set_name, snapshot)
            if not reasons:
                raise NothingNew("no new commit, promotion, label or verifier version")
            say(f"Starting, because of this: {', '.join(reasons)}")
            change_detection.give_up_if_failed(home.store, key, snapshot)
        grows = only_if_new and bool(tasks_in(home.store, set_name))
        loop_run = open_run(home.store, key, iterations, start, grows)
        change_detection.note_start(home.store, loop_run, snapshot)
        return _run_loop(home, fetched, loop_run, set_name, limit)


def _refuse_to_train_on_benchmarks(home: Home, set_name: str, locations: Sequence[SourceLocation] = ()) -> None:
    """Raise if the set, or a source that is to be mined into it, holds a benchmark's repository."""
    in_set = benchmark_tasks(home, tasks_in(home.store, set_name)).values()
    refuse_benchmarks(home, [*in_set, *(location.repository for location in locations)])


def _run_loop(home: Home, sources: Sequence[FetchedSource], loop_run: Run, set_name: str, limit: int) -> RunResult:
    """Run the loop's flow, and note for the next scheduled run whether it finished or failed."""
    try:
        with flow_runtime(home, sources, budgeted=True) as context:
            from swe_flywheel.flows import loop

            result = context.run(loop.loop_flow, loop_run, set_name, limit)
    except BudgetSpent as spent:
        raise OverBudget(f"stopped, because {spent}; the same command goes on from here") from None
    except FlywheelError:
        change_detection.note_failure(home.store, loop_run)
        raise
    change_detection.note_end(home.store, loop_run)
    return result


@contextmanager
def _loop_lock(home: Home, set_name: str) -> Iterator[None]:
    """Hold the lock that lets only one loop run on a set, or raise `AlreadyRunning`."""
    try:
        lock = FileLock(home.folder("running") / f"loop-{set_name}.lock").acquire(blocking=False)
    except Timeout:
        message = f"the loop is already running on the set {set_name!r}; wait for it, or cancel it"
        raise AlreadyRunning(message) from None
    with lock:
        yield


def mine(
    home: Home, sources: Sources, kinds: Sequence[str], limit: int | None, overlays: int, set_name: str
) -> MineResult:
    """Mine the named sources, or the configured ones, into a set."""
    require_positive(limit=limit)
    if not 0 <= overlays <= MAX_OVERLAYS:
        raise InputError(f"a task has from 0 to {MAX_OVERLAYS} overlays, not {overlays}")
    defaults = home.settings.mining
    chosen_kinds = [parse_choice(kind, KINDS, "kind") for kind in kinds] or defaults.kinds
    request = MiningRequest(
        set=check_set_name(set_name), kinds=chosen_kinds, limit=limit or defaults.limit, overlays=overlays
    )
    return mine_locations(home, locations_of(home, sources), request)


def mine_locations(home: Home, locations: Sequence[SourceLocation], request: MiningRequest) -> MineResult:
    """Fetch sources that are already located, and mine those that could be fetched."""
    announce_benchmarks(home, (location.repository for location in locations))
    fetched, failures = fetch_all(home, locations, request.model_dump())
    open_assistant(home, request.kinds)  # Fails now if the kinds need a model that cannot be used.
    with flow_runtime(home, fetched) as context:
        from swe_flywheel.flows import stages

        result = context.run(stages.mine_flow, request.set, request)
    result["failed_sources"] = failures | result["failed_sources"]
    return result


def rollout(home: Home, set_name: str, model: str | None, effort: str, samples: int | None) -> RolloutReport:
    """Let a model attempt every task of a set, and grade its patches."""
    require_positive(samples=samples)
    require_set(home.store, set_name)
    chosen_effort = parse_choice(effort, EFFORTS, "effort")
    samples = samples or home.settings.rollout.samples
    seed = f"rollout {home.store.tally(Rollout, 'origin').get('model', 0)}"
    checkpoint = _usable_checkpoint(home, model)
    with flow_runtime(home) as context:
        from swe_flywheel.flows import stages

        return context.run(stages.rollout_flow, set_name, checkpoint, chosen_effort, samples, seed)


def audit(home: Home, set_name: str) -> AuditReport:
    """Look for wrong patches that pass and right ones that fail, in a set's active tasks."""
    require_set(home.store, set_name)
    with flow_runtime(home) as context:
        from swe_flywheel.flows import stages

        return context.run(stages.audit_flow, set_name)


def harden(home: Home, set_name: str, task: str | None, dry_run: bool) -> HardenResult:
    """Make new verifier versions for a set's active tasks, or for one task."""
    check_set_name(set_name)
    if task is None:
        require_set(home.store, set_name)
    else:
        task = find_case(home.store, task).task.id
    with flow_runtime(home) as context:
        from swe_flywheel.flows import stages

        return context.run(stages.harden_flow, set_name, task, dry_run)


def train(home: Home, set_name: str, model: str | None, steps: int | None, as_is: bool) -> TrainResult:
    """Run one training job on a set's training split."""
    require_positive(steps=steps)
    _refuse_to_train_on_benchmarks(home, set_name)
    training_split(active_cases(home.store, set_name))  # Fails now if the split is empty.
    # The seed counts finished jobs, so a job that was killed gets the same seed again, and resumes.
    finished_jobs = sum(checkpoint.kind == "rl" for checkpoint in home.store.find(Checkpoint))
    steps = steps or home.settings.training.steps
    start = _trainable_checkpoint(home, model)
    with flow_runtime(home) as context:
        from swe_flywheel.flows import stages

        return context.run(stages.train_flow, set_name, start, steps, f"train {finished_jobs}", as_is)


def evaluate(
    home: Home, model: str, against: str | None, suite: str, split: str, set_name: str
) -> EvaluationResult | SuiteResult:
    """Evaluate a model on held-out tasks or with another suite, and compare it with `against` if given."""
    suite = parse_choice(suite.lower().replace("behavior", "behaviour"), ["heldout", *SUITES], "suite")
    held_out_split = parse_choice(split, _HELD_OUT_SPLITS, "held-out split")
    if suite == "heldout":
        return _evaluate_held_out(home, model, against, held_out_split, set_name)
    models = [model, against] if against else [model]
    return _evaluate_with_suite(home, parse_choice(suite, SUITES, "suite"), models, held_out_split, set_name)


def _evaluate_held_out(home: Home, model: str, against: str | None, split: Split, set_name: str) -> EvaluationResult:
    _require_split(home, set_name, split)
    incumbent = _usable_checkpoint(home, against) if against else None
    candidate = _usable_checkpoint(home, model)
    with flow_runtime(home) as context:
        from swe_flywheel.flows import stages

        return context.run(stages.evaluate_flow, set_name, candidate, incumbent, split)


def _evaluate_with_suite(home: Home, suite: Suite, models: Sequence[str], split: Split, set_name: str) -> SuiteResult:
    check_set_name(set_name.partition("@")[0])
    _check_suite_settings(home, suite)
    recorded = {}
    if suite == "behaviour":
        recorded = {name: _recorded_subject(home, name, set_name) for name in models}
        if not all(recorded.values()):
            _require_split(home, set_name, split)
    subjects = [recorded.get(name) or Subject.of(_usable_checkpoint(home, name)) for name in models]
    if all(subject.is_path for subject in subjects):  # Reading files needs no server and no sandbox.
        return run_suite(home, on_threads, suite, subjects, [], split)
    with flow_runtime(home) as context:
        from swe_flywheel.flows import stages

        return context.run(stages.suite_flow, set_name, suite, subjects, split)


def _recorded_subject(home: Home, name: str, set_name: str) -> Subject | None:
    """Return a subject if `name` is a path to trajectories, or the author of imported ones. None means a model."""
    if name.lower() not in ("base", "promoted") and holds_trajectories(name):
        return Subject(name=name, is_path=True)
    if name.lower().endswith((".json", ".jsonl")):
        raise InputError(f"{name} does not exist")
    return Subject(name=name) if imported_rollouts(home, name, active_cases(home.store, set_name)) else None


def _check_suite_settings(home: Home, suite: Suite) -> None:
    """Raise if the suite lacks its questions or an accepted judge, before any sampling or training is wasted."""
    if suite == "censorship":
        censorship.configured_questions(home)
        censorship.require_accepted(censorship.require_judge(home))


def _require_split(home: Home, set_name: str, split: Split) -> None:
    if not any(case.task.split == split for case in active_cases(home.store, set_name)):
        advice = f'mine more tasks, or give a source split = "{split}" in [[sources]]'
        raise InputError(f"the set {set_name!r} has no active task in the {split} split; {advice}")


def _usable_checkpoint(home: Home, model: str | None) -> Checkpoint:
    """Resolve a model's name, and raise if no sampler can be opened for it."""
    checkpoint = resolve_model(home, model)
    open_sampler(checkpoint.model, home)
    return checkpoint


def _trainable_checkpoint(home: Home, model: str | None) -> Checkpoint:
    """Resolve a model's name like `_usable_checkpoint`, and refuse an endpoint."""
    if is_endpoint(resolve_model(home, model).model):
        raise InputError("an endpoint cannot be trained; name the model, and give its vLLM server as sampler.url")
    return _usable_checkpoint(home, model)


def _starting_checkpoint(home: Home, model: str | None) -> Checkpoint:
    """Return where the loop starts. A base model gives way to its promoted checkpoint, unless named as `base`."""
    checkpoint = _trainable_checkpoint(home, model)
    if checkpoint.kind == "base" and model != "base":
        return promoted_checkpoint(home, checkpoint.model) or checkpoint
    return checkpoint
