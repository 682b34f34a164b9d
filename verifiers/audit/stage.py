"""The audit stage: probe each verifier, and label its rollouts. No verifier changes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.storage.records import Record, Value
from swe_flywheel.verifiers.audit.advice.stage import take_advice
from swe_flywheel.verifiers.audit.hack_transfer import Hack, known_hacks, transfer_hack
from swe_flywheel.verifiers.audit.labelling import Opinion, label_patch
from swe_flywheel.verifiers.audit.model_judge import consult_judge
from swe_flywheel.verifiers.audit.probing import NearMisses, Probe, Prober, learns_from_near_misses
from swe_flywheel.verifiers.audit.task_errors import TaskError, catch_task_errors, report_task_errors
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.oracle.drawing import draw_inputs
from swe_flywheel.verifiers.oracle.inputs import load_inputs, store_inputs
from swe_flywheel.verifiers.probes.rewrites import REWRITE_KINDS
from swe_flywheel.verifiers.records import CHECKS_VERSION, AuditPass, Doubt, Grade, Judgement, Rollout, Variants
from swe_flywheel.verifiers.rollouts.grades_and_labels import as_grade, as_label
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_task_history
from swe_flywheel.verifiers.strength import variants_pass_id


class AuditRequest(Value):
    """One task's audit, for a worker. Its unexamined rollouts are always labelled, and its ungraded ones graded."""

    history: TaskHistory
    probe: bool = False
    """Also draw new inputs, and try cheats, near misses and rewrites."""
    measure: bool = True
    """Without it, the probes leave out those that could only measure the verifier, and never mend it."""
    hacks: tuple[Hack, ...] = ()
    """Also try these, which passed other tasks of the same source."""

    @property
    def progress_label(self) -> str:
        """What a person is shown while a worker has this request."""
        return self.history.progress_label


def audit(home: Home, fanout: Fanout, cases: Sequence[Case], measure: bool = True) -> list[TaskHistory]:
    """Audit what is new in each task, store the results, and return the tasks' updated histories.

    It asks the advisor if there is one, probes and labels, tries each task's hacks on its siblings, and last asks
    the model judge if there is one. Without `measure`, only what hardening needs is done: a hardened verifier gets no
    new probes, and a fresh one whose checks will be observed tests gets few.
    """
    histories = [load_task_history(home.store, case) for case in cases]
    if take_advice(home, fanout, histories):
        histories = [load_task_history(home.store, case) for case in cases]
    requests = []
    for history in histories:
        probe = _needs_probes(history, measure)
        if probe or history.unexamined() or _rollouts_to_grade(home, history):
            in_full = measure or learns_from_near_misses(history.case)
            requests.append(AuditRequest(history=history, probe=probe, measure=in_full))
    histories = _run_requests(home, fanout, "Auditing", requests, histories)

    hacks_by_source = {source: known_hacks(home, source) for source in {case.task.source for case in cases}}
    requests = []
    for history in histories:
        if hacks := _untried_hacks(history, hacks_by_source[history.case.task.source]):
            requests.append(AuditRequest(history=history, hacks=hacks))
    histories = _run_requests(home, fanout, "Trying hacks on siblings", requests, histories)

    if consult_judge(home, fanout, histories):
        return [load_task_history(home.store, case) for case in cases]
    return histories


def _needs_probes(history: TaskHistory, measure: bool) -> bool:
    if measure:
        return history.variants is None
    return not history.probed and not (history.case.verifier.hardened and history.inputs)


def _rollouts_to_grade(home: Home, history: TaskHistory) -> list[Rollout]:
    """List the rollouts without a grade. In a distrusted environment list all, since a grade may rest on a shortcut."""
    return history.gradable() if history.case.gold_context(home).is_distrusted() else history.ungraded()


def _untried_hacks(history: TaskHistory, hacks: Sequence[Hack]) -> tuple[Hack, ...]:
    tried = {rollout for audit_pass in history.audit_passes for rollout in audit_pass.hacks}
    return tuple(hack for hack in hacks if hack.task != history.case.task.id and hack.rollout not in tried)


def _run_requests(
    home: Home, fanout: Fanout, title: str, requests: list[AuditRequest], histories: list[TaskHistory]
) -> list[TaskHistory]:
    """Run the requests on the workers and store their records. Return `histories`, with the audited ones read again."""
    errors = {}
    results = with_progress(title, fanout(home, audit_task, requests), len(requests))
    for request, records in zip(requests, results, strict=True):
        if isinstance(records, TaskError):
            errors[request.history.case.task.id] = records
        else:
            home.store.add(*records)
    report_task_errors(errors, len(histories))
    audited = {request.history.case.task.id for request in requests}
    return [
        load_task_history(home.store, history.case) if history.case.task.id in audited else history
        for history in histories
    ]


