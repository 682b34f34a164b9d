"""Admission: deciding whether one candidate is a sound task, and making its first verifier.

A candidate is admitted if, in the sandbox that grading uses, gold passes three times and the empty patch fails three
times. The tests that pass in all of gold's runs and in none of the others become its targets, and every other test
that gold passes reliably becomes a guard. A commit's targets must also fail each on its own, and a commit of a slow
suite is run only on its scope (`baselines.scope`). The task must be fair and must not leak: gold has to get through the
same screening as any patch and to need no new data file, and the starting tree may hold no copy of the fix. Then a few
calls of the target tests that tell the two trees apart are sealed, a statement is written, and a planted bug's target
tests are cut out of the starting tree. The cheap checks come first, and the first that fails rejects the candidate.

This runs in a worker, which stores no records. `pipeline` stores what it returns.
"""

import traceback

from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.candidates.hidden_tests import find_copy_of_fix, without_tests
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_tests import run_suite
from swe_flywheel.environments.files.deltas import make_delta
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, content, with_changes
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import apply_patch, changed_line_ranges, lines_only_in, make_patch
from swe_flywheel.environments.records import Candidate, Environment, Rejected, ResolvedRecipe, Size, Source, Task
from swe_flywheel.environments.roles.path_kinds import COMPILED_SUFFIXES
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.environments.sets.splits import task_split
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.lost_tests import load_lost_tests
from swe_flywheel.verifiers.baselines.measurement import load_passing_tests
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.mining.fail_to_pass import TargetEvidence, find_targets
from swe_flywheel.verifiers.mining.imported import ImportedSpec, match_listed
from swe_flywheel.verifiers.mining.statement_inputs import describe_and_seal
from swe_flywheel.verifiers.oracle.amplification.drawing import observe_targets
from swe_flywheel.verifiers.oracle.forgery import is_forgeable
from swe_flywheel.verifiers.records import Baseline, Verifier
from swe_flywheel.verifiers.screening.patch_filter import screen_tree


class AdmissionOrder(Value):
    """A candidate, and all that a worker needs to admit it."""

    candidate: Candidate
    source: Source
    environment: Environment
    baseline: Baseline | None
    """The baseline of a gold tree that candidates share. None if the candidate's own has to be measured."""
    imported: ImportedSpec = ImportedSpec()


def reject_before_building(home: Home, candidate: Candidate, recipe: ResolvedRecipe) -> Rejected | None:
    """Return a rejection if the candidate's files alone rule it out, so that nothing need be built or run."""
    start, gold = starting_tree(home, candidate), gold_tree(home, candidate)
    roles = Roles(recipe)
    fixed_code = {path: file for path, file in changes_between(start, gold).items() if file and roles.is_code(path)}
    most_lines = home.settings.mining.max_fix_lines
    if not runner_for(recipe).has_tests(recipe, gold):
        return Rejected(RejectionReason.NO_RUNNER)
    if len(lines_only_in(fixed_code, start)) > most_lines:
        return Rejected(RejectionReason.FIX_TOO_LARGE, f"more than {most_lines} new lines; see mining.max_fix_lines")
    # The build would hold gold's version, and grading would not compile the patch's.
    if roles.language.prebuilt and (compiled := [path for path in fixed_code if path.endswith(COMPILED_SUFFIXES)]):
        return Rejected(RejectionReason.FIX_IS_COMPILED, join_first_few(compiled))
    return None


def admit(home: Home, order: AdmissionOrder) -> Case | Rejected:
    """Return the candidate's task with its first verifier, or the reason why it cannot be one."""
    try:
        return _admit_or_raise(home, order)
    except Rejected as rejection:
        return rejection
    except (FlywheelError, OSError):
        raise
    except Exception:  # Repositories hold anything. One odd candidate must not end a long run.
        return Rejected(RejectionReason.INTERNAL_ERROR, traceback.format_exc(limit=-2), lasting=False)


def _admit_or_raise(home: Home, order: AdmissionOrder) -> Case:
    candidate, environment = order.candidate, order.environment
    start, gold = starting_tree(home, candidate), gold_tree(home, candidate)
    _require_no_copy_of_fix(home, environment, start, gold)

    evidence = find_targets(home, candidate, environment, order.baseline, order.imported)
    evidence = _narrow_targets(evidence, order.imported, start, gold)
    context = GoldContext(home, environment, candidate.snapshot, evidence.baseline)
    roles = context.roles()
    gold_patch = _make_gold_patch(start, gold, environment, roles)
    _require_parsable(roles, start, gold, evidence.targets)
    _require_no_new_data(context, start, gold, evidence.targets)

    statement, sealing = describe_and_seal(
        context.observer(), roles, candidate, start, gold, evidence, order.imported.statement
    )
    visible = _without_hidden_tests(candidate, roles, start, gold, evidence)
    task = _make_task(home, order, roles, visible, gold, gold_patch)
    verifier = Verifier(
        id=f"{task.id}@1",
        task=task.id,
        version=1,
        statement=statement.text,
        symptom=statement.symptom,
        reference=task.gold_patch,
        baseline=evidence.baseline,
        fail_to_pass=evidence.targets,
        dropped=tuple(evidence.dropped),
        sealed=sealing.checks,
        forgeable=sealing.forgeable,
        unmatched=_unmatched_ids(home, order.imported, evidence.baseline, start, gold),
    )
    case = Case(task=task, environment=environment, verifier=verifier)
    return _with_observed_targets(home, case) if task.is_historical or verifier.forgeable else case


