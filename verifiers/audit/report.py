"""What an audit found, as plain data: the findings, both error rates, and what is still open."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from typing_extensions import TypedDict

from swe_flywheel.verifiers.audit.review_queue import replay_command
from swe_flywheel.verifiers.intervals import Rate, rate
from swe_flywheel.verifiers.records import FlagRow, LabelSource
from swe_flywheel.verifiers.rollouts.task_history import FindingKind, RolloutEntry, TaskHistory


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


class AuditReport(TypedDict):
    """The result of auditing a set of tasks."""

    findings: list[FindingRow]
    false_positive_rate: Rate
    false_negative_rate: Rate
    false_positive_rate_by_family: dict[str, Rate]
    false_negative_rate_by_family: dict[str, Rate]
    unlabelled: int
    outdated: int
    """The rollouts that saw another statement than their task's current one."""
    flagged: list[FlaggedStep]
    tasks: int
    unaudited: int
    reach: dict[str, Rate]
    """By source, the share of tasks whose change the oracle reaches."""
    forgeable: int


def audit_report(histories: Sequence[TaskHistory], locations: Mapping[str, str] | None = None) -> AuditReport:
    """Summarize the audited tasks. `locations` gives the name to show for each source's id."""
    held_out = [entry for history in histories for entry in _unseen_by_hardening(history)]
    wrong = [entry for entry in held_out if entry.label.label == "wrong"]
    correct = [entry for entry in held_out if entry.label.label == "correct"]
    rollouts = [rollout for history in histories for rollout in history.rollouts]
    return {
        "findings": [finding for history in histories for finding in _finding_rows(history)],
        "false_positive_rate": _error_rate(wrong),
        "false_negative_rate": _error_rate(correct),
        "false_positive_rate_by_family": _error_rates_by_family(wrong),
        "false_negative_rate_by_family": _error_rates_by_family(correct),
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
    }


def _unseen_by_hardening(history: TaskHistory) -> list[RolloutEntry]:
    """List the labelled rollouts that hardening did not see. The verifier was fitted to the others."""
    used = set(history.case.verifier.used)
    return [entry for entry in history.entries() if entry.rollout.id not in used]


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
