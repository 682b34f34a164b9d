"""Changing a verifier by hand: adding a test, or going back. Each makes a new version, and regrades."""

import posixpath
from typing import Any

from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.execution.run_tests import SuiteRun
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.audit.probing import Prober
from swe_flywheel.verifiers.baselines.measurement import REPEATS, has_a_lasting_id
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import next_version, noting
from swe_flywheel.verifiers.hardening.gate import objection
from swe_flywheel.verifiers.hardening.stage import new_version
from swe_flywheel.verifiers.hardening.version_diff import at_version
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.probes.rewrites import KINDS
from swe_flywheel.verifiers.records import Grade, Judgement, Verifier
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_dossier

MAX_TEST_BYTES = 1 << 20


def add_test(home: Home, case: Case, name: str, source: bytes) -> dict[str, Any]:
    """Its tests must pass with gold, with a rewrite of gold, and with every correct rollout that passed."""
    dossier, path = load_dossier(home.store, case), _place(case, name, source)
    if path in case.verifier.files:
        raise InputError(f"version {case.verifier.version} of this verifier already has the tests of {name}")
    grader = Grader(home, case, dossier.known)
    rewrites = Prober(grader, Oracle(grader, []), f"gate {case.verifier.version + 1}").rewrite(KINDS)
    right = [one for one, found in rewrites if isinstance(found, Judgement)]
    right = [one for one in right if grader.grade(home.blobs.get(one.patch)).verdict == "pass"]
    right += [
        e.rollout
        for e in dossier.entries()
        if e.label.label == "correct" and e.label.source != "model" and not e.finding
    ]
    verifier = next_version(case.verifier).but(files=case.verifier.files | {path: home.blobs.put(source)})
    grader.case = case.but(verifier=verifier)
    tests = _passing(grader, name, path)
    grader.case = case.but(
        verifier=noting(verifier.but(added=(*verifier.added, *tests)), f"added by hand: {some(tests)}")
    )
    if reason := objection(grader, [(one, "correct") for one in right]):
        raise InputError(f"the gate refused the tests of {name}: {reason}")
    return _keep(grader, dossier) | {"tests": tests}


def _place(case: Case, name: str, source: bytes) -> str:
    """Beside the first target, so that it has the same fixtures and the runner finds it."""
    folder, neighbour = posixpath.split(case.verifier.fail_to_pass[0].partition("::")[0])
    if not Roles(case.environment.recipe).python:
        return posixpath.join(folder, f"added_{digest(source)[:8]}_{neighbour}")
    try:
        parse_code(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid Python: {error}") from None
    return posixpath.join(folder, f"test_added_{digest(source)[:8]}.py")


def _passing(grader: Grader, name: str, path: str) -> list[str]:
    gold = grader.with_own_tests(grader.gold)
    runs = [grader.run_tests(gold, only=[path]) for _ in range(REPEATS)]
    if faults := [fault for run in runs for fault in _faults(run, path)]:
        raise InputError(f"the tests of {name} must pass with gold, three times over: {one_line(faults[0])}")
    passed = set.intersection(*(run.passed() for run in runs))
    if tests := sorted(test for test in passed if test.startswith(f"{path}::") and has_a_lasting_id(test, gold)):
        return tests
    raise InputError(f"{name} has no test that runs and passes; under pytest, a test's name starts with `test`")


def _faults(run: SuiteRun, path: str) -> list[str]:
    faults = [error or "a test failed" for place, error in run.errors() if place in (path, "")]
    return [f"they pass the cap on {run.exceeded}"] if run.exceeded else faults


def rollback(home: Home, case: Case, version: int | None) -> dict[str, Any]:
    """To the version before, unless another is given. It also ends a quarantine."""
    current = case.verifier
    if version is None and current.version == 1 and not case.quarantine:
        raise InputError(f"task {case.task.id} has only version 1 of its verifier, so there is none to go back to")
    old = at_version(home, case, max(current.version - 1, 1) if version is None else version).verifier
    if old.version == current.version and not case.quarantine:
        raise InputError(f"version {old.version} is already the verifier of task {case.task.id}")
    restored = old.but(**next_version(current).model_dump(include={"id", "version"}), changes=(), held=True)
    dossier = load_dossier(home.store, case)
    same = {one.version for one in home.store.find(Verifier, task=case.task.id) if one.statement == old.statement}
    grader = Grader(home, case.but(verifier=noting(restored, f"rolled back to version {old.version}")), dossier.known)
    if old.statement != current.statement:
        dossier = dossier.but(case=grader.case, outdated=frozenset(range(restored.version)) - same, grades={})
    return _keep(grader, dossier) | {"restored": old.version}


def _keep(grader: Grader, dossier: TaskHistory) -> dict[str, Any]:
    records, verifier = new_version(grader, dossier), grader.case.verifier
    grader.home.store.add(*records)
    grades = [one for one in records if isinstance(one, Grade) and one.rollout in dossier.grades]
    return {
        "task": verifier.task,
        "from": verifier.version - 1,
        "to": verifier.version,
        "changes": list(verifier.changes),
        "verdicts_changed": {
            one.rollout: one.verdict for one in grades if one.verdict != dossier.grades[one.rollout].verdict
        },
    }