def _with_observed_targets(home: Home, case: Case) -> Case:
    """Seal the target tests too, with their expected values taken out, and decide again whether it is forgeable."""
    context = TaskContext.load(home, case)
    sealed = [*case.verifier.sealed, *observe_targets(context)]
    verifier = case.verifier.but(sealed=sealed)
    forgeable = is_forgeable(context.with_verifier(verifier), {check.call for check in sealed})
    return case.but(verifier=verifier.but(forgeable=forgeable))


def _require_no_copy_of_fix(home: Home, environment: Environment, start: Tree, gold: Tree) -> None:
    """Reject a candidate whose starting tree, with the files that the build generates, already holds the fix."""
    built_start = with_products(home, environment, start)
    built_gold = with_products(home, environment, gold)
    if copy := find_copy_of_fix(built_start, built_gold, Roles(environment.recipe).is_code):
        raise Rejected(RejectionReason.FIX_IS_COPIED, copy)


def _narrow_targets(evidence: TargetEvidence, imported: ImportedSpec, start: Tree, gold: Tree) -> TargetEvidence:
    """Keep only the targets that an imported task names, if it names any, since its statement covers no others.

    One that the row lists as a guard stays required.
    """
    named = match_listed(imported.targets, evidence.targets, start, gold).tests
    if not named:
        return evidence
    guards = match_listed(imported.guards, evidence.targets, start, gold).tests
    return evidence._replace(
        targets=sorted(named), dropped=sorted({*evidence.dropped, *evidence.targets} - named - guards)
    )


def _unmatched_ids(home: Home, imported: ImportedSpec, baseline: Baseline, start: Tree, gold: Tree) -> tuple[str, ...]:
    """List the ids of an imported task that match none of the tests that gold's runs reported."""
    listed = imported.targets | imported.guards
    if not listed:
        return ()
    lost = (lost["test"] for lost in load_lost_tests(home.blobs, [baseline]))
    return tuple(
        match_listed(listed, [*load_passing_tests(home.blobs, baseline.passing), *lost], start, gold).unmatched
    )


def _without_hidden_tests(
    candidate: Candidate, roles: Roles, start: Tree, gold: Tree, evidence: TargetEvidence
) -> Tree:
    """Return the tree that the agent gets. A commit's own tests are not in it yet, and a planted bug's are cut out."""
    if candidate.is_historical:
        return start
    locations = {test: outcome.defined for test in evidence.targets if (outcome := evidence.unfixed_run.outcome(test))}
    return without_tests(start, gold, locations, roles.is_test)


def _make_gold_patch(start: Tree, gold: Tree, environment: Environment, roles: Roles) -> bytes:
    """Make gold's patch to the source. Screened like any other, it must give the very tree whose tests were run."""
    fix = {path: file for path, file in changes_between(start, gold).items() if not roles.owns(path)}
    patch = make_patch(start, with_changes(start, fix))
    try:
        screened = screen_tree(start, gold, apply_patch(start, patch), environment, roles)
    except PatchError as error:
        raise Rejected(RejectionReason.GOLD_IS_NOT_GRADABLE, str(error)) from error
    if screened.offences or screened.tree != gold:
        raise Rejected(RejectionReason.GOLD_IS_NOT_GRADABLE, "; ".join(screened.offences + screened.set_aside))
    return patch


def _require_parsable(roles: Roles, start: Tree, gold: Tree, targets: list[str]) -> None:
    """Reject a candidate whose files our own interpreter cannot parse, as it must to write about and hide tests."""
    if not roles.language.can_parse:
        return
    paths = {*filter(roles.is_code, changes_between(start, gold)), *(TestId(test).path for test in targets)}
    if unparsable := [path for path in sorted(paths) if path.endswith(".py") and not parse(content(gold, path))]:
        raise Rejected(
            RejectionReason.UNPARSABLE, f"{join_first_few(unparsable)}; if new, run flywheel on a newer Python"
        )


def _require_no_new_data(context: GoldContext, start: Tree, gold: Tree, targets: list[str]) -> None:
    """Reject a candidate whose targets need gold's changes to data files, which a statement cannot convey."""
    roles = context.roles()
    old_data = {path: file for path, file in changes_between(gold, start).items() if roles.is_data(path)}
    if not old_data:
        return
    run = run_suite(context.home, context.environment, with_changes(gold, old_data), context.limits(), only=targets)
    if not run.passed().issuperset(targets):
        raise Rejected(RejectionReason.FIX_NEEDS_DATA, ", ".join(old_data))


def _make_task(home: Home, order: AdmissionOrder, roles: Roles, start: Tree, gold: Tree, gold_patch: bytes) -> Task:
    """Make the record of a task. `start` is the starting tree without the hidden tests."""
    paths = list(filter(roles.is_code, changes_between(start, gold)))
    spans = [span for path in paths for span in changed_line_ranges(content(start, path), content(gold, path))]
    candidate = order.candidate.but(delta=home.blobs.put_json(make_delta(gold, start)))
    return Task(
        **candidate.model_dump(),
        id=stable_id(tree_digest(start), digest(gold_patch), []),
        environment=order.environment.id,
        gold_patch=home.blobs.put(gold_patch),
        size=Size(files=len(paths), added=sum(len(new) for _, new in spans), removed=sum(len(old) for old, _ in spans)),
        split=task_split(order.source, candidate.focus),
        leaky=order.source.split == "by function",
    )
