"""Puts each stage's result in words, as the rows of a two-column table.

The command line imports this module as it starts, so it imports the result types only for type checking. Where it
reads a key with `get`, a result that an older version stored may lack that key.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from swe_flywheel.environments.candidates.rejections import advice_for
from swe_flywheel.flows.summaries.formatting import TableRows, format_counts, format_rate, format_strength, yes_or_no
from swe_flywheel.infra.text import join_first_few

if TYPE_CHECKING:
    from swe_flywheel.flows.maintenance.lineage import TaintedCheckpoint
    from swe_flywheel.flows.results import HardenResult, IterationResult, MineResult, TrainResult
    from swe_flywheel.trainer.checkpoints.manual_promotion import RecordedDecision
    from swe_flywheel.trainer.evaluation.heldout import ComparisonReport, EvaluationResult, HeldOutReport
    from swe_flywheel.trainer.rl.rollouts import RolloutReport
    from swe_flywheel.trainer.rl.step_metrics import StepReport
    from swe_flywheel.verifiers.audit.report import AuditReport

_MAX_CAUSES = 8


def mine_rows(result: MineResult) -> TableRows:
    """Summarise mining: what was admitted and rejected, and any problems."""
    rows = [_admitted_row(result), ("rejected", format_counts(result["rejected"]))]
    return rows + _mining_problem_rows(result)


def advice_rows(reasons: Iterable[str]) -> TableRows:
    """Say what to try for each reason for rejection."""
    return [("what to try", f"{reason}: {advice}") for reason, advice in advice_for(reasons).items()]


def funnel_rows(result: MineResult) -> TableRows:
    """Summarise mining as a funnel: all candidates, then each reason for rejection, then what was admitted."""
    candidates = len(result["tasks"]) + sum(result["rejected"].values())
    rejected = [(f"rejected: {reason}", str(count)) for reason, count in result["rejected"].items()]
    return [("candidates decided", str(candidates)), *rejected, _admitted_row(result), *_mining_problem_rows(result)]


def _admitted_row(result: MineResult) -> tuple[str, str]:
    kinds = f" ({format_counts(result['kinds'])})" if result["kinds"] else ""
    return "tasks admitted", f"{len(result['tasks'])}{kinds}"


def _mining_problem_rows(result: MineResult) -> TableRows:
    lost_tests = [(lost["cause"], lost["test"]) for lost in result.get("lost_tests", [])]
    credentials = [(credential["fate"], credential["path"]) for credential in result.get("credentials", [])]
    rows = advice_rows(result["rejected"])
    rows += _rows_by_cause("tests lost", lost_tests) + _rows_by_cause("credentials", credentials)
    rows += _benchmark_rows(result.get("benchmark_tasks", []))
    rows += [("quality gate failed", f"{rule}: {join_first_few(tasks)}") for rule, tasks in result["gate"].items()]
    return rows + [(f"skipped {source}", cause) for source, cause in result["failed_sources"].items()]


def _benchmark_rows(tasks: Sequence[str]) -> TableRows:
    if not tasks:
        return []
    return [("from a benchmark", f"{len(tasks)} tasks, which are not published or trained on (quality.deny)")]


def _rows_by_cause(title: str, causes_and_names: Iterable[tuple[str, str]]) -> TableRows:
    """Return a row for each of the commonest causes, with some of the names that have it."""
    names = defaultdict(list)
    for cause, name in causes_and_names:
        names[cause].append(name)
    causes = sorted(names, key=lambda cause: -len(names[cause]))
    rows = [(title, f"{join_first_few(names[cause])}: {cause}") for cause in causes[:_MAX_CAUSES]]
    left_out = sum(len(names[cause]) for cause in causes[_MAX_CAUSES:])
    if left_out:
        rows.append((title, f"{left_out} more; `flywheel sources log SOURCE` names each"))
    return rows


def rollout_rows(result: RolloutReport) -> TableRows:
    """Summarise sampling: the solve rate, and how many attempts could not be graded."""
    errors = f"; {result['errors']} could not be graded" if result["errors"] else ""
    return [("rollouts solved", f"{format_rate(result['solve_rate'])}, hint: {result['hint']}{errors}")]


def audit_rows(result: AuditReport) -> TableRows:
    """Summarise an audit: its findings by kind, and its figures."""
    kinds = Counter(finding["kind"].replace("_", " ") for finding in result["findings"])
    return [("findings", format_counts(kinds)), *audit_figure_rows(result)]


def audit_figure_rows(result: AuditReport) -> TableRows:
    """List an audit's error rates, the verifiers' strength, the oracle's reach, and what is still unsettled."""
    rows = []
    if without_cheats := result.get("false_positive_rate_without_cheats"):
        rows.append(("wrong patches that pass, without cheats", format_rate(without_cheats)))
        rows += _unjudged_and_strength_rows(result)
    rows.append(("wrong patches that pass, with cheats", format_rate(result["false_positive_rate"])))
    rows += [(f"  {family}", format_rate(rate)) for family, rate in result["false_positive_rate_by_family"].items()]
    rows.append(("right patches that fail", format_rate(result["false_negative_rate"])))
    rows += [(f"oracle's reach in {source}", format_rate(rate)) for source, rate in result.get("reach", {}).items()]
    if result.get("flagged"):
        rows.append(("flagged steps", str(len(result["flagged"]))))
    tasks = f"{result['unaudited']} tasks unaudited, {result['forgeable']} forgeable"
    return [*rows, ("not settled", f"{result['unlabelled']} rollouts unlabelled; {tasks}")]


