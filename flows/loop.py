"""The flywheel: the stages in turn, each iteration starting from the last checkpoint that was promoted."""

import math
from typing import Any

from prefect import Flow, flow
from prefect.artifacts import create_table_artifact

from swe_flywheel.environments.sets import tasks_in
from swe_flywheel.flows import stages
from swe_flywheel.flows.records import Iteration, Run, Stage
from swe_flywheel.flows.session import current, on_cluster
from swe_flywheel.flows.tables import iteration_rows
from swe_flywheel.infra.progress import say, show_table
from swe_flywheel.trainer.checkpoints import base_checkpoint, earlier_checkpoints, promoted_checkpoint
from swe_flywheel.trainer.difficulty import next_weights, rates_by_kind
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.verifiers.mining_request import Request


@flow(name="flywheel", flow_run_name="flywheel on {set_name}")
def run(run: Run, set_name: str, limit: int) -> dict[str, Any]:
    store = current().home.store
    start, iterations = run.start, []
    for number in range(1, run.iterations + 1):
        iteration = store.get(Iteration, f"{run.id}/{number}") or _turn(run, number, start, set_name, limit)
        rows = iteration_rows(iteration)
        show_table(f"Iteration {number} of {run.iterations}", rows)
        create_table_artifact([{"what": what, "result": result} for what, result in rows], key=f"iteration-{number}")
        start = iteration.checkpoint if iteration.promoted else start
        iterations.append(iteration.model_dump(exclude={"id"}))
    return {"iterations": iterations}


def _turn(run: Run, number: int, started_from: str, set_name: str, limit: int) -> Iteration:
    home, name = current().home, f"{run.id}/{number}"
    store, settings, results = home.store, home.settings, {}

    def stage(work: Flow[..., dict[str, Any]], *parameters: Any) -> dict[str, Any]:
        if (done := store.get(Stage, f"{name}/{work.name}")) is None:
            say(f"Iteration {number}: {work.name}")
            done = Stage(id=f"{name}/{work.name}", run=run.id, result=on_cluster(work)(set_name, *parameters))
            store.add(done)
        results[work.name] = done.result
        return done.result

    start = store.require(Checkpoint, started_from)
    stage(stages.mine, _mining_request(number, set_name, limit), start)
    if settings.training.audited_only:  # The warm start is training too.
        on_cluster(stages.audit)(set_name)
    policy = Checkpoint.model_validate(stage(stages.warm_start, start))
    earlier = earlier_checkpoints(store, policy, settings.rollout.earlier_checkpoints)
    sampled = stage(stages.rollout, policy, "medium", settings.rollout.samples, name, settings.rollout.tasks, earlier)
    audited = stage(stages.audit)
    stage(stages.harden)
    trained = stage(stages.train, policy, settings.training.steps, name)
    candidate = store.require(Checkpoint, trained["checkpoint"])
    incumbent = promoted_checkpoint(home, start.model) or base_checkpoint(start.model)
    evaluated = stage(stages.evaluate, candidate, incumbent, "promotion")
    comparison = Comparison.model_validate(evaluated["comparison"])
    iteration = Iteration(
        id=name,
        run=run.id,
        number=number,
        tasks=audited["tasks"],
        rollouts=len(sampled["rollouts"]) + sum(step["rollouts"] for step in trained["steps"]),
        started_from=started_from,
        checkpoint=candidate.id,
        promoted=comparison.promoted,
        stages=results,
    )
    store.add(comparison, iteration)
    return iteration


def _mining_request(number: int, set_name: str, limit: int) -> Request:
    """The first iteration fills the set. Each later one adds to it, by what the last could solve."""
    store, options = current().home.store, current().home.settings.mining
    request = Request(set=set_name, kinds=options.kinds, limit=limit, overlays=None)
    if number == 1:
        return request
    weights = next_weights(rates_by_kind(store, tasks_in(store, set_name)), options.kinds)
    return request.but(limit=math.ceil(limit * options.growth), weights=weights, more=True)
