"""Running a rollout's evidence again, with nothing taken from the store but the patch and the witness."""

from contextlib import suppress
from typing import Any

from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


def replay(home: Home, dossier: TaskHistory, rollout: Rollout) -> dict[str, Any]:
    grader, patch = Grader(home, dossier.case), home.blobs.get(rollout.patch)
    label, doubt = dossier.labels.get(rollout.id), dossier.doubts().get(rollout.id)
    verdict, told = grader.grade(patch), None
    if witness := (label and (label.shrunk or label.witness)) or (doubt and doubt.witness):
        with suppress(PatchError):
            trees = {"start": grader.start, "gold": grader.gold, "patch": grader.graded_tree(patch)}
            seen = {name: grader.observe(tree, [witness]).calls.get(witness.call) for name, tree in trees.items()}
            met = {name: one is not None and witness.accepts(one) for name, one in seen.items()}
            told = {name: one.told() if one else "ends the run" for name, one in seen.items()}
            told = {"call": witness.call, **told, "holds": met["gold"] and not met["patch"]}  # type: ignore[dict-item]
    return {
        "rollout": rollout.id,
        "task": rollout.task,
        "verdict": verdict.verdict,
        "reasons": list(verdict.reasons),
        "verifier_version": dossier.case.verifier.version,
        "label": label and label.label,
        "evidence": next((one.evidence for one in (label, doubt) if one), ""),
        "witness": told,
    }
