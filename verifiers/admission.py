"""Admitting a candidate: three times over, gold passes and the empty patch fails."""

import traceback
from typing import NamedTuple

from swe_flywheel.environments.builds import with_products
from swe_flywheel.environments.hiding import copy_of_fix, without_tests
from swe_flywheel.environments.layout import belongs_to_verifier, is_data, is_source
from swe_flywheel.environments.observations import Observer
from swe_flywheel.environments.outcomes import Recording, SuiteRun, run_suite
from swe_flywheel.environments.patches import PatchError, apply_patch, lines_only_in, make_patch
from swe_flywheel.environments.records import Candidate, Environment, Rejected, Source, Task
from swe_flywheel.environments.splits import task_split
from swe_flywheel.environments.statements import Complaint, write_statement
from swe_flywheel.environments.trees import Tree, changes_between, store_tree, tree_digest, with_changes
from swe_flywheel.environments.workspaces import gold_tree, starting_tree
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.store import Value
from swe_flywheel.verifiers.baselines import (
    REPEATS,
    capped,
    caps,
    lasting_passes,
    load_recording,
    run_gold,
    take_baseline,
)
from swe_flywheel.verifiers.cases import Case, grading_limits
from swe_flywheel.verifiers.judging import failure_message
from swe_flywheel.verifiers.records import Baseline, SealedCheck, Verifier
from swe_flywheel.verifiers.screening import screen
from swe_flywheel.verifiers.sealing import last_call, seal

_MAX_NEW_LINES = 400
_COMPLAINTS = 8


class Application(Value):
    candidate: Candidate
    source: Source
    environment: Environment
    baseline: Baseline | None
    """Given where candidates share a gold tree."""


class Evidence(NamedTuple):
    baseline: Baseline
    targets: list[str]
    flaky: list[str]
    empty_run: SuiteRun


def admit(home: Home, application: Application) -> Case | Rejected:
    try:
        return _admit(home, application)
    except Rejected as rejection:
        return rejection
    except (FlywheelError, OSError):
        raise
    except Exception:  # Repositories hold anything. One odd candidate must not end a long run.
        return Rejected("an internal error", traceback.format_exc(limit=-2), lasting=False)


def _admit(home: Home, application: Application) -> Case:
    candidate, environment = application.candidate, application.environment
    start, gold = starting_tree(home, candidate), gold_tree(home, candidate)
    if copy := copy_of_fix(with_products(home, environment, start), with_products(home, environment, gold)):
        raise Rejected("the tree holds a copy of the fix", copy)
    patch = _gold_patch(start, gold, environment)
    empty = screen(start, gold, start, environment).tree
    evidence = _run_both(home, application, empty, gold)
    observer = Observer(home, environment, grading_limits(home, evidence.baseline))
    _confirm_solvable(observer, start, gold, evidence.targets)
    recording = load_recording(home, evidence.baseline)
    sealing = seal(observer, candidate.kind, start, gold, recording, evidence.targets)
    _confirm_sealed(observer, gold, sealing.checks)
    try:
        statement = write_statement(candidate, start, gold, sealing.examples, [])
    except Rejected:  # No call shows the symptom, so a test's error has to.
        complaints = _complaints(observer, empty, recording, evidence.targets)
        statement = write_statement(candidate, start, gold, [], complaints)
    ran = {test: outcome.defined for test in evidence.targets if (outcome := evidence.empty_run.outcome(test))}
    task = _task(home, application, without_tests(start, gold, ran), gold, patch)
    verifier = Verifier(
        id=f"{task.id}@1",
        task=task.id,
        version=1,
        statement=statement.text,
        symptom=statement.symptom,
        reference=task.gold_patch,
        baseline=evidence.baseline,
        fail_to_pass=evidence.targets,
        dropped=tuple(evidence.flaky),
        sealed=sealing.checks,
        forgeable=sealing.forgeable,
    )
    return Case(task=task, environment=environment, verifier=verifier)


