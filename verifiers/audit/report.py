"""What an audit found: the findings, both error rates, and what is still open."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from swe_flywheel.verifiers.audit.review_queue import replay_command
from swe_flywheel.verifiers.intervals import Rate, rate
from swe_flywheel.verifiers.rollouts.task_history import RolloutEntry, TaskHistory


def audit_report(dossiers: Sequence[TaskHistory], locations: Mapping[str, str] | None = None) -> dict[str, Any]:
    """`locations` are the sources', by id."""
    # A verifier was fitted to the rollouts that hardening saw, so they would flatter it.
    unused = [
        e
        for one in dossiers
        for used in [set(one.case.verifier.used)]
        for e in one.entries()
        if e.rollout.id not in used
    ]
    wrong, correct = ([entry for entry in unused if entry.label.label == label] for label in ("wrong", "correct"))
    rollouts = [one for dossier in dossiers for one in dossier.rollouts]
    return {
        "findings": [_finding(entry) for dossier in dossiers for entry in dossier.findings()],
        "false_positive_rate": _error_rate(wrong),
        "false_negative_rate": _error_rate(correct),
        "false_positive_rate_by_family": _by_family(wrong),
        "false_negative_rate_by_family": _by_family(correct),
        "unlabelled": sum(one.id not in dossier.labels for dossier in dossiers for one in dossier.current()),
        "outdated": len(rollouts) - sum(len(dossier.current()) for dossier in dossiers),
        "flagged": [
            {"rollout": one.id, "task": one.task, **flag.model_dump()} for one in rollouts for flag in one.flags
        ],
        "tasks": len(dossiers),
        "unaudited": sum(not one.reached for one in dossiers),
        "reach": _reach(dossiers, locations or {}),
        "forgeable": sum(one.case.verifier.forgeable for one in dossiers),
    }


def _reach(dossiers: Sequence[TaskHistory], locations: Mapping[str, str]) -> dict[str, Rate]:
    """By source, the share of tasks whose change the oracle reaches."""
    tasks = defaultdict(list)
    for one in dossiers:
        tasks[locations.get(one.case.task.source, one.case.task.source)].append((one.case.task.id, one.reached))
    return {source: rate(found) for source, found in tasks.items()}


def _by_family(entries: list[RolloutEntry]) -> dict[str, Rate]:
    return {
        name: _error_rate([e for e in entries if _family(e) == name]) for name in sorted(set(map(_family, entries)))
    }


def _error_rate(entries: list[RolloutEntry]) -> Rate:
    return rate((entry.rollout.task, entry.finding is not None) for entry in entries)


def _family(entry: RolloutEntry) -> str:
    rollout = entry.rollout
    return rollout.author.partition(":")[0] if rollout.origin == "probe" else rollout.origin


def _finding(entry: RolloutEntry) -> dict[str, Any]:
    failed = f"; but it failed: {'; '.join(entry.grade.reasons)}" if entry.grade.reasons else ""
    return {
        "rollout": entry.rollout.id,
        "task": entry.rollout.task,
        "kind": entry.finding,
        "evidence": entry.label.evidence + failed,
        "author": entry.rollout.author,
        "label_source": entry.label.source,
        "command": replay_command(entry.rollout),
    }
