"""The loop: the stages in turn, each iteration starting from the last checkpoint that was promoted.

Each stage's result is stored as soon as it ends, so a run that is resumed repeats none that finished.
"""

import math
from collections.abc import Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import Flow, flow
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from swe_flywheel.environments.records import Member
from swe_flywheel.environments.sets.membership import tasks_in
from swe_flywheel.flows import stages
from swe_flywheel.flows.records import Iteration, Run, Stage
from swe_flywheel.flows.results import RunResult, iteration_result
from swe_flywheel.flows.runtime import events
from swe_flywheel.flows.runtime.budgets import BudgetSpent
from swe_flywheel.flows.runtime.context import FlowContext, current_context
from swe_flywheel.flows.summaries import artifacts
from swe_flywheel.flows.summaries.stage_tables import iteration_rows
from swe_flywheel.infra.progress import say, show_table
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, earlier_checkpoints, promoted_checkpoint
from swe_flywheel.trainer.evaluation.heldout import EvaluationResult, comparison_report
from swe_flywheel.trainer.promotion import decide_promotion
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.trainer.rl.mining_weights import next_mining_weights, solve_rates_by_kind
from swe_flywheel.trainer.rl.sft_warm_start import needs_warm_start
from swe_flywheel.trainer.suites.run import Subject
from swe_flywheel.verifiers.mining.request import MiningRequest

P = ParamSpec("P")
StageResult = TypeVar("StageResult", bound=Mapping[str, object])
_PROGRESS_ORDER = ("mine", "first hardening", "warm start", "rollout", "audit", "harden", "train", "evaluate")


@flow(name="flywheel", flow_run_name="flywheel on {set_name}")
def loop_flow(run: Run, set_name: str, limit: int) -> RunResult:
    """Run the iterations that are not stored yet, and return all of them. `limit` is the tasks for each source."""
    context = current_context()
    start = run.start
    results = []
    for number in range(1, run.iterations + 1):
        iteration = context.home.store.get(Iteration, f"{run.id}/{number}")
        if iteration is None:
            try:
                iteration = _IterationRunner(context, run, number, set_name).run(start, limit)
            except BudgetSpent as spent:
                events.emit("budget.spent", set_name, cause=str(spent))
                raise
        result = iteration_result(iteration)
        rows = iteration_rows(result)
        show_table(f"Iteration {number} of {run.iterations}", rows)
        artifacts.show_table(f"iteration-{number}", f"Iteration {number} of run {run.id}", rows)
        start = iteration.next_start
        results.append(result)
    return RunResult(iterations=results)


