"""The queue of rollouts that a person should label, and rollouts as plain data for showing them."""

from collections.abc import Sequence
from typing import get_args

from typing_extensions import TypedDict

from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import (
    Doubt,
    DoubtKind,
    FlagRow,
    Grade,
    LabelName,
    LabelSource,
    Rollout,
    RolloutOrigin,
    VerdictName,
    Verifier,
)
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


class RolloutSummary(TypedDict):
    """One row of `flywheel rollouts list`."""

    id: str
    task: str
    origin: RolloutOrigin
    author: str
    verdict: VerdictName | None
    """None for a rollout that saw another statement, or that this verifier version has not graded."""
    verifier_version: int
    label: LabelName | None
    label_source: LabelSource | None
    flags: list[FlagRow]


class RolloutDetails(RolloutSummary):
    """All that a person needs to label a rollout."""

    statement: str
    """As the rollout's author saw it."""
    patch: str
    reasons: list[str]
    doubt: DoubtKind | None
    evidence: str
    command: str
    """Runs the evidence again."""


def summarize_rollout(history: TaskHistory, rollout: Rollout) -> RolloutSummary:
    """Summarize a rollout in one row, with its current verdict and label."""
    grade = history.grades.get(rollout.id)
    label = history.labels.get(rollout.id)
    return {
        "id": rollout.id,
        "task": rollout.task,
        "origin": rollout.origin,
        "author": rollout.author,
        "verdict": grade.verdict if grade else None,
        "verifier_version": history.case.verifier.version,
        "label": label.label if label else None,
        "label_source": label.source if label else None,
        "flags": [flag.as_row() for flag in rollout.flags],
    }


def describe_rollout(home: Home, history: TaskHistory, rollout: Rollout) -> RolloutDetails:
    """Describe a rollout in full: its statement, its patch, why it failed, and the evidence about it."""
    grade = history.grades.get(rollout.id)
    label = history.labels.get(rollout.id)
    doubt = history.doubts().get(rollout.id)
    return {
        **summarize_rollout(history, rollout),
        "statement": home.store.require(Verifier, f"{rollout.task}@{rollout.statement_version}").statement,
        "patch": home.blobs.get(rollout.patch).decode(errors="surrogateescape"),
        "reasons": list(grade.reasons) if grade else [],
        "doubt": doubt.kind if doubt else None,
        "evidence": "\n".join(opinion.evidence for opinion in (label, doubt) if opinion),
        "command": replay_command(rollout),
    }


def replay_command(rollout: Rollout) -> str:
    """Return the shell command that grades the rollout again and runs its witness."""
    return f"flywheel rollouts replay {rollout.id}"


def rollouts_to_review(histories: Sequence[TaskHistory]) -> list[tuple[TaskHistory, list[Rollout]]]:
    """List the rollouts that await a person's label, in groups of equal patches.

    First come those whose label is likeliest to change a verifier: where a model's label contradicts the verdict, then
    by the kind of doubt, real rollouts before probes, and large groups before small ones.
    """
    ranked = []
    for history in histories:
        disputed = {entry.rollout.id for entry in history.findings()}
        doubts = history.doubts()
        by_patch: dict[str, list[Rollout]] = {}
        for rollout in history.gradable():
            label = history.labels.get(rollout.id)
            if label is None or (label.source == "model" and rollout.id in disputed):
                by_patch.setdefault(rollout.patch, []).append(rollout)
        for group in by_patch.values():
            first = group[0]
            urgency = get_args(DoubtKind).index(doubt_kind(doubts.get(first.id), history.grades.get(first.id)))
            rank = first.id not in disputed, urgency, first.origin == "probe", -len(group)
            ranked.append((rank, history, group))
    return [(history, group) for _, history, group in sorted(ranked, key=lambda item: item[0])]


def doubt_kind(doubt: Doubt | None, grade: Grade | None) -> DoubtKind:
    """Return the kind of doubt about a rollout as it stands: hardening may have let one pass that used to fail."""
    passes = grade is not None and grade.verdict == "pass"
    if doubt is None:
        return "unaudited" if passes else "failed"
    if passes and doubt.kind in ("suspected false negative", "failed"):
        return "no difference found"
    return doubt.kind
