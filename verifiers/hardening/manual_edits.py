"""Changing a verifier at a person's request: adding tests, or going back. Each makes a new version, and regrades."""

import posixpath

from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import join_first_few, one_line
from swe_flywheel.verifiers.audit.probing import Prober
from swe_flywheel.verifiers.baselines.measurement import REPEATS, has_stable_id
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.hardening.edits import next_version, with_notes
from swe_flywheel.verifiers.hardening.gate import find_objection
from swe_flywheel.verifiers.hardening.results import AddedTests, ManualEdit, Rollback, version_step
from swe_flywheel.verifiers.hardening.stage import records_of_new_version
from swe_flywheel.verifiers.hardening.version_diff import at_version
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.probes.rewrites import REWRITE_KINDS
from swe_flywheel.verifiers.records import Grade, Judgement, Rollout, Verifier
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_task_history

MAX_TEST_BYTES = 1 << 20


def add_test(home: Home, case: Case, name: str, source: bytes) -> AddedTests:
    """Store a new verifier version that also requires the tests in a person's file, which messages call `name`.

    They must pass with gold, with a rewrite of gold, and with every correct rollout that passed. Raises `InputError`.
    """
    path = _path_for_added_tests(case, name, source)
    if path in case.verifier.files:
        raise InputError(f"version {case.verifier.version} of this verifier already has the tests of {name}")
    history = load_task_history(home.store, case)
    old_grader = Grader(home, case, history.known)
    must_pass = _correct_rollouts_that_pass(old_grader, history)

    verifier = next_version(case.verifier).but(files=case.verifier.files | {path: home.blobs.put(source)})
    tests = _tests_passed_by_gold(old_grader.context.with_verifier(verifier), name, path)
    verifier = with_notes(verifier.but(added=(*verifier.added, *tests)), f"added by hand: {join_first_few(tests)}")
    grader = old_grader.with_verifier(verifier)
    if objection := find_objection(grader, [(rollout, "correct") for rollout in must_pass]):
        raise InputError(f"the gate refused the tests of {name}: {objection}")
    return {**_store_version(grader, history), "tests": tests}


def _path_for_added_tests(case: Case, name: str, source: bytes) -> str:
    """Choose a path beside the first target, so that the file has the same fixtures and the runner finds it."""
    folder, neighbour = posixpath.split(TestId(case.verifier.fail_to_pass[0]).path)
    if not Roles(case.environment.recipe).language.can_parse:
        return posixpath.join(folder, f"added_{digest(source)[:8]}_{neighbour}")
    try:
        parse_code(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid Python: {error}") from None
    return posixpath.join(folder, f"test_added_{digest(source)[:8]}.py")


def _correct_rollouts_that_pass(grader: Grader, history: TaskHistory) -> list[Rollout]:
    """List a new rewrite of gold and the rollouts labelled correct by anyone but a model, if the grader passes them."""
    rollouts = []
    prober = Prober(grader, Oracle(grader.context, []), f"gate {grader.case.verifier.version + 1}")
    rewrite, opinion = prober.rewrite(REWRITE_KINDS)
    if isinstance(opinion, Judgement) and grader.grade(grader.home.blobs.get(rewrite.patch)).verdict == "pass":
        rollouts.append(rewrite)
    for entry in history.entries():
        if entry.label.label == "correct" and entry.label.source != "model" and not entry.finding:
            rollouts.append(entry.rollout)
    return rollouts


def _tests_passed_by_gold(context: TaskContext, name: str, path: str) -> list[str]:
    """Run the added file on gold several times, and list its tests. Raise `InputError` if any fails, or none passes."""
    gold = context.with_own_tests(context.gold)
    runs = [CheckRunner(context).run_tests(gold, only=[path]) for _ in range(REPEATS)]
    if faults := [fault for run in runs for fault in _describe_faults(run, path)]:
        raise InputError(f"the tests of {name} must pass with gold, three times over: {one_line(faults[0])}")
    always_passed = set.intersection(*(run.passed() for run in runs))
    in_added_file = (test for test in always_passed if TestId(test).path == path and TestId(test).in_file)
    tests = sorted(test for test in in_added_file if has_stable_id(test, gold))
    if not tests:
        raise InputError(f"{name} has no test that runs and passes; under pytest, a test's name starts with `test`")
    return tests


def _describe_faults(run: SuiteRun, path: str) -> list[str]:
    if run.exceeded:
        return [f"they exceed the {run.exceeded} limit"]
    return [error or "a test failed" for place, error in run.errors() if place in (path, "")]


def rollback(home: Home, case: Case, version: int | None) -> Rollback:
    """Store a copy of an earlier verifier version as the newest: by default the one before. It ends a quarantine."""
    current = case.verifier
    if version is None and current.version == 1 and not case.quarantine:
        raise InputError(f"task {case.task.id} has only version 1 of its verifier, so there is none to go back to")
    old_case = at_version(home, case, max(current.version - 1, 1) if version is None else version)
    old = old_case.verifier
    if old.version == current.version and not case.quarantine:
        raise InputError(f"version {old.version} is already the verifier of task {case.task.id}")
    successor = next_version(current)
    note = f"rolled back to version {old.version}"
    restored = old.but(id=successor.id, version=successor.version, changes=(note,), held=True)
    history = load_task_history(home.store, case)
    grader = Grader(home, old_case.but(verifier=restored), history.known)
    if old.statement != current.statement:
        verifiers = home.store.find(Verifier, task=case.task.id)
        same_statement = {verifier.version for verifier in verifiers if verifier.statement == old.statement}
        history = history.but(case=grader.case, outdated=frozenset(range(restored.version)) - same_statement, grades={})
    return {**_store_version(grader, history), "restored": old.version}


def _store_version(grader: Grader, history: TaskHistory) -> ManualEdit:
    """Store the grader's verifier with its new grades, and report the verdicts that changed."""
    records = records_of_new_version(grader, history)
    grader.home.store.add(*records)
    regrades = [record for record in records if isinstance(record, Grade) and record.rollout in history.grades]
    changed = {
        grade.rollout: grade.verdict for grade in regrades if grade.verdict != history.grades[grade.rollout].verdict
    }
    return {**version_step(grader.case.verifier), "verdicts_changed": changed}
