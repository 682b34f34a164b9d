"""The flywheel: the stages in turn, each iteration starting from the last checkpoint that was promoted."""

import math
from functools import partial
from typing import Any, cast
from uuid import UUID

from prefect import Flow, flow
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from swe_flywheel.environments.records import Member
from swe_flywheel.environments.sets.membership import tasks_in
from swe_flywheel.flows import stages
from swe_flywheel.flows.records import Iteration, Run, Stage
from swe_flywheel.flows.runtime import events
from swe_flywheel.flows.runtime.budgets import BudgetSpent
from swe_flywheel.flows.runtime.session import current, on_cluster
from swe_flywheel.flows.summaries import artifacts
from swe_flywheel.flows.summaries.stage_tables import iteration_rows
from swe_flywheel.infra.progress import say, show_table
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, earlier_checkpoints, promoted_checkpoint
from swe_flywheel.trainer.evaluation.promotion import decide
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.trainer.rl.mining_weights import next_weights, rates_by_kind
from swe_flywheel.trainer.rl.sft_warm_start import needs_warm_start
from swe_flywheel.trainer.suites.run import Subject
from swe_flywheel.verifiers.mining.request import MiningRequest

_ORDER = ("mine", "first hardening", "warm start", "rollout", "audit", "harden", "train", "evaluate")


@flow(name="flywheel", flow_run_name="flywheel on {set_name}")
def run(run: Run, set_name: str, limit: int) -> dict[str, Any]:
    store = current().home.store
    start, iterations = run.start, []
    for number in range(1, run.iterations + 1):
        try:
            iteration = store.get(Iteration, f"{run.id}/{number}") or _turn(run, number, start, set_name, limit)
        except BudgetSpent as spent:
            events.emit("budget.spent", set_name, cause=str(spent))
            raise
        rows = iteration_rows(iteration)
        show_table(f"Iteration {number} of {run.iterations}", rows)
        artifacts.show_table(f"iteration-{number}", f"Iteration {number} of run {run.id}", rows)
        start = iteration.checkpoint if iteration.promoted else start
        iterations.append(iteration.model_dump(exclude={"id"}))
    return {"iterations": iterations}


class _Stages:
    """Runs each stage of an iteration once, however often the iteration is resumed."""

    def __init__(self, run: Run, number: int, set_name: str) -> None:
        self._run, self._number, self._set_name = run.id, number, set_name
        self._progress = cast(UUID, create_progress_artifact(0, description=f"Iteration {number}"))
        self.results: dict[str, dict[str, Any]] = {}

    def __call__(self, work: Flow[..., dict[str, Any]], *parameters: Any, called: str = "") -> dict[str, Any]:
        store, called = current().home.store, called or work.name
        if (done := store.get(Stage, name := f"{self._run}/{self._number}/{called}")) is None:
            current().check_budget()
            say(f"Iteration {self._number}: {called}")
            done = Stage(id=name, run=self._run, result=on_cluster(work)(self._set_name, *parameters))
            store.add(done)
        self.results[called] = done.result
        step = called if called in _ORDER else work.name
        share = (_ORDER.index(step) + 1) / len(_ORDER) if step in _ORDER else 1
        update_progress_artifact(self._progress, 100 * share, f"Iteration {self._number}: {called} is done")
        return done.result

    def mine(self, request: MiningRequest, start: Checkpoint, called: str) -> None:
        store, note = current().home.store, f"{self._run}/{self._number}/before {called}"
        store.add(Stage(id=note, run=self._run, result={"members": store.tally(Member, "set").get(request.set, 0)}))
        self(stages.mine, request.but(**store.require(Stage, note).result), start, called=called)


def _turn(run: Run, number: int, started_from: str, set_name: str, limit: int) -> Iteration:
    home, name = current().home, f"{run.id}/{number}"
    store, settings, stage = home.store, home.settings, _Stages(run, number, set_name)
    start = store.require(Checkpoint, started_from)
    if run.grows and number == 1 and "commit" in settings.mining.kinds:
        stage.mine(MiningRequest(set=set_name, kinds=["commit"], limit=limit, more=True), start, "new commits")
    stage.mine(_mining_request(number > 1 or run.grows, set_name, limit), start, "mine")
    # The warm start is training too. Without one, hardening waits for the rollouts that it learns from.
    first = stage(stages.harden, called="first hardening") if needs_warm_start(home, start) else {}
    policy = Checkpoint.model_validate(stage(stages.warm_start, start))
    earlier = earlier_checkpoints(store, policy, settings.rollout.earlier_checkpoints)
    sampled = stage(stages.rollout, policy, "medium", settings.rollout.samples, name, settings.rollout.tasks, earlier)
    audited = stage(stages.audit)
    hardened = stage(stages.harden)
    stage.results["harden"] = hardened | {key: first.get(key, []) + hardened[key] for key in ("revised", "quarantined")}
    trained = stage(stages.train, policy, settings.training.steps, name)
    candidate = store.require(Checkpoint, trained["checkpoint"])
    incumbent = promoted_checkpoint(home, start.model) or base_checkpoint(start.model)
    comparison = _decide(stage, candidate, incumbent)
    iteration = Iteration(
        id=name,
        run=run.id,
        number=number,
        tasks=audited["tasks"],
        rollouts=len(sampled["rollouts"]) + sum(step["rollouts"] for step in trained["steps"]),
        started_from=started_from,
        checkpoint=candidate.id,
        promoted=comparison.promoted,
        stages=stage.results,
    )
    store.add(comparison, iteration)
    artifacts.decided(set_name, stage.results["evaluate"], stage.results["promotion"])
    if comparison.promoted:
        events.emit("checkpoint.promoted", set_name, **comparison.model_dump(mode="json", exclude={"id", "promoted"}))
    elif stage.results["evaluate"]["comparison"]["promoted"]:
        unmet = [one.rule for one in comparison.reasons if not one.met]
        events.emit("gate.failed", set_name, gate="promotion", candidate=candidate.id, unmet=unmet)
    return iteration


def _decide(stage: _Stages, candidate: Checkpoint, incumbent: Checkpoint) -> Comparison:
    """The suites are not run for a candidate that the held-out tasks already rule out."""
    settings, subjects = current().home.settings, [Subject.of(candidate), Subject.of(incumbent)]
    evaluated = stage(stages.evaluate, candidate, incumbent, "promotion")
    decision = partial(decide, settings.promotion, settings.evaluation.significance, evaluated)
    gated = settings.promotion.suites if decision({}).promoted else []
    found = decision({name: stage(stages.suite, name, subjects, "promotion", called=name) for name in gated})
    stage.results["promotion"] = found.model_dump(mode="json")
    return found


def _mining_request(adds: bool, set_name: str, limit: int) -> MiningRequest:
    """The first iteration fills the set. Each later one adds to it, by what the last could solve."""
    store, options = current().home.store, current().home.settings.mining
    request = MiningRequest(set=set_name, kinds=options.kinds, limit=limit, overlays=None)
    if not adds:
        return request
    weights = next_weights(rates_by_kind(current().home, tasks_in(store, set_name)), options.kinds)
    return request.but(limit=math.ceil(limit * options.growth), weights=weights, more=True)
