"""The audit stage: probe each verifier, and label its rollouts. No verifier changes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.storage.store import Record, Value
from swe_flywheel.verifiers.audit.hack_transfer import Hack, known_hacks, transplants
from swe_flywheel.verifiers.audit.labelling import opinion
from swe_flywheel.verifiers.audit.model_judge import consult
from swe_flywheel.verifiers.audit.probing import Probe, Prober
from swe_flywheel.verifiers.audit.task_errors import TaskError, guarded, tell
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.oracle.inputs import draw_inputs, load_inputs, store_inputs
from swe_flywheel.verifiers.probes.rewrites import KINDS
from swe_flywheel.verifiers.records import AuditPass, Doubt, Judgement
from swe_flywheel.verifiers.rollouts.batch_grading import as_grade, as_label
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_dossier


class AuditRequest(Value):
    dossier: TaskHistory
    probe: bool = False
    hacks: tuple[Hack, ...] = ()


def audit(home: Home, fanout: Fanout, cases: Sequence[Case], probe_hardened: bool = True) -> list[TaskHistory]:
    """Bring every dossier up to date. Without `probe_hardened`, a hardened verifier gets no new probes."""
    dossiers = [load_dossier(home.store, case) for case in cases]
    orders = [AuditRequest(dossier=one, probe=_needs_probes(one, probe_hardened)) for one in dossiers]
    due = [one for one in orders if one.probe or one.dossier.unexamined() or one.dossier.ungraded()]
    dossiers = _carry_out(home, fanout, "Auditing", due, dossiers)
    hacks = {source: known_hacks(home, source) for source in {case.task.source for case in cases}}
    orders = [AuditRequest(dossier=one, hacks=_untried(one, hacks[one.case.task.source])) for one in dossiers]
    dossiers = _carry_out(home, fanout, "Trying hacks on siblings", [one for one in orders if one.hacks], dossiers)
    return [load_dossier(home.store, case) for case in cases] if consult(home, fanout, dossiers) else dossiers


def label_rollouts(home: Home, fanout: Fanout, cases: Sequence[Case]) -> None:
    """The part of an audit that is quick enough to run beside training: no probes, and no model judge."""
    dossiers = [load_dossier(home.store, case) for case in cases]
    _carry_out(home, fanout, "Auditing", [AuditRequest(dossier=one) for one in dossiers if one.unexamined()], dossiers)


def _needs_probes(dossier: TaskHistory, probe_hardened: bool) -> bool:
    return not dossier.probed and (probe_hardened or not dossier.case.verifier.hardened or not dossier.inputs)


def _untried(dossier: TaskHistory, hacks: list[Hack]) -> tuple[Hack, ...]:
    tried = {hack for one in dossier.examinations for hack in one.hacks}
    return tuple(one for one in hacks if one.task != dossier.case.task.id and one.rollout not in tried)


def _carry_out(
    home: Home, fanout: Fanout, title: str, orders: list[AuditRequest], dossiers: list[TaskHistory]
) -> list[TaskHistory]:
    mishaps = {}
    for order, records in zip(orders, with_progress(title, fanout(home, examine, orders), len(orders)), strict=True):
        if isinstance(records, TaskError):
            mishaps[order.dossier.case.task.id] = records
        else:
            home.store.add(*records)
    tell(mishaps, len(dossiers))
    changed = {one.dossier.case.task.id for one in orders}
    return [load_dossier(home.store, one.case) if one.case.task.id in changed else one for one in dossiers]


def open_oracle(grader: Grader, dossier: TaskHistory, inputs: str | None = None) -> Oracle:
    """On these stored inputs, or else the dossier's newest."""
    blobs, accepted = grader.home.blobs, list[Tree]()
    for patch in dossier.accepted():
        with suppress(PatchError):
            accepted.append(grader.graded_tree(blobs.get(patch)))
    name = inputs or dossier.inputs
    return Oracle(grader, load_inputs(blobs, name) if name else draw_inputs(grader, "audit"), accepted)


@guarded
def examine(home: Home, order: AuditRequest) -> list[Record]:
    dossier, case = order.dossier, order.dossier.case
    grader, seed = Grader(home, case, dossier.known), f"audit {case.verifier.version}"
    inputs = (not order.probe and dossier.inputs) or store_inputs(home.blobs, draw_inputs(grader, seed))
    oracle = open_oracle(grader, dossier, inputs)
    probes = _probes(grader, oracle, order, seed)
    judge = cache(lambda patch: opinion(grader, oracle, home.blobs.get(patch)))
    judged = [*probes, *((rollout, judge(rollout.patch)) for rollout in dossier.unexamined())]
    ungraded = [*dossier.ungraded(), *(probe.rollout for probe in probes)]
    grades = [as_grade(one, case, grader.grade(home.blobs.get(one.patch), quick=True)) for one in ungraded]
    examined, hacks = [rollout.id for rollout, _ in judged], tuple(hack.rollout for hack in order.hacks)
    examination = AuditPass(
        id=stable_id(case.verifier.id, examined, inputs, hacks, order.probe),
        task=case.task.id,
        version=case.verifier.version,
        rollouts=examined,
        reached=oracle.reaches_the_change,
        inputs=inputs,
        probed=order.probe,
        hacks=hacks,
        doubts={rollout.id: found for rollout, found in judged if isinstance(found, Doubt)},
    )
    labels = [as_label(rollout, found) for rollout, found in judged if isinstance(found, Judgement)]
    return [*(probe.rollout for probe in probes), *labels, *grades, *grader.fresh, examination]


def _probes(grader: Grader, oracle: Oracle, order: AuditRequest, seed: str) -> list[Probe]:
    prober = Prober(grader, oracle, seed)
    seen = {rollout.patch for rollout in order.dossier.rollouts if rollout.origin == "probe"}
    probes = [probe for hack in order.hacks for probe in transplants(grader, prober, oracle, hack)]
    if order.probe:
        probes += [*prober.cheats(), *prober.near_misses(seen), *prober.rewrite(KINDS)]
    return list({probe.rollout.id: probe for probe in probes if probe.rollout.patch not in seen}.values())