def _gold_patch(start: Tree, gold: Tree, environment: Environment) -> bytes:
    """Gold takes the way of any other patch, and must arrive as the tree whose tests are run."""
    fix = {path: file for path, file in changes_between(start, gold).items() if not belongs_to_verifier(path)}
    code = {path: file for path, file in fix.items() if file and is_source(path)}
    if len(lines_only_in(code, start)) > _MAX_NEW_LINES:
        raise Rejected("the fix is too large", f"more than {_MAX_NEW_LINES} new lines")
    patch = make_patch(start, with_changes(start, fix))
    try:
        screened = screen(start, gold, apply_patch(start, patch), environment)
    except PatchError as error:
        raise Rejected("gold cannot be graded as a patch", str(error)) from error
    if screened.offences or screened.tree != gold:
        raise Rejected("gold cannot be graded as a patch", "; ".join(screened.offences + screened.set_aside))
    return patch


def _run_both(home: Home, application: Application, empty: Tree, gold: Tree) -> Evidence:
    """The first pair of runs turns most candidates away, so the repeats come after it."""
    candidate, environment, baseline = application.candidate, application.environment, application.baseline
    if baseline is None:
        gold_run = run_gold(home, environment, gold)
        first = run_suite(home, environment, empty, home.limits(*caps([gold_run])))
        failing = _failing(candidate, lasting_passes(gold_run, gold), first)
        baseline = take_baseline(home, environment, candidate.snapshot, gold, gold_run, failing)
    else:
        first = run_suite(home, environment, empty, grading_limits(home, baseline))
    failing = targets = _failing(candidate, set(home.blobs.get_json(baseline.passing)), first)
    # One failing test fails the patch, so the repeats need run no others.
    for _ in range(REPEATS - 1):
        again = run_suite(home, environment, empty, grading_limits(home, baseline), only=sorted(targets))
        targets = _failing(candidate, targets, again, "the failing tests are flaky")
    return Evidence(baseline, sorted(targets), sorted(failing - targets), first)


def _failing(
    candidate: Candidate, tests: set[str], run: SuiteRun, if_none: str = "no test fails without the fix"
) -> set[str]:
    """Those of `tests` that do not pass in this run of the empty patch."""
    if run.exceeded:
        raise capped("without the fix", run)
    if run.report is None or (candidate.kind == "mutation" and not tests <= run.report.tests.keys()):
        raise Rejected("the tests cannot be loaded without the fix", run.last_words)
    if failing := tests - run.passed():
        return failing
    raise Rejected(if_none)


def _confirm_solvable(observer: Observer, start: Tree, gold: Tree, targets: list[str]) -> None:
    """A statement cannot convey a data file, so the targets must pass on gold's code alone."""
    undone = {path: file for path, file in changes_between(gold, start).items() if is_data(path)}
    if undone:
        run = run_suite(observer.home, observer.environment, with_changes(gold, undone), observer.limits, only=targets)
        if not run.passed().issuperset(targets):
            raise Rejected("the fix needs a data file", ", ".join(undone))


def _complaints(observer: Observer, empty: Tree, recording: Recording, targets: list[str]) -> list[Complaint]:
    few = targets[:_COMPLAINTS]
    run = run_suite(observer.home, observer.environment, empty, observer.limits, only=few, explain=True)
    return [Complaint(failure_message(run, test), last_call(recording, test)) for test in few]


def _confirm_sealed(observer: Observer, gold: Tree, checks: list[SealedCheck]) -> None:
    """The third run of gold, made as grading makes it."""
    seen = observer.observe(gold, [check.call for check in checks]).calls
    for check in checks:
        if check.call not in seen or not check.accepts(seen[check.call]):
            raise Rejected("gold does not pass three times", f"the sealed check {check.call!r}")


def _task(home: Home, application: Application, start: Tree, gold: Tree, patch: bytes) -> Task:
    candidate, source = application.candidate, application.source
    overlays: tuple[str, ...] = ()
    return Task(
        **candidate.but(delta=store_tree(home.blobs, changes_between(gold, start))).model_dump(),
        id=stable_id(tree_digest(start), digest(patch), overlays),
        environment=application.environment.id,
        gold_patch=home.blobs.put(patch),
        split=task_split(source, candidate.focus),
        leaky=source.split == "by function",
        overlays=overlays,
    )