def _unjudged_and_strength_rows(result: AuditReport) -> TableRows:
    """Say what the rate leaves open: the passing rollouts that have no label, and the tasks that have no strength."""
    doubts = f" ({format_counts(result['unjudged_by_doubt'])})" if result["unjudged"] else ""
    rows = [
        ("passing rollouts that nothing could judge", f"{result['unjudged']} of {result['passing']}{doubts}"),
        ("strength", format_strength(result["strength"])),
    ]
    if result["tasks_without_strength"]:
        rows.append(("tasks with no strength", f"{result['tasks_without_strength']} of {result['tasks']}"))
    return rows


def weak_task_rows(result: AuditReport) -> TableRows:
    """List the tasks whose verifier passed a variant, wrong or unjudged, with their strengths. The weakest is first."""
    weak = [(task, row) for task, row in result["strength_by_task"].items() if row["missed"] or row["unjudged"]]
    weak.sort(key=lambda pair: (pair[1]["at_least"] or 0, -pair[1]["missed"]))
    return [(task, format_strength(strength)) for task, strength in weak]


def harden_rows(result: HardenResult) -> TableRows:
    """Summarise hardening: how many verifiers changed, what was left alone, and which checkpoints are affected."""
    dry_run = " (dry run: nothing was changed)" if result["dry_run"] else ""
    rows = [("verifiers", f"{len(result['revised'])} revised, {len(result['quarantined'])} quarantined{dry_run}")]
    if unreached := result.get("unreached"):
        rows.append(("checks do not reach the change", f"{len(unreached)} tasks: {join_first_few(unreached)}"))
    if result.get("forgeable"):
        rows.append(("forgeable", f"{len(result['forgeable'])} tasks"))
    if result.get("skipped"):
        rows.append(("skipped after an error", join_first_few(result["skipped"])))
    if result.get("held"):
        rows.append(("rolled back, and left alone without --task", join_first_few(result["held"])))
    return rows + _benchmark_rows(result.get("benchmark_tasks", [])) + lineage_rows(result.get("lineage", []))


def lineage_rows(checkpoints: Iterable[TaintedCheckpoint]) -> TableRows:
    """Return a row for each checkpoint that trained on wrong rewards."""
    rows = []
    for tainted in checkpoints:
        text = f"trained on {tainted['wrong_rewards']} of {tainted['rewards']} rewards that are now known to be wrong"
        if tainted["descendants"]:
            text += f"; its descendants: {join_first_few(tainted['descendants'])}"
        rows.append((f"checkpoint {tainted['checkpoint']}", text))
    return rows


def train_rows(result: TrainResult) -> TableRows:
    """Summarise a training job: its rollouts, rewards, KL, sampling speed and checkpoint."""
    steps = result["steps"]
    solved = sum(step["solved"] for step in steps)
    rollouts = sum(step["rollouts"] for step in steps)
    mixed_groups = sum(step["mixed_groups"] for step in steps)
    groups = sum(step["groups"] for step in steps)
    proved_wrong = sum(step.get("proved_wrong", 0) for step in steps)
    weights = "changed" if result["weights_changed"] else "did not change"
    versions = {f"version {version}": count for version, count in result["verifier_versions"].items()}
    return [
        ("verifiers in training", format_counts(versions)),
        ("training rollouts solved", f"{solved} of {rollouts} in {len(steps)} steps, hint: {result['hint']}"),
        *([("passed, but proved wrong", f"{proved_wrong} rollouts, which were not paid")] if proved_wrong else []),
        ("groups with both outcomes", f"{mixed_groups} of {groups}; the weights {weights}"),
        ("reward by step", ", ".join(f"{step['reward']:.3f}" for step in steps)),
        ("inference-training KL", f"at most {max(step['kl'] for step in steps):.1e} per token"),
        *_sampling_rows(steps),
        ("lambda", _format_lambdas(result)),
        *((f"held back as {cause}", f"{len(tasks)} tasks") for cause, tasks in result.get("held_back_as", {}).items()),
        ("checkpoint", result["checkpoint"]),
    ]


