"""One flow per stage. Each returns the JSON of its command."""

import importlib.util
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import flow

from swe_flywheel.environments.records import Source, Task
from swe_flywheel.environments.sets.quality_gate import GateFailed
from swe_flywheel.flows.maintenance.lineage import tainted_checkpoints
from swe_flywheel.flows.runtime import events
from swe_flywheel.flows.runtime.session import current, on_dask
from swe_flywheel.flows.runtime.work_pools import on_work_pool
from swe_flywheel.flows.summaries import artifacts
from swe_flywheel.infra.hashing import seeded, stable_id
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import Effort, Split
from swe_flywheel.infra.settings.training import Suite
from swe_flywheel.trainer.evaluation import heldout as evaluation
from swe_flywheel.trainer.evaluation.plots import plot_curves
from swe_flywheel.trainer.mining_assistant import open_assistant
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl import loop as training
from swe_flywheel.trainer.rl.curriculum import trainable_cases, training_split
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.trainer.rl.sft_warm_start import needs_warm_start
from swe_flywheel.trainer.suites.run import Subject, run_suite
from swe_flywheel.verifiers.audit import stage as auditing
from swe_flywheel.verifiers.audit.report import audit_report
from swe_flywheel.verifiers.grading.cases import active_cases, find_case, load_cases
from swe_flywheel.verifiers.hardening import stage as hardening
from swe_flywheel.verifiers.mining import stage as mining
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.task_views import publish_set


@flow(name="mine", flow_run_name="mine {set_name}")
def mine(set_name: str, request: MiningRequest, checkpoint: Checkpoint | None = None) -> dict[str, Any]:
    home, sources = current().home, current().sources
    mined = mining.mine(home, on_dask, sources, request, open_assistant(home, request.kinds, checkpoint))
    kinds = Counter(task.kind for task in home.store.find(Task, id=mined.tasks))
    result = vars(mined) | {"rejected": dict(mined.rejected), "kinds": dict(kinds)} | _published(set_name)
    artifacts.mined(set_name, result)
    return result


def _gated(set_name: str) -> Path | None:
    """A set that fails the quality gate is not trained on."""
    try:
        return publish_set(current().home, set_name)
    except GateFailed as failure:
        events.emit(
            "gate.failed", set_name, gate="quality", rules={rule: len(ids) for rule, ids in failure.rows.items()}
        )
        raise


def _published(set_name: str) -> dict[str, Any]:
    """The stage's own work stands even if the set then fails the gate."""
    try:
        dataset = _gated(set_name)
    except GateFailed as failure:
        say(f"Not published, and not to be trained on: {failure}")
        return {"dataset": None, "gate": failure.rows}
    return {"dataset": dataset and str(dataset), "gate": {}}


@flow(name="rollout", flow_run_name="roll out {set_name}")
def rollout(
    set_name: str,
    checkpoint: Checkpoint,
    effort: Effort,
    samples: int,
    seed: str,
    training_tasks: int | None = None,
    earlier: Sequence[Checkpoint] = (),
) -> dict[str, Any]:
    """On the whole set, or on a sample of `training_tasks`. `earlier` checkpoints give the audit other mistakes."""
    home = current().home
    cases = active_cases(home.store, set_name)
    if training_tasks:
        cases = seeded(seed).sample(chosen := training_split(cases), min(training_tasks, len(chosen)))
    orders, rollouts = [GroupRequest(case, effort, samples, seed) for case in cases], list[str]()
    for source in (*earlier, checkpoint):  # A task's solve rate is that of the last to try it.
        groups = (policy := Policy(home, source)).roll_out(on_dask, orders, "Sampling")
        graded = [one for group in groups for one in group]
        rollouts += [one.rollout.id for one in graded]
    result = {
        "rollouts": rollouts,
        "earlier": [one.id for one in earlier],
        "checkpoint": checkpoint.id,
        "hint": policy.hint,
        "agent": policy.setup.agent,
        "solve_rate": evaluation.solve_rate(graded),
        "errors": sum(one.grade.verdict == "error" for one in graded),
    }
    artifacts.sampled(set_name, result)
    return result


@flow(name="audit", flow_run_name="audit {set_name}")
def audit(set_name: str) -> dict[str, Any]:
    home = current().home
    dossiers = auditing.audit(home, on_dask, active_cases(home.store, set_name))
    result = audit_report(dossiers, {source.id: source.location for source in home.store.find(Source)})
    events.note_audit(home, set_name, result)
    artifacts.audited(set_name, result)
    return result