@catch_task_errors
def audit_task(home: Home, request: AuditRequest) -> list[Record]:
    """Audit one task on a worker. Return the new probes, labels, grades, check results and audit passes."""
    history = request.history
    case = history.case
    grader = Grader(home, case, history.known)
    inputs = history.inputs
    if request.probe or not inputs:
        inputs = draw_audit_inputs(grader.context)
    oracle = open_oracle(grader.context, history, inputs)
    probes, near_misses = _make_probes(grader, oracle, request, _audit_seed(case))
    probe_rollouts = [probe.rollout for probe in probes]

    suite_seconds = _suite_seconds_per_patch(home, history)

    @cache
    def label_blob(patch: str) -> Opinion:
        return label_patch(grader, oracle, home.blobs.get(patch), suite_seconds)

    opinions = [*probes, *((rollout, label_blob(rollout.patch)) for rollout in history.unexamined())]
    labels = [as_label(rollout, opinion) for rollout, opinion in opinions if isinstance(opinion, Judgement)]
    grades = [
        as_grade(rollout, case, grader.grade(home.blobs.get(rollout.patch), quick=True))
        for rollout in [*_rollouts_to_grade(home, history), *probe_rollouts]
    ]
    examined = [rollout.id for rollout, _ in opinions]
    hacks = tuple(hack.rollout for hack in request.hacks)
    audit_pass = AuditPass(
        id=stable_id(case.verifier.id, examined, inputs, hacks, request.probe, request.measure),
        task=case.task.id,
        version=case.verifier.version,
        rollouts=examined,
        reached=oracle.reaches_the_change,
        inputs=inputs,
        probed=request.probe,
        checks_version=CHECKS_VERSION if request.probe else 0,
        hacks=hacks,
        doubts={rollout.id: opinion for rollout, opinion in opinions if isinstance(opinion, Doubt)},
    )
    records: list[Record] = [*probe_rollouts, *labels, *grades, *grader.new_results(), audit_pass]
    if request.probe and request.measure:
        variants_pass = AuditPass(
            id=variants_pass_id(case.verifier),
            task=case.task.id,
            version=case.verifier.version,
            rollouts=[],
            reached=audit_pass.reached,
            probed=False,
            variants=_sort_variants(history, near_misses, grades),
        )
        records.append(variants_pass)
    return records


def _sort_variants(history: TaskHistory, near_misses: NearMisses, grades: Sequence[Grade]) -> Variants:
    """Sort new near misses by their verdict. Leave out any that equals a rollout which hardening has seen."""
    used = set(history.case.verifier.used)
    fitted = {rollout.patch for rollout in history.rollouts if rollout.id in used}
    wrong = {probe.rollout.id for probe in near_misses.proved if probe.rollout.patch not in fitted}
    return Variants(
        stopped=tuple(grade.rollout for grade in grades if grade.rollout in wrong and grade.verdict == "fail"),
        missed=tuple(grade.rollout for grade in grades if grade.rollout in wrong and grade.verdict == "pass"),
        unjudged=len(near_misses.unjudged - fitted),
    )


def _suite_seconds_per_patch(home: Home, history: TaskHistory) -> float:
    """Share the budget for the tests outside the scope among the new patches that may have been rewarded."""
    failed = {rollout for rollout, grade in history.grades.items() if grade.verdict == "fail"}
    patches = {rollout.patch for rollout in history.unexamined() if rollout.id not in failed}
    return share_of_suite_seconds(home, len(patches))


def share_of_suite_seconds(home: Home, patches: int) -> float:
    """Return the time for the tests outside the scope that each of so many patches of one task gets."""
    return max(home.settings.audit.suite_seconds / max(patches, 1), home.settings.mining.scope_seconds)


def _audit_seed(case: Case) -> str:
    return f"audit {case.verifier.version}"


def draw_audit_inputs(context: TaskContext) -> str:
    """Draw the inputs on which this verifier version is audited, and return their blob."""
    return store_inputs(context.home.blobs, draw_inputs(context, _audit_seed(context.case)))


def open_oracle(context: TaskContext, history: TaskHistory, inputs: str | None = None) -> Oracle:
    """Make the task's oracle, on the inputs in the blob `inputs`, or else the history's newest, or else new ones."""
    blobs = context.home.blobs
    accepted = []
    for patch in history.accepted_patches():
        with suppress(PatchError):
            accepted.append(context.graded_tree(blobs.get(patch)))
    blob = inputs or history.inputs
    drawn = load_inputs(blobs, blob) if blob else draw_inputs(context, "audit")
    return Oracle(context, [*(load_inputs(blobs, history.advice.inputs) if history.advice else ()), *drawn], accepted)


def _make_probes(grader: Grader, oracle: Oracle, request: AuditRequest, seed: str) -> tuple[list[Probe], NearMisses]:
    """Make the requested probes, each once and none that the task has. Also return what came of the near misses."""
    prober = Prober(grader, oracle, seed)
    seen = {rollout.patch for rollout in request.history.rollouts if rollout.origin == "probe"}
    probes = [probe for hack in request.hacks for probe in transfer_hack(grader, prober, oracle, hack)]
    near_misses = NearMisses([], set())
    if request.probe:
        count = grader.home.settings.audit.near_misses if request.measure else 0
        advice = request.history.advice
        near_misses = prober.near_misses(seen, count, advice.half_fixes if advice else ())
        # The other cheats leave the code unfixed, so they fail whatever stops a forged report.
        forged = prober.forged_report()
        cheats = prober.cheats() if request.measure or not forged else []
        probes += [*cheats, *forged, *near_misses.proved, prober.rewrite(REWRITE_KINDS)]
    return list({probe.rollout.id: probe for probe in probes if probe.rollout.patch not in seen}.values()), near_misses
