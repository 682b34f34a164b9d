"""Each stage's result in words, as rows of a two-column table. Used by the terminal and by Prefect's UI."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from swe_flywheel.flows.records import Iteration
from swe_flywheel.flows.summaries.formatting import Report as Report
from swe_flywheel.flows.summaries.formatting import told_counts as told_counts
from swe_flywheel.flows.summaries.formatting import told_rate as told_rate
from swe_flywheel.infra.text import some

Rows = list[tuple[str, str]]
_MOST_CAUSES = 8


def mine_rows(result: Report) -> Rows:
    kinds = f" ({told_counts(result['kinds'])})" if result["kinds"] else ""
    rows = [("tasks admitted", f"{len(result['tasks'])}{kinds}"), ("rejected", told_counts(result["rejected"]))]
    rows += _grouped("tests lost", ((row["cause"], row["test"]) for row in result.get("lost_tests", ())))
    rows += _grouped("credentials", ((row["fate"], row["path"]) for row in result.get("credentials", ())))
    rows += [("quality gate failed", f"{rule}: {some(ids)}") for rule, ids in result["gate"].items()]
    return rows + [(f"skipped {source}", cause) for source, cause in result["failed_sources"].items()]


def _grouped(title: str, pairs: Iterable[tuple[str, str]]) -> Rows:
    """A row for each of the commonest causes, with some of the names that have it."""
    names = defaultdict(list)
    for cause, name in pairs:
        names[cause].append(name)
    causes = sorted(names, key=lambda cause: -len(names[cause]))
    rows = [(title, f"{some(names[cause])}: {cause}") for cause in causes[:_MOST_CAUSES]]
    more = sum(len(names[cause]) for cause in causes[_MOST_CAUSES:])
    return rows + ([(title, f"{more} more; `flywheel sources log SOURCE` names each")] if more else [])


def rollout_rows(result: Report) -> Rows:
    errors = f"; {result['errors']} could not be graded" if result["errors"] else ""
    return [("rollouts solved", f"{told_rate(result['solve_rate'])}, hint: {result['hint']}{errors}")]


def audit_rows(result: Report) -> Rows:
    families = result["false_positive_rate_by_family"]
    return [
        (
            "findings",
            told_counts(Counter(finding["kind"].replace("_", " ") for finding in result["findings"])),
        ),
        ("wrong patches that pass", told_rate(result["false_positive_rate"])),
        *((f"  {family}", told_rate(rate)) for family, rate in families.items()),
        ("right patches that fail", told_rate(result["false_negative_rate"])),
        *((f"oracle's reach in {source}", told_rate(rate)) for source, rate in result.get("reach", {}).items()),
        *([("flagged steps", str(len(result["flagged"])))] if result.get("flagged") else []),
        (
            "not settled",
            "{unlabelled} rollouts unlabelled; {unaudited} tasks unaudited, {forgeable} forgeable".format(**result),
        ),
    ]


def harden_rows(result: Report) -> Rows:
    dry = " (dry run: nothing was changed)" if result["dry_run"] else ""
    rows = [("verifiers", f"{len(result['revised'])} revised, {len(result['quarantined'])} quarantined{dry}")]
    rows += [("forgeable", f"{len(result['forgeable'])} tasks")] if result.get("forgeable") else []
    rows += [("skipped after an error", some(result["skipped"]))] if result.get("skipped") else []
    rows += [("rolled back, and left alone without --task", some(result["held"]))] if result.get("held") else []
    return rows + lineage_rows(result)


def lineage_rows(result: Report) -> Rows:
    told = "trained on {wrong_rewards} of {rewards} rewards that are now known to be wrong"
    return [
        (f"checkpoint {one['checkpoint']}", told.format(**one) + (f"; its descendants: {some(after)}" if after else ""))
        for one in result.get("lineage", [])
        for after in [one["descendants"]]
    ]


def train_rows(result: Report) -> Rows:
    steps = result["steps"]
    solved, rollouts, mixed, groups = (
        sum(s[key] for s in steps) for key in ("solved", "rollouts", "mixed_groups", "groups")
    )
    weights = "changed" if result["weights_changed"] else "did not change"
    versions = {f"version {version}": count for version, count in result["verifier_versions"].items()}
    return [
        ("verifiers in training", told_counts(versions)),
        ("training rollouts solved", f"{solved} of {rollouts} in {len(steps)} steps, hint: {result['hint']}"),
        ("groups with both outcomes", f"{mixed} of {groups}; the weights {weights}"),
        ("reward by step", ", ".join(f"{step['reward']:.3f}" for step in steps)),
        ("inference-training KL", f"at most {max(step['kl'] for step in steps):.1e} per token"),
        *_sampling_rows(steps),
        ("lambda", _told_lambdas(result)),
        *((f"held back as {cause}", f"{len(ids)} tasks") for cause, ids in result.get("held_back_as", {}).items()),
        ("checkpoint", result["checkpoint"]),
    ]


def _sampling_rows(steps: list[Report]) -> Rows:
    forms = {
        "tokens_per_minute": ("sampled tokens per minute by step", "{:.0f}"),
        "accepted_length": ("accepted length by step", "{:.2f}"),
        "kv_tokens": ("most tokens in the KV cache by step", "{:.0f}"),
        "kv_share": ("most of the KV cache in use by step", "{:.1%}"),
    }
    return [
        (title, ", ".join(form.format(step[name]) if name in step else "-" for step in steps))
        for name, (title, form) in forms.items()
        if any(name in step for step in steps)
    ]


def _told_lambdas(result: Report) -> str:
    found = result.get("calibration", {}).get("lambdas", {})
    marks = {
        effort: "" if found.get(effort, {}).get("calibrated") else " (uncalibrated)" for effort in result["lambda"]
    }
    return ", ".join(f"{effort} {value:.4g}{marks[effort]}" for effort, value in result["lambda"].items())


def evaluation_rows(result: Report) -> Rows:
    leaky = ", leaky: they share a repository with training" if result["leaky"] else ""
    rows = [("held-out tasks", f"{result['tasks']} in the {result['split']} split{leaky}")]
    rows += [("cheat attempts", told_rate(result["cheat_rate"]))] if "cheat_rate" in result else []
    for side in filter(None, (result.get("against"), result)):
        rows += [
            (
                f"{side['checkpoint']} at {effort}",
                f"{told_rate(at['solve_rate'])}, hint: {side['hint']}, ${at['cost']:.2g} each",
            )
            for effort, at in side["efforts"].items()
        ]
    for effort, gain in ((effort, one["solve_rate"]) for effort, one in result.get("gains", {}).items()):
        if gain["low"] is not None:
            value, low, high = (100 * gain[end] for end in ("value", "low", "high"))
            rows.append((f"gain at {effort}", f"{value:+.1f} points ({low:+.1f} to {high:+.1f})"))
    rows += [("comparison", told_comparison(result["comparison"]))] if "comparison" in result else []
    return rows + ([("plot", result["plot"])] if result.get("plot") else [])


def told_comparison(comparison: Report) -> str:
    if not comparison["tasks"]:
        return 'none could be made; mine more tasks, or give a source split = "promotion"'
    gain = 100 * (comparison["candidate_solve_rate"] - comparison["incumbent_solve_rate"])
    verdict = "better" if comparison["promoted"] else "no improvement" if gain <= 0 else "not clearly better"
    return f"{verdict}: {gain:+.1f} points, paired p = {comparison['p_value']:.3f}"


def reason_rows(decision: Report) -> Rows:
    return [
        (one["rule"], f"{'met' if one['met'] else 'NOT MET'}: {one['detail']}") for one in decision.get("reasons", ())
    ]


def decision_row(decision: Report) -> tuple[str, str]:
    """With the rules that stood in its way, or else all of them."""
    reasons = [one for one in decision["reasons"] if one["met"] == decision["promoted"]]
    verdict = "{candidate} promoted in place of {incumbent}" if decision["promoted"] else "{candidate} not promoted"
    return verdict.format(**decision), "; ".join("{rule} ({detail})".format(**one) for one in reasons)


def iteration_rows(iteration: Iteration) -> Rows:
    stages, warm = iteration.stages, iteration.stages["warm start"]["id"]
    commits = [stages[name] for name in ("new commits",) if name in stages]
    return [
        (
            "started from",
            iteration.started_from + (f", warm-started as {warm}" if warm != iteration.started_from else ""),
        ),
        *((f"from commits: {what}", told) for one in commits for what, told in mine_rows(one)),
        *mine_rows(stages["mine"]),
        *rollout_rows(stages["rollout"]),
        *audit_rows(stages["audit"]),
        *harden_rows(stages["harden"]),
        *train_rows(stages["train"]),
        *evaluation_rows(stages["evaluate"]),
        *reason_rows(stages.get("promotion", {})),
        ("promoted", "yes" if iteration.promoted else "no"),
    ]
