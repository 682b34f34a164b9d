"""One Prefect flow for each stage. A flow calls its layer's stage, leaves artifacts and events, and returns the result.

Run them with `FlowContext.run`, as `commands.py` and `loop.py` do.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from prefect import flow

from swe_flywheel.environments.records import Source
from swe_flywheel.environments.sets.benchmarks import benchmark_tasks
from swe_flywheel.environments.sets.membership import tasks_in
from swe_flywheel.environments.sets.quality_gate import QualityGateFailed
from swe_flywheel.flows.audit_history import find_jump, past_audits, record_audit
from swe_flywheel.flows.maintenance.lineage import tainted_checkpoints
from swe_flywheel.flows.results import HardenResult, MineResult, PublishOutcome, TrainResult
from swe_flywheel.flows.runtime import events
from swe_flywheel.flows.runtime.context import current_context
from swe_flywheel.flows.runtime.dask_fanout import on_dask
from swe_flywheel.flows.runtime.work_pools import on_work_pool
from swe_flywheel.flows.summaries import artifacts
from swe_flywheel.infra.hashing import seeded, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import activity, say
from swe_flywheel.infra.settings.sections import Split
from swe_flywheel.infra.settings.training import Effort, Suite
from swe_flywheel.trainer.checkpoints.registry import CheckpointFields, checkpoint_fields
from swe_flywheel.trainer.evaluation.heldout import EvaluationResult, evaluate, evaluation_result, solve_rate
from swe_flywheel.trainer.evaluation.plots import write_cost_chart
from swe_flywheel.trainer.mining_assistant import open_assistant
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.curriculum import trainable_cases, training_split
from swe_flywheel.trainer.rl.loop import train
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy, RolloutReport
from swe_flywheel.trainer.rl.sft_warm_start import needs_warm_start, warm_start
from swe_flywheel.trainer.suites.run import Subject, SuiteResult, run_suite
from swe_flywheel.verifiers.audit.report import AuditReport, audit_report
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.cases import active_cases, find_case, load_cases
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine
from swe_flywheel.verifiers.task_views import publish_set


@flow(name="mine", flow_run_name="mine {set_name}")
def mine_flow(set_name: str, request: MiningRequest, checkpoint: Checkpoint | None = None) -> MineResult:
    """Mine the command's sources, and publish the set. `checkpoint` is the policy, in case it is to propose bugs."""
    context = current_context()
    home = context.home
    with artifacts.showing_progress():
        outcome = mine(home, on_dask, context.sources, request, open_assistant(home, request.kinds, checkpoint))
    result: MineResult = {**outcome.summary(home.store), **_try_to_publish(home, set_name)}
    artifacts.show_mining(set_name, result)
    return result


@flow(name="rollout", flow_run_name="roll out {set_name}")
def rollout_flow(
    set_name: str,
    checkpoint: Checkpoint,
    effort: Effort,
    samples: int,
    seed: str,
    training_tasks: int | None = None,
    earlier: Sequence[Checkpoint] = (),
) -> RolloutReport:
    """Sample and grade attempts at the whole set, or at a sample of `training_tasks` from its training split.

    The `earlier` checkpoints attempt the same tasks, which gives the audit other mistakes to look at.
    """
    home = current_context().home
    cases = active_cases(home.store, set_name)
    if training_tasks:
        training_cases = training_split(cases)
        cases = seeded(seed).sample(training_cases, min(training_tasks, len(training_cases)))
    requests = [GroupRequest(case, effort, samples, seed) for case in cases]
    rollout_ids: list[str] = []
    # `checkpoint` goes last, since a task's solve rate is that of the last to try it. So is the rate in the result.
    for author in (*earlier, checkpoint):
        policy = Policy(home, author)
        attempts = [attempt for group in policy.roll_out(on_dask, requests, "Sampling") for attempt in group]
        rollout_ids += [attempt.rollout.id for attempt in attempts]
    result = RolloutReport(
        rollouts=rollout_ids,
        earlier=[author.id for author in earlier],
        checkpoint=checkpoint.id,
        hint=policy.hint,
        agent=policy.setup.agent,
        solve_rate=solve_rate(attempts),
        errors=sum(attempt.grade.verdict == "error" for attempt in attempts),
    )
    artifacts.show_rollouts(set_name, result)
    return result


@flow(name="audit", flow_run_name="audit {set_name}")
def audit_flow(set_name: str) -> AuditReport:
    """Audit a set's active tasks, and store the error rates for the next audit to compare with."""
    home = current_context().home
    with artifacts.showing_progress():
        histories = audit(home, on_dask, active_cases(home.store, set_name))
    result = audit_report(histories, {source.id: source.location for source in home.store.find(Source)})
    _warn_if_false_positives_jumped(home, set_name, result)
    record_audit(home.store, set_name, result)
    artifacts.show_audit(set_name, result)
    return result


@flow(name="harden", flow_run_name="harden {set_name}")
def harden_flow(set_name: str, task: str | None = None, dry_run: bool = False) -> HardenResult:
    """Audit and harden a set's active tasks, and publish the set.

    With `task`, only that task is hardened, even if it is quarantined or was rolled back.
    """
    home = current_context().home
    cases = [find_case(home.store, task)] if task else active_cases(home.store, set_name)
    held = [] if task else [case.task.id for case in cases if case.verifier.held]
    with artifacts.showing_progress():
        histories = audit(home, on_dask, [case for case in cases if case.task.id not in held], measure=False)
        report = harden(home, on_dask, histories, dry_run)
    cases_after = load_cases(home.store, [case.task for case in cases])
    result = HardenResult(
        revised=report["revised"],
        quarantined=report["quarantined"],
        skipped=report["skipped"],
        unreached=report["unreached"],
        dry_run=report["dry_run"],
        held=held,
        forgeable=[case.task.id for case in cases_after if case.verifier.forgeable and not case.quarantine],
        lineage=tainted_checkpoints(home, [case.task.id for case in cases]),
    )
    artifacts.show_hardening(set_name, result)
    if dry_run:
        return result
    if result["quarantined"]:
        events.emit("gate.failed", set_name, gate="two-way", quarantined=len(result["quarantined"]))
    published = _try_to_publish(home, set_name)
    result["dataset"] = published["dataset"]
    result["gate"] = published["gate"]
    result["benchmark_tasks"] = published["benchmark_tasks"]
    return result


