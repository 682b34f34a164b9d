"""Running a rollout's grade and witness again, with no cached result, so that a person can check a finding."""

from contextlib import suppress

from typing_extensions import TypedDict

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import LabelName, Rollout, SealedCheck, VerdictName
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


class WitnessReplay(TypedDict):
    """What a witness's call does on the starting tree, on gold and with the patch, in words."""

    call: str
    start: str
    gold: str
    patch: str
    holds: bool
    """Gold meets the check, and the patch does not."""


class ReplayResult(TypedDict):
    """A rollout's new verdict, beside its stored label."""

    rollout: str
    task: str
    verdict: VerdictName
    reasons: list[str]
    verifier_version: int
    label: LabelName | None
    evidence: str
    witness: WitnessReplay | None


def replay(home: Home, history: TaskHistory, rollout: Rollout) -> ReplayResult:
    """Grade a rollout afresh, and run the witness of its label or doubt if there is one."""
    grader = Grader(home, history.case)
    patch = home.blobs.get(rollout.patch)
    verdict = grader.grade(patch)
    label = history.labels.get(rollout.id)
    doubt = history.doubts().get(rollout.id)
    witness = (label.shrunk or label.witness) if label else None
    if witness is None and doubt:
        witness = doubt.witness
    replayed = None
    if witness:
        with suppress(PatchError):
            replayed = _replay_witness(grader, witness, grader.context.graded_tree(patch))
    opinion = label or doubt
    return {
        "rollout": rollout.id,
        "task": rollout.task,
        "verdict": verdict.verdict,
        "reasons": list(verdict.reasons),
        "verifier_version": history.case.verifier.version,
        "label": label.label if label else None,
        "evidence": opinion.evidence if opinion else "",
        "witness": replayed,
    }


def _replay_witness(grader: Grader, witness: SealedCheck, patched: Tree) -> WitnessReplay:
    def run(tree: Tree) -> tuple[str, bool]:
        result = grader.checks.observe(tree, [witness]).calls.get(witness.call)
        return (result.describe(), witness.accepts(result)) if result else ("ends the run", False)

    on_start, _ = run(grader.start)
    on_gold, gold_passes = run(grader.gold)
    on_patch, patch_passes = run(patched)
    holds = gold_passes and not patch_passes
    return {"call": witness.call, "start": on_start, "gold": on_gold, "patch": on_patch, "holds": holds}
