"""Running a rollout's grade and witness again, with no cached result, so that a person can check a finding."""

from contextlib import suppress

from typing_extensions import TypedDict

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.expectations import first_unmet
from swe_flywheel.environments.observing.scripts import line_of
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
    trees = grader.context.graded_tree(b""), grader.gold, patched
    on_start, on_gold, on_patch = (grader.checks.observe(tree, [witness]).calls.get(witness.call) for tree in trees)
    # Of an observed test, the statement that the patch gets wrong is shown.
    key = (first_unmet(witness, on_patch) if on_patch else None) or next(reversed(witness.reports), None)

    def describe(result: Observation | None) -> str:
        if result and key and result.kind == "reports":
            return f"line {line_of(key)} {result.describe_report(key)}"
        return result.describe() if result else "ends the run"

    holds = bool(on_gold and witness.accepts(on_gold)) and not (on_patch and witness.accepts(on_patch))
    return {
        "call": witness.call,
        "start": describe(on_start),
        "gold": describe(on_gold),
        "patch": describe(on_patch),
        "holds": holds,
    }