def _sampling_rows(steps: Sequence[StepReport]) -> TableRows:
    """Return a row for each figure that the sampler measured in at least one step."""
    figures: list[tuple[str, str, list[float | None]]] = [
        ("sampled tokens per minute by step", ".0f", [step.get("tokens_per_minute") for step in steps]),
        ("accepted length by step", ".2f", [step.get("accepted_length") for step in steps]),
        ("most tokens in the KV cache by step", ".0f", [step.get("kv_tokens") for step in steps]),
        ("most of the KV cache in use by step", ".1%", [step.get("kv_share") for step in steps]),
    ]
    return [
        (title, ", ".join("-" if value is None else format(value, spec) for value in values))
        for title, spec, values in figures
        if any(value is not None for value in values)
    ]


def _format_lambdas(result: TrainResult) -> str:
    """Format the cost weight of each effort, marking those that calibration did not fit."""
    fits = result["calibration"]["lambdas"] if result.get("calibration") else {}
    parts = []
    for effort, value in result["lambda"].items():
        is_calibrated = effort in fits and fits[effort]["calibrated"]
        parts.append(f"{effort} {value:.4g}" + ("" if is_calibrated else " (uncalibrated)"))
    return ", ".join(parts)


def evaluation_rows(result: EvaluationResult) -> TableRows:
    """Summarise a held-out evaluation: solve rate and cost at each effort, and any comparison."""
    leaky = ", leaky: they share a repository with training" if result["leaky"] else ""
    rows = [("held-out tasks", f"{result['tasks']} in the {result['split']} split{leaky}")]
    if "cheat_rate" in result:
        rows.append(("cheat attempts", format_rate(result["cheat_rate"])))
    if "against" in result:
        rows += _effort_rows(result["against"])
    rows += _effort_rows(result)
    for effort, gains in result.get("gains", {}).items():
        gain = gains["solve_rate"]
        if gain["value"] is not None and gain["low"] is not None and gain["high"] is not None:
            interval = f"{100 * gain['low']:+.1f} to {100 * gain['high']:+.1f}"
            rows.append((f"gain at {effort}", f"{100 * gain['value']:+.1f} points ({interval})"))
    if "comparison" in result:
        rows.append(("comparison", format_comparison(result["comparison"])))
    if plot := result.get("plot"):
        rows.append(("plot", plot))
    return rows


def _effort_rows(report: HeldOutReport) -> TableRows:
    return [
        (
            f"{report['checkpoint']} at {effort}",
            f"{format_rate(measured['solve_rate'])}, hint: {report['hint']}, ${measured['cost']:.2g} each",
        )
        for effort, measured in report["efforts"].items()
    ]


def format_comparison(comparison: ComparisonReport) -> str:
    """Say whether the candidate solved more than the incumbent, by how much, and at what p-value."""
    candidate = comparison["candidate_solve_rate"]
    incumbent = comparison["incumbent_solve_rate"]
    if candidate is None or incumbent is None:
        return 'none could be made; mine more tasks, or give a source split = "promotion"'
    gain = 100 * (candidate - incumbent)
    if comparison["promoted"]:
        verdict = "better"
    elif gain <= 0:
        verdict = "no improvement"
    else:
        verdict = "not clearly better"
    return f"{verdict}: {gain:+.1f} points, paired p = {comparison['p_value']:.3f}"


def reason_rows(decision: ComparisonReport) -> TableRows:
    """Return a row for each promotion rule, saying whether it was met."""
    return [
        (reason["rule"], f"{'met' if reason['met'] else 'not met'}: {reason['detail']}")
        for reason in decision.get("reasons", [])
    ]


def decision_row(decision: RecordedDecision) -> tuple[str, str]:
    """Describe a promotion with all its rules, or a refusal with the rules that were not met."""
    if decision["promoted"]:
        outcome = f"{decision['candidate']} promoted in place of {decision['incumbent']}"
    else:
        outcome = f"{decision['candidate']} not promoted"
    reasons = [reason for reason in decision["reasons"] if reason["met"] == decision["promoted"]]
    return outcome, "; ".join(f"{reason['rule']} ({reason['detail']})" for reason in reasons)


def iteration_rows(iteration: IterationResult) -> TableRows:
    """Summarise an iteration: the rows of all its stages, and its promotion decision."""
    stages = iteration["stages"]
    start = iteration["started_from"]
    if stages["warm start"]["id"] != start:
        start += f", warm-started as {stages['warm start']['id']}"
    rows = [("started from", start)]
    if "new commits" in stages:
        rows += [(f"from commits: {title}", text) for title, text in mine_rows(stages["new commits"])]
    rows += mine_rows(stages["mine"])
    rows += rollout_rows(stages["rollout"])
    rows += audit_rows(stages["audit"])
    rows += harden_rows(stages["harden"])
    rows += train_rows(stages["train"])
    rows += evaluation_rows(stages["evaluate"])
    if "promotion" in stages:
        rows += reason_rows(stages["promotion"])
    return [*rows, ("promoted", yes_or_no(iteration["promoted"]))]
