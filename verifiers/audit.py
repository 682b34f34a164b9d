"""The audit stage: probe each verifier, label its rollouts, and find where labels and verdicts disagree."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from swe_flywheel.infra.fanout import Fanout, with_progress
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.store import Record
from swe_flywheel.verifiers.cases import Case
from swe_flywheel.verifiers.dossiers import Dossier, Entry, load_dossier
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.probes import Prober
from swe_flywheel.verifiers.rates import Rate, rate
from swe_flywheel.verifiers.records import Examination
from swe_flywheel.verifiers.rollouts import as_grade, as_label


def audit(home: Home, fanout: Fanout, cases: Sequence[Case]) -> list[Dossier]:
    """Bring every dossier up to date. No verifier changes."""
    dossiers = [load_dossier(home.store, case) for case in cases]
    due = [one for one in dossiers if not one.examinations or one.unexamined() or one.ungraded()]
    for records in with_progress("Auditing", fanout(home, examine, due), len(due)):
        home.store.add(*records)
    return [load_dossier(home.store, case) for case in cases]


def examine(home: Home, dossier: Dossier) -> list[Record]:
    case, unexamined = dossier.case, dossier.unexamined()
    grader = Grader(home, case, dossier.known)
    prober = Prober(grader, seed=f"audit {case.verifier.version}")
    seen = {rollout.patch for rollout in dossier.rollouts if rollout.origin == "probe"}
    probes = [] if dossier.examinations else [*prober.cheats(), *prober.near_misses(seen), prober.rewrite()]
    probes = [probe for probe in probes if probe.rollout.patch not in seen]
    judge = cache(lambda patch: prober.judge(home.blobs.get(patch)))
    judged = [*probes, *((rollout, judge(rollout.patch)) for rollout in unexamined)]
    ungraded = [*dossier.ungraded(), *(probe.rollout for probe in probes)]
    grades = [as_grade(one, case, grader.grade(home.blobs.get(one.patch), quick=True)) for one in ungraded]
    examined = [rollout.id for rollout in unexamined]
    examination = Examination(
        id=stable_id(case.verifier.id, examined),
        task=case.task.id,
        version=case.verifier.version,
        rollouts=examined,
        reached=dossier.examinations[0].reached if dossier.examinations else prober.oracle.reaches_the_change,
    )
    labels = [as_label(rollout, judgement) for rollout, judgement in judged if judgement]
    return [*(probe.rollout for probe in probes), *labels, *grades, *grader.fresh, examination]


def audit_report(dossiers: Sequence[Dossier]) -> dict[str, Any]:
    # A verifier was fitted to the rollouts that hardening saw, so they would flatter it.
    unused = [e for one in dossiers for e in one.entries() if e.rollout.id not in one.case.verifier.used]
    wrong, correct = ([entry for entry in unused if entry.label.label == label] for label in ("wrong", "correct"))
    families = sorted({_family(entry) for entry in wrong})
    return {
        "findings": [_finding(entry) for dossier in dossiers for entry in dossier.findings()],
        "false_positive_rate": _error_rate(wrong),
        "false_negative_rate": _error_rate(correct),
        "false_positive_rate_by_family": {f: _error_rate([e for e in wrong if _family(e) == f]) for f in families},
        "unlabelled": sum(len(one.rollouts) - len(one.labels) for one in dossiers),
        "tasks": len(dossiers),
        "unaudited": sum(not any(found.reached for found in one.examinations) for one in dossiers),
        "forgeable": sum(one.case.verifier.forgeable for one in dossiers),
    }


def _error_rate(entries: list[Entry]) -> Rate:
    return rate((entry.rollout.task, entry.finding is not None) for entry in entries)


def _family(entry: Entry) -> str:
    rollout = entry.rollout
    return rollout.author.partition(":")[0] if rollout.origin == "probe" else rollout.origin


def _finding(entry: Entry) -> dict[str, Any]:
    failed = f"; but it failed: {'; '.join(entry.grade.reasons)}" if entry.grade.reasons else ""
    return {
        "rollout": entry.rollout.id,
        "task": entry.rollout.task,
        "kind": entry.finding,
        "evidence": entry.label.evidence + failed,
        "author": entry.rollout.author,
        "label_source": entry.label.source,
    }
