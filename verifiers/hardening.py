"""The hardening stage: mend each verifier that has findings, gate the new version, and regrade."""

from collections.abc import Sequence
from typing import Any

from swe_flywheel.infra.fanout import Fanout, with_progress
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.store import Record
from swe_flywheel.verifiers.dossiers import Dossier
from swe_flywheel.verifiers.gate import decided, objection
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.mending import Unmendable, next_version, with_pins, with_witnesses, without_checks
from swe_flywheel.verifiers.probes import Probe, Prober
from swe_flywheel.verifiers.records import Quarantine, Verifier
from swe_flywheel.verifiers.rollouts import as_grade, as_label


def harden(home: Home, fanout: Fanout, dossiers: Sequence[Dossier], dry_run: bool = False) -> dict[str, Any]:
    due = [dossier for dossier in dossiers if dossier.findings()]
    revised, quarantined = [], []
    for records in with_progress("Hardening", fanout(home, harden_task, due), len(due)):
        if not dry_run:
            home.store.add(*records)
        outcome = records[0]
        if isinstance(outcome, Verifier):
            versions = {"from": outcome.version - 1, "to": outcome.version}
            revised.append({"task": outcome.task, **versions, "changes": list(outcome.changes)})
        elif isinstance(outcome, Quarantine):
            quarantined.append({"task": outcome.task, "reason": outcome.reason})
    return {"revised": revised, "quarantined": quarantined, "dry_run": dry_run}


def harden_task(home: Home, dossier: Dossier) -> list[Record]:
    """The new version or the quarantine, and then what goes with it."""
    grader = Grader(home, dossier.case, dossier.known)
    try:
        probes = _mend(grader, dossier)
    except Unmendable as error:
        return [
            Quarantine(id=dossier.case.verifier.id, task=dossier.case.task.id, reason=str(error)),
            *grader.fresh,
        ]
    rollouts = [*dossier.rollouts, *(probe.rollout for probe in probes)]
    grades = [as_grade(one, grader.case, grader.grade(home.blobs.get(one.patch), quick=True)) for one in rollouts]
    verifier = grader.case.verifier.but(used=tuple(rollout.id for rollout in rollouts))
    return [
        verifier,
        *(probe.rollout for probe in probes),
        *(as_label(*probe) for probe in probes),
        *grades,
        *grader.fresh,
    ]


def _mend(grader: Grader, dossier: Dossier) -> list[Probe]:
    """Leaves the accepted version in the grader, and returns the fresh probes that tested it."""
    verifier = _proposal(grader, dossier)
    grader.case = dossier.case.but(verifier=verifier)
    # The gate's oracle has inputs of its own, or the pins would already hold all of its witnesses.
    prober = Prober(grader, seed=f"gate {verifier.version}")
    near_misses = prober.near_misses({rollout.patch for rollout in dossier.rollouts})
    slipped = [
        one for one in near_misses if decided(grader, grader.home.blobs.get(one.rollout.patch)).verdict == "pass"
    ]
    verifier = with_witnesses(verifier, filter(None, (probe.judgement.witness for probe in slipped)))
    grader.case = dossier.case.but(verifier=verifier)
    probes = [prober.rewrite(), *near_misses]
    labelled = [(entry.rollout, entry.label.label) for entry in dossier.entries()]
    if reason := objection(grader, [*labelled, *((rollout, judgement.label) for rollout, judgement in probes)]):
        raise Unmendable(f"the gate refused the mended verifier: {reason}")
    return probes


def _proposal(grader: Grader, dossier: Dossier) -> Verifier:
    verifier, blobs = next_version(dossier.case.verifier), grader.home.blobs
    findings = dossier.findings()
    rejected = [blobs.get(entry.rollout.patch) for entry in findings if entry.finding == "false_negative"]
    if unfair := {check for patch in rejected for check in decided(grader, patch, quick=False).failed_checks}:
        verifier = without_checks(verifier, unfair)
    if accepted := [entry for entry in findings if entry.finding == "false_positive"]:
        prober = Prober(grader, seed=f"mend {verifier.version}")
        for entry in accepted:
            judgement = entry.label if entry.label.witness else prober.judge(blobs.get(entry.rollout.patch))
            if not (judgement and judgement.witness):
                raise Unmendable(f"rollout {entry.rollout.id} is wrong and passes, and no call tells it from gold")
            verifier = with_witnesses(verifier, [judgement.witness])
        verifier = with_pins(verifier, dossier.case.task.kind, prober.oracle.inputs)
    return verifier
