"""Rollouts as plain data, and the queue of those that a person should decide."""

from collections.abc import Sequence
from typing import Any, get_args

from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import Doubt, Rollout, Verifier
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory

_KINDS = get_args(Doubt.model_fields["kind"].annotation)


def summary(dossier: TaskHistory, rollout: Rollout) -> dict[str, Any]:
    """The verdict is null for a rollout that saw another statement, or is not yet graded by this version."""
    grade, label = dossier.grades.get(rollout.id), dossier.labels.get(rollout.id)
    return {
        **rollout.model_dump(include={"id", "task", "origin", "author"}),
        "verdict": grade and grade.verdict,
        "verifier_version": dossier.case.verifier.version,
        "label": label and label.label,
        "label_source": label and label.source,
        "flags": [flag.model_dump() for flag in rollout.flags],
    }


def details(home: Home, dossier: TaskHistory, rollout: Rollout) -> dict[str, Any]:
    grade, label, doubt = (
        dossier.grades.get(rollout.id),
        dossier.labels.get(rollout.id),
        dossier.doubts().get(rollout.id),
    )
    return summary(dossier, rollout) | {
        "statement": home.store.require(Verifier, f"{rollout.task}@{rollout.statement_version}").statement,
        "patch": home.blobs.get(rollout.patch).decode(errors="surrogateescape"),
        "reasons": list(grade.reasons) if grade else [],
        "doubt": doubt and doubt.kind,
        "evidence": "\n".join(one.evidence for one in (label, doubt) if one),
        "command": replay_command(rollout),
    }


def replay_command(rollout: Rollout) -> str:
    return f"flywheel rollouts replay {rollout.id}"


def queue(dossiers: Sequence[TaskHistory]) -> list[tuple[TaskHistory, list[Rollout]]]:
    """Rollouts with equal patches go together. First come those whose label is likeliest to change a verifier."""
    found = []
    for dossier in dossiers:
        alike, disputed = dict[str, list[Rollout]](), {entry.rollout.id for entry in dossier.findings()}
        for one in dossier.current():
            if one.id not in dossier.labels or (dossier.labels[one.id].source == "model" and one.id in disputed):
                alike.setdefault(one.patch, []).append(one)
        for rollouts in alike.values():
            first, doubt = rollouts[0], dossier.doubts().get(rollouts[0].id)
            passes = first.id in dossier.grades and dossier.grades[first.id].verdict == "pass"
            kind = doubt.kind if doubt else "unaudited" if passes else "failed"
            kind = "no difference found" if passes and kind in ("suspected false negative", "failed") else kind
            rank = first.id not in disputed, _KINDS.index(kind), first.origin == "probe", -len(rollouts)
            found.append((rank, dossier, rollouts))
    return [(dossier, rollouts) for _, dossier, rollouts in sorted(found, key=lambda one: one[0])]