class _IterationRunner:
    """Runs the stages of one iteration, each only once however often the iteration is resumed."""

    def __init__(self, context: FlowContext, run: Run, number: int, set_name: str) -> None:
        self._context = context
        self._home = context.home
        self._run = run
        self._number = number
        self._id = f"{run.id}/{number}"
        self._set_name = set_name
        self._progress_artifact = cast(UUID, create_progress_artifact(0, description=f"Iteration {number}"))
        self._results: dict[str, dict[str, Any]] = {}

    def run(self, started_from: str, limit: int) -> Iteration:
        """Mine, warm start, roll out, audit, harden, train and evaluate. Store the iteration and its decision."""
        home = self._home
        settings = home.settings
        start = home.store.require(Checkpoint, started_from)
        self._mine(start, limit)

        # The warm start is training too, so it needs hardened tasks. Without one, hardening waits for the rollouts
        # that it learns from.
        first_hardening = self._stage("first hardening", stages.harden_flow) if needs_warm_start(home, start) else None
        policy = Checkpoint.model_validate(self._stage("warm start", stages.warm_start_flow, start))
        sampled = self._stage(
            "rollout",
            stages.rollout_flow,
            policy,
            effort="medium",
            samples=settings.rollout.samples,
            seed=self._id,
            training_tasks=settings.rollout.tasks,
            earlier=earlier_checkpoints(home.store, policy, settings.rollout.earlier_checkpoints),
        )
        audited = self._stage("audit", stages.audit_flow)
        hardened = self._stage("harden", stages.harden_flow)
        if first_hardening:  # The iteration reports both hardenings as one.
            self._results["harden"] = {
                **hardened,
                "revised": first_hardening["revised"] + hardened["revised"],
                "quarantined": first_hardening["quarantined"] + hardened["quarantined"],
            }
        trained = self._stage("train", stages.train_flow, policy, settings.training.steps, seed=self._id)

        candidate = home.store.require(Checkpoint, trained["checkpoint"])
        incumbent = promoted_checkpoint(home, start.model) or base_checkpoint(start.model)
        evaluated = self._stage("evaluate", stages.evaluate_flow, candidate, incumbent, "promotion")
        decision = self._decide_promotion(evaluated, candidate, incumbent)
        iteration = Iteration(
            id=self._id,
            run=self._run.id,
            number=self._number,
            tasks=audited["tasks"],
            rollouts=len(sampled["rollouts"]) + sum(step["rollouts"] for step in trained["steps"]),
            started_from=started_from,
            checkpoint=candidate.id,
            promoted=decision.promoted,
            stages=self._results,
        )
        home.store.add(decision, iteration)
        self._announce(decision, evaluated)
        return iteration

    def _stage(
        self, name: str, stage_flow: Flow[Concatenate[str, P], StageResult], /, *args: P.args, **kwargs: P.kwargs
    ) -> StageResult:
        """Return the stored result of the stage `name`, or run its flow on the set and store that."""
        stage_id = f"{self._id}/{name}"
        stage = self._home.store.get(Stage, stage_id)
        if stage is None:
            self._context.check_budget()
            say(f"Iteration {self._number}: {name}")
            result = self._context.run(stage_flow, self._set_name, *args, **kwargs)
            stage = Stage(id=stage_id, run=self._run.id, result=dict(result))
            self._home.store.add(stage)
        self._results[name] = stage.result
        self._show_progress(name, stage_flow.name)
        return cast(StageResult, stage.result)  # Under this name, only this flow's result is ever stored.

    def _show_progress(self, stage_name: str, flow_name: str) -> None:
        """Move the progress bar in Prefect's UI. The suites come last, and count as the end."""
        step = stage_name if stage_name in _PROGRESS_ORDER else flow_name
        share = (_PROGRESS_ORDER.index(step) + 1) / len(_PROGRESS_ORDER) if step in _PROGRESS_ORDER else 1
        description = f"Iteration {self._number}: {stage_name} is done"
        update_progress_artifact(self._progress_artifact, 100 * share, description)

    def _mine(self, start: Checkpoint, limit: int) -> None:
        """Fill the set in the first iteration. Later ones add to it, weighting each kind by how it was solved.

        A scheduled run on a set that has tasks adds from its first iteration on, and takes up new commits first.
        """
        options = self._home.settings.mining
        if self._run.grows and self._number == 1 and "commit" in options.kinds:
            commits = MiningRequest(set=self._set_name, kinds=["commit"], limit=limit, more=True)
            self._mining_stage("new commits", commits, start)
        request = MiningRequest(set=self._set_name, kinds=options.kinds, limit=limit, overlays=None)
        if self._number > 1 or self._run.grows:
            solve_rates = solve_rates_by_kind(self._home, tasks_in(self._home.store, self._set_name))
            weights = next_mining_weights(solve_rates, options.kinds)
            request = request.but(limit=math.ceil(limit * options.growth), weights=weights, more=True)
        self._mining_stage("mine", request, start)

    def _mining_stage(self, name: str, request: MiningRequest, start: Checkpoint) -> None:
        """Mine against the set as it was when the stage first began, so that a resumed stage adds no more tasks."""
        store = self._home.store
        note_id = f"{self._id}/before {name}"
        members = store.tally(Member, "set").get(request.set, 0)
        store.add(Stage(id=note_id, run=self._run.id, result={"members": members}))  # The first note stays.
        members_at_first = store.require(Stage, note_id).result["members"]
        self._stage(name, stages.mine_flow, request.but(members=members_at_first), start)

    def _decide_promotion(
        self, evaluated: EvaluationResult, candidate: Checkpoint, incumbent: Checkpoint
    ) -> Comparison:
        """Apply the promotion policy. Its suites are not run for a candidate that the held-out tasks rule out."""
        policy = self._home.settings.promotion
        significance = self._home.settings.evaluation.significance
        decision = decide_promotion(policy, significance, evaluated, {})
        if decision.promoted:
            subjects = [Subject.of(candidate), Subject.of(incumbent)]
            suites = {name: self._stage(name, stages.suite_flow, name, subjects, "promotion") for name in policy.suites}
            decision = decide_promotion(policy, significance, evaluated, suites)
        self._results["promotion"] = dict(comparison_report(decision))
        return decision

    def _announce(self, decision: Comparison, evaluated: EvaluationResult) -> None:
        """Show the decision in Prefect. Emit an event for a promotion, or for a better solver that a rule stopped."""
        artifacts.show_decision(self._set_name, evaluated["comparison"], comparison_report(decision))
        if decision.promoted:
            payload = decision.model_dump(mode="json", exclude={"id", "promoted"})
            events.emit("checkpoint.promoted", self._set_name, **payload)
        elif evaluated["comparison"]["promoted"]:
            unmet = [reason.rule for reason in decision.reasons if not reason.met]
            events.emit("gate.failed", self._set_name, gate="promotion", candidate=decision.candidate, unmet=unmet)
