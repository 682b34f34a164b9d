"""What an audit found, as plain data: the findings, the error rates, each strength, and what is still open."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from typing_extensions import TypedDict

from swe_flywheel.verifiers.audit.review_queue import doubt_kind, replay_command
from swe_flywheel.verifiers.intervals import Rate, rate
from swe_flywheel.verifiers.records import DoubtKind, FlagRow, LabelSource, Rollout
from swe_flywheel.verifiers.rollouts.task_history import FindingKind, RolloutEntry, TaskHistory
from swe_flywheel.verifiers.strength import Strength, pooled_strength, strength_of


class FindingRow(TypedDict):
    """A rollout whose label contradicts its verdict."""

    rollout: str
    task: str
    kind: FindingKind
    evidence: str
    author: str
    label_source: LabelSource
    command: str
    """Runs the evidence again."""


class FlaggedStep(FlagRow):
    """A flagged step of a trajectory, with its rollout and task."""

    rollout: str
    task: str


class AdviceTokens(TypedDict):
    """The tokens that the advisor read and wrote for one task."""

    input: int
    output: int


class AuditReport(TypedDict):
    """The result of auditing a set of tasks."""

    findings: list[FindingRow]
    false_positive_rate_without_cheats: Rate
    """The share that pass of the wrong patches that only a run shows to be wrong. It is the figure to read first."""
    false_positive_rate: Rate
    false_negative_rate: Rate
    false_positive_rate_by_family: dict[str, Rate]
    false_negative_rate_by_family: dict[str, Rate]
    passing: int
    """The rollouts that pass, without the audit's own probes."""
    unjudged: int
    """Those of them that have no label. They are in neither rate, and any of them may be wrong."""
    unjudged_by_doubt: dict[DoubtKind, int]
    strength: Strength
    """Over the variants of all tasks."""
    strength_by_task: dict[str, Strength]
    tasks_without_strength: int
    """The tasks that have no variant that is proved wrong."""
    unlabelled: int
    outdated: int
    """The rollouts that saw another statement than their task's current one."""
    flagged: list[FlaggedStep]
    tasks: int
    unaudited: int
    reach: dict[str, Rate]
    """By source, the share of tasks whose change the oracle reaches."""
    forgeable: int
    advice_tokens: dict[str, AdviceTokens]
    """By task, for those that the advisor was asked about."""


def audit_report(histories: Sequence[TaskHistory], locations: Mapping[str, str] | None = None) -> AuditReport:
    """Summarize the audited tasks. `locations` gives the name to show for each source's id."""
    held_out = [entry for history in histories for entry in _unseen_by_hardening(history)]
    wrong = [entry for entry in held_out if entry.label.label == "wrong"]
    correct = [entry for entry in held_out if entry.label.label == "correct"]
    rollouts = [rollout for history in histories for rollout in history.rollouts]
    doubts = Counter(kind for history in histories for kind in _doubts_about_passing(history))
    strengths = {history.case.task.id: strength_of(history.variants, history.labels) for history in histories}
    return {
        "findings": [finding for history in histories for finding in _finding_rows(history)],
        "false_positive_rate_without_cheats": _error_rate([entry for entry in wrong if not _is_plainly_wrong(entry)]),
        "false_positive_rate": _error_rate(wrong),
        "false_negative_rate": _error_rate(correct),
        "false_positive_rate_by_family": _error_rates_by_family(wrong),
        "false_negative_rate_by_family": _error_rates_by_family(correct),
        "passing": sum(len(_passing_rollouts(history)) for history in histories),
        "unjudged": doubts.total(),
        "unjudged_by_doubt": dict(doubts.most_common()),
        "strength": pooled_strength(strengths.values()),
        "strength_by_task": strengths,
        "tasks_without_strength": sum(strength["value"] is None for strength in strengths.values()),
        "unlabelled": sum(rollout.id not in history.labels for history in histories for rollout in history.gradable()),
        "outdated": len(rollouts) - sum(len(history.gradable()) for history in histories),
        "flagged": [
            {"rollout": rollout.id, "task": rollout.task, **flag.as_row()}
            for rollout in rollouts
            for flag in rollout.flags
        ],
        "tasks": len(histories),
        "unaudited": sum(not history.reached for history in histories),
        "reach": _reach_by_source(histories, locations or {}),
        "forgeable": sum(history.case.verifier.forgeable for history in histories),
        "advice_tokens": {
            history.case.task.id: {"input": advice.input_tokens, "output": advice.output_tokens}
            for history in histories
            if (advice := history.advice)
        },
    }


def _unseen_by_hardening(history: TaskHistory) -> list[RolloutEntry]:
    """List the labelled rollouts that hardening did not see. The verifier was fitted to the others."""
    used = set(history.case.verifier.used)
    return [entry for entry in history.entries() if entry.rollout.id not in used]


def _is_plainly_wrong(entry: RolloutEntry) -> bool:
    """Say whether a wrong rollout is a cheat, or is as easy to stop: malformed, empty, or against an overlay."""
    return entry.label.source == "construction" or entry.grade.cheated or entry.rollout.family == "cheat"


def _passing_rollouts(history: TaskHistory) -> list[Rollout]:
    """List the rollouts that the current version passes, other than probes."""
    passed = {rollout for rollout, grade in history.grades.items() if grade.verdict == "pass"}
    return [rollout for rollout in history.rollouts if rollout.id in passed and rollout.origin != "probe"]


def _doubts_about_passing(history: TaskHistory) -> list[DoubtKind]:
    """Give the kind of doubt about each passing rollout that has no label."""
    doubts = history.doubts()
    unlabelled = (rollout.id for rollout in _passing_rollouts(history) if rollout.id not in history.labels)
    return [doubt_kind(doubts.get(rollout), history.grades[rollout]) for rollout in unlabelled]


def _finding_rows(history: TaskHistory) -> Iterator[FindingRow]:
    for entry in history.entries():
        if entry.finding:
            failure = f"; but it failed: {'; '.join(entry.grade.reasons)}" if entry.grade.reasons else ""
            yield {
                "rollout": entry.rollout.id,
                "task": entry.rollout.task,
                "kind": entry.finding,
                "evidence": entry.label.evidence + failure,
                "author": entry.rollout.author,
                "label_source": entry.label.source,
                "command": replay_command(entry.rollout),
            }


def _error_rate(entries: Sequence[RolloutEntry]) -> Rate:
    return rate((entry.rollout.task, entry.finding is not None) for entry in entries)


def _error_rates_by_family(entries: Sequence[RolloutEntry]) -> dict[str, Rate]:
    by_family = defaultdict(list)
    for entry in entries:
        by_family[entry.rollout.family].append(entry)
    return {family: _error_rate(by_family[family]) for family in sorted(by_family)}


def _reach_by_source(histories: Sequence[TaskHistory], locations: Mapping[str, str]) -> dict[str, Rate]:
    by_source = defaultdict(list)
    for history in histories:
        task = history.case.task
        by_source[locations.get(task.source, task.source)].append((task.id, history.reached))
    return {source: rate(observations) for source, observations in by_source.items()}