@flow(name="harden", flow_run_name="harden {set_name}")
def harden(set_name: str, task: str | None = None, dry_run: bool = False) -> dict[str, Any]:
    """A task that is named gets another try even if it is quarantined, or was rolled back."""
    home = current().home
    cases = [find_case(home.store, task)] if task else active_cases(home.store, set_name)
    held = [case.task.id for case in cases if case.verifier.held and not task]
    dossiers = auditing.audit(home, on_dask, [case for case in cases if case.task.id not in held], probe_hardened=False)
    result = hardening.harden(home, on_dask, dossiers, dry_run) | {"held": held}
    after = load_cases(home.store, [case.task for case in cases])
    result["forgeable"] = [case.task.id for case in after if case.verifier.forgeable and not case.quarantine]
    result["lineage"] = tainted_checkpoints(home, [case.task.id for case in cases])
    artifacts.hardened(set_name, result)
    if result["quarantined"] and not dry_run:
        events.emit("gate.failed", set_name, gate="two-way", quarantined=len(result["quarantined"]))
    return result if dry_run else result | _published(set_name)


@flow(name="warm start", flow_run_name="warm start on {set_name}")
def warm_start(set_name: str, checkpoint: Checkpoint) -> dict[str, Any]:
    home = current().home
    _gated(set_name)
    if not needs_warm_start(home, checkpoint):
        return checkpoint.model_dump()
    cases = trainable_cases(home, on_dask, set_name, as_is=False).take()
    return training.warm_start(home, checkpoint, cases, on_work_pool).model_dump()


@flow(name="train", flow_run_name="train on {set_name}")
def train(set_name: str, checkpoint: Checkpoint, steps: int, seed: str, as_is: bool = False) -> dict[str, Any]:
    home = current().home
    _gated(set_name)
    offer = trainable_cases(home, on_dask, set_name, as_is)
    cases = offer.take()
    _gated(set_name)  # Hardening may have changed the statements.
    start = training.warm_start(home, checkpoint, cases, on_work_pool)
    result = training.train(home, on_dask, start, cases, steps, seed, set_name=set_name, on_pool=on_work_pool)
    versions = Counter(str(case.verifier.version) for case in cases)
    result["verifier_versions"] = dict(sorted(versions.items()))
    causes: dict[Any, list[str]] = {**offer.ids_by_cause(), "passing a wrong patch": result["held_back"]}
    result["held_back_as"] = {cause: ids for cause, ids in causes.items() if ids}
    result["held_back"] = sorted(task for ids in causes.values() for task in ids)
    artifacts.trained(set_name, result)
    return result


@flow(name="evaluate", flow_run_name="evaluate on {set_name}")
def evaluate(set_name: str, checkpoint: Checkpoint, against: Checkpoint | None, split: Split) -> dict[str, Any]:
    home = current().home
    cases = [case for case in active_cases(home.store, set_name) if case.task.split == split]
    ours = evaluation.evaluate(home, on_dask, checkpoint, cases)
    result = ours.report() | {"split": split, "leaky": any(case.task.leaky for case in cases)}
    result["by_task"] = ours.by_task()
    if against:
        theirs = evaluation.evaluate(home, on_dask, against, cases)
        comparison = evaluation.compare(ours, theirs, home.settings.evaluation.significance)
        result |= {"against": theirs.report(), "comparison": comparison.model_dump()}
        result["gains"] = evaluation.gains(ours, theirs)
    artifacts.evaluated(set_name, result)
    if importlib.util.find_spec("matplotlib") is None:  # An endpoint is evaluated without the train extra.
        return result | {"plot": None}
    plot = home.folder("evaluations") / f"{checkpoint.id}-{stable_id(result)[:8]}.svg"
    plot_curves([ours.report(), *([theirs.report()] if against else [])], plot)
    return result | {"plot": str(plot)}


@flow(name="suite", flow_run_name="{name} suite")
def suite(set_name: str, name: Suite, subjects: Sequence[Subject], split: Split) -> dict[str, Any]:
    home = current().home
    cases = active_cases(home.store, set_name) if name == "behaviour" else []
    result = run_suite(home, on_dask, name, subjects, cases, split)
    artifacts.suite_run(set_name, result)
    return result