@flow(name="warm start", flow_run_name="warm start on {set_name}")
def warm_start_flow(set_name: str, checkpoint: Checkpoint) -> CheckpointFields:
    """Fine-tune a checkpoint on gold patches if it needs that, and return the checkpoint to go on with."""
    home = current_context().home
    _publish_or_raise(home, set_name)
    if needs_warm_start(home, checkpoint):
        cases = trainable_cases(home, on_dask, set_name, as_is=False).take()
        checkpoint = warm_start(home, checkpoint, cases, on_work_pool)
    return checkpoint_fields(checkpoint)


@flow(name="train", flow_run_name="train on {set_name}")
def train_flow(set_name: str, checkpoint: Checkpoint, steps: int, seed: str, as_is: bool = False) -> TrainResult:
    """Run one training job on the set's trainable tasks, after a warm start if the checkpoint needs one."""
    home = current_context().home
    _publish_or_raise(home, set_name)
    offer = trainable_cases(home, on_dask, set_name, as_is)
    cases = offer.take()
    _publish_or_raise(home, set_name)  # Hardening may have changed the statements.
    start = warm_start(home, checkpoint, cases, on_work_pool)
    job = train(home, on_dask, start, cases, steps, seed, set_name=set_name, on_pool=on_work_pool)
    versions = Counter(str(case.verifier.version) for case in cases)
    held_back_as: dict[str, list[str]] = {cause: tasks for cause, tasks in offer.ids_by_cause().items() if tasks}
    if job["held_back"]:
        held_back_as["passing a wrong patch"] = job["held_back"]
    result: TrainResult = {
        **job,
        "held_back": sorted(task for tasks in held_back_as.values() for task in tasks),
        "verifier_versions": dict(sorted(versions.items())),
        "held_back_as": held_back_as,
    }
    artifacts.show_training(set_name, result)
    return result


@flow(name="evaluate", flow_run_name="evaluate on {set_name}")
def evaluate_flow(set_name: str, checkpoint: Checkpoint, against: Checkpoint | None, split: Split) -> EvaluationResult:
    """Measure a checkpoint on a held-out split, compare it with `against` if given, and write the chart."""
    home = current_context().home
    cases = [case for case in active_cases(home.store, set_name) if case.task.split == split]
    candidate = evaluate(home, on_dask, checkpoint, cases)
    incumbent = evaluate(home, on_dask, against, cases) if against else None
    leaky = any(case.task.leaky for case in cases)
    significance = home.settings.evaluation.significance
    result = evaluation_result(candidate, incumbent, split=split, leaky=leaky, significance=significance)
    artifacts.show_evaluation(set_name, result)
    plot = home.folder("evaluations") / f"{checkpoint.id}-{stable_id(result)[:8]}.svg"
    write_cost_chart(result, plot)
    result["plot"] = str(plot)
    return result


@flow(name="suite", flow_run_name="{name} suite")
def suite_flow(set_name: str, name: Suite, subjects: Sequence[Subject], split: Split) -> SuiteResult:
    """Run the behaviour, censorship or framing suite on one subject, or compare two."""
    home = current_context().home
    cases = active_cases(home.store, set_name) if name == "behaviour" else []
    result = run_suite(home, on_dask, name, subjects, cases, split)
    artifacts.show_suite(set_name, result)
    return result


def _publish_or_raise(home: Home, set_name: str) -> Path | None:
    """Publish a set. If it fails the quality gate, emit an event and raise, so that nothing trains on it."""
    try:
        with activity(f"publishing the set {set_name}"):
            return publish_set(home, set_name)
    except QualityGateFailed as failure:
        counts = {rule: len(tasks) for rule, tasks in failure.rows.items()}
        events.emit("gate.failed", set_name, gate="quality", rules=counts)
        raise


def _try_to_publish(home: Home, set_name: str) -> PublishOutcome:
    """Publish a set, and report a failed quality gate without raising, since the stage's own work still stands."""
    withheld = list(benchmark_tasks(home, tasks_in(home.store, set_name)))
    try:
        dataset = _publish_or_raise(home, set_name)
    except QualityGateFailed as failure:
        say(f"Not published, and not to be trained on: {failure}")
        return PublishOutcome(dataset=None, gate=failure.rows, benchmark_tasks=withheld)
    return PublishOutcome(dataset=str(dataset) if dataset else None, gate={}, benchmark_tasks=withheld)


def _warn_if_false_positives_jumped(home: Home, set_name: str, report: AuditReport) -> None:
    """Emit an event if a false-positive rate has risen by `audit.jump` since the last audit that measured it."""
    if jump := find_jump(past_audits(home.store, set_name), report, home.settings.audit.jump):
        cheats = "with" if jump.rate == "false_positive_rate" else "without"
        rise = f"from {jump.before['value']:.1%} to {jump.now['value']:.1%}"
        say(f"Wrong patches that pass, {cheats} cheats, rose {rise}.")
        events.emit("false-positives.jumped", set_name, before=jump.before, now=jump.now, rate=jump.rate)
