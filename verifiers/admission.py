"""Admitting a candidate: three times over, gold passes and the empty patch fails."""

import traceback
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.builds import with_products
from swe_flywheel.environments.deltas import make_delta
from swe_flywheel.environments.excerpts import is_rewritten
from swe_flywheel.environments.hiding import copy_of_fix, without_tests
from swe_flywheel.environments.layout import COMPILED, runnable_tests
from swe_flywheel.environments.observations import Observer
from swe_flywheel.environments.outcomes import Shortcut, SuiteRun, run_suite
from swe_flywheel.environments.patches import PatchError, apply_patch, hunks, lines_only_in, make_patch
from swe_flywheel.environments.records import (
    BadBuild,
    Candidate,
    Declaration,
    Environment,
    Rejected,
    Size,
    Source,
    Task,
)
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.splits import task_split
from swe_flywheel.environments.syntax import parse
from swe_flywheel.environments.trees import Tree, changes_between, content, tree_digest, with_changes
from swe_flywheel.environments.workspaces import gold_tree, starting_tree
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.store import Value
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.baselines import (
    REPEATS,
    capped,
    caps,
    lasting_passes,
    load_recording,
    passing_tests,
    run_gold,
    take_baseline,
)
from swe_flywheel.verifiers.cases import Case
from swe_flywheel.verifiers.describing import Trees, describe
from swe_flywheel.verifiers.plans import Ground
from swe_flywheel.verifiers.records import Baseline, Verifier
from swe_flywheel.verifiers.screening import screen
from swe_flywheel.verifiers.shortcuts import Partial, Route, route_of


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
    roles = Roles(environment.recipe)
    built_start, built_gold = (with_products(home, environment, tree) for tree in (start, gold))
    if copy := copy_of_fix(built_start, built_gold, roles.is_code):
        raise Rejected("the tree holds a copy of the fix", copy)
    patch = _gold_patch(start, gold, environment)
    trees = Trees(start, gold, screen(start, gold, start, environment).tree)
    evidence = _run_both(home, application, trees)
    _confirm_readable(roles, start, gold, evidence.targets)
    observer = Ground(home, environment, candidate.snapshot, evidence.baseline).observer()
    _confirm_solvable(observer, start, gold, evidence.targets)
    recording = load_recording(home, evidence.baseline)
    statement, sealing = describe(observer, candidate, trees, recording, evidence.targets, evidence.empty_run)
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


def misfit(home: Home, candidate: Candidate, recipe: Declaration) -> Rejected | None:
    """What rules a candidate out before anything is built or run."""
    start, gold, roles = starting_tree(home, candidate), gold_tree(home, candidate), Roles(recipe)
    code = {path: file for path, file in changes_between(start, gold).items() if file and roles.is_code(path)}
    if roles.python and not runnable_tests(gold):
        return Rejected("no known runner runs its tests")
    if len(lines_only_in(code, start)) > (most := home.settings.mining.max_fix_lines):
        return Rejected("the fix is too large", f"more than {most} new lines; see mining.max_fix_lines")
    # The build would hold gold's version, and grading would not compile the patch's.
    if roles.python and (compiled := [path for path in code if path.endswith(COMPILED)]):
        return Rejected("the fix changes compiled code", some(compiled))
    return None


def _gold_patch(start: Tree, gold: Tree, environment: Environment) -> bytes:
    """Gold takes the way of any other patch, and must arrive as the tree whose tests are run."""
    roles = Roles(environment.recipe)
    fix = {path: file for path, file in changes_between(start, gold).items() if not roles.owns(path)}
    patch = make_patch(start, with_changes(start, fix))
    try:
        screened = screen(start, gold, apply_patch(start, patch), environment)
    except PatchError as error:
        raise Rejected("gold cannot be graded as a patch", str(error)) from error
    if screened.offences or screened.tree != gold:
        raise Rejected("gold cannot be graded as a patch", "; ".join(screened.offences + screened.set_aside))
    return patch


def _run_both(home: Home, application: Application, trees: Trees) -> Evidence:
    """The first pair of runs turns most candidates away, so the repeats come after it."""
    candidate, environment, baseline = application.candidate, application.environment, application.baseline
    _, gold, empty = trees
    if baseline is None:
        gold_run = run_gold(home, environment, gold)
        first = run_suite(home, environment, empty, home.limits(*caps([gold_run])), without=gold_run.stopped())
        if gold_run.passed() <= first.passed() and (error := _own_failure(trees, gold_run)):
            raise BadBuild("the commit's own tests fail with gold", error)
        failing = _failing(candidate, lasting_passes(gold_run, gold), first)
        baseline = take_baseline(home, environment, candidate.snapshot, gold, gold_run, failing)
        ground, route = Ground(home, environment, candidate.snapshot, baseline), None
        asked = set(passing_tests(home.blobs, baseline.passing))
    else:
        ground = Ground(home, environment, candidate.snapshot, baseline)
        route = route_of(ground, empty)
        first, asked, _ = _rechecked_run(candidate, ground, route, empty)
    failing = _failing(candidate, asked, first)
    targets = _always_failing(candidate, ground, route, empty, failing)
    return Evidence(baseline, sorted(targets), sorted(failing - targets), first)


def _rechecked_run(candidate: Candidate, ground: Ground, route: Route | None, empty: Tree) -> Partial:
    """Now and then it is made again cold, and that one stands."""

    def failing(one: Partial) -> set[str]:
        return one.expected - one.run.passed()

    fast = _first_run(ground, route, empty)
    if not (route and ground.draws_recheck()):
        return fast
    cold = _first_run(ground, None, empty)
    again = (failing(_first_run(ground, one, empty)) for one in (route, None))
    if failing(fast) != failing(cold) and list(again) == [failing(fast), failing(cold)]:
        ground.distrust(f"a bug in {candidate.focus}: {some(sorted(failing(fast) ^ failing(cold)))} failed in only one")
    return cold


def _first_run(ground: Ground, route: Route | None, empty: Tree) -> Partial:
    def run(tree: Tree, only: Sequence[str] | None, shortcut: Shortcut | None) -> SuiteRun:
        home, environment, slow = ground.home, ground.environment, ground.baseline.too_slow
        return run_suite(home, environment, tree, ground.limits(), only=only, without=slow, shortcut=shortcut)

    passing = passing_tests(ground.home.blobs, ground.baseline.passing)
    return route.run(run, empty, passing, targets=passing) if route else Partial(run(empty, None, None), set(passing))


def _always_failing(
    candidate: Candidate, ground: Ground, route: Route | None, empty: Tree, tests: set[str]
) -> set[str]:
    """One failing test fails the patch, so the repeats need run no others."""
    shortcut = route and Shortcut(route.plan.warmth, narrow=True)
    for _ in range(REPEATS - 1):
        again = run_suite(
            ground.home, ground.environment, empty, ground.limits(), only=sorted(tests), shortcut=shortcut
        )
        tests = _failing(candidate, tests, again, "the failing tests are flaky")
    return tests


def _own_failure(trees: Trees, gold_run: SuiteRun) -> str | None:
    """The error of a test that the commit wrote, or of a file of tests that it changed and that does not load."""
    start, gold, _ = trees
    changed, report = changes_between(start, gold), gold_run.report
    errors = [error for path, error in report.uncollected.items() if path in changed] if report else []
    for test, outcome in report.tests.items() if report else ():
        place = outcome.defined or test
        if outcome.status == "failed" and (is_rewritten(start, gold, place) or not outcome.defined):
            errors.append(f"{test}: {outcome.message}")
    return next(iter(errors), None)


def _failing(
    candidate: Candidate, tests: set[str], run: SuiteRun, if_none: str = "no test fails without the fix"
) -> set[str]:
    """Those of `tests` that do not pass in this run of the empty patch."""
    if run.exceeded:
        raise capped("without the fix", run)
    # A feature's tests may not even load without it. A synthetic bug that does that is too plain.
    if candidate.kind != "commit" and (run.report is None or not tests <= run.report.tests.keys()):
        raise Rejected("the tests cannot be loaded without the fix", run.last_words)
    if failing := tests - run.passed():
        return failing
    raise Rejected(if_none)


def _confirm_readable(roles: Roles, start: Tree, gold: Tree, targets: list[str]) -> None:
    """Statements are written, and tests hidden, by parsing with our own interpreter."""
    paths = {*filter(roles.is_code, changes_between(start, gold)), *(test.partition("::")[0] for test in targets)}
    unread = [
        path for path in sorted(paths) if roles.python and path.endswith(".py") and not parse(content(gold, path))
    ]
    if unread:
        raise Rejected("the syntax is too new or too old", f"{some(unread)}; if new, run flywheel on a newer Python")


def _confirm_solvable(observer: Observer, start: Tree, gold: Tree, targets: list[str]) -> None:
    """A statement cannot convey a data file, so the targets must pass on gold's code alone."""
    is_data = Roles(observer.environment.recipe).is_data
    undone = {path: file for path, file in changes_between(gold, start).items() if is_data(path)}
    if undone:
        run = run_suite(observer.home, observer.environment, with_changes(gold, undone), observer.limits, only=targets)
        if not run.passed().issuperset(targets):
            raise Rejected("the fix needs a data file", ", ".join(undone))


def _task(home: Home, application: Application, start: Tree, gold: Tree, patch: bytes) -> Task:
    candidate, source, roles = application.candidate, application.source, Roles(application.environment.recipe)
    paths = list(filter(roles.is_code, changes_between(start, gold)))
    spans = [span for path in paths for span in hunks(content(start, path), content(gold, path))]
    return Task(
        **candidate.but(delta=home.blobs.put_json(make_delta(gold, start))).model_dump(),
        id=stable_id(tree_digest(start), digest(patch), []),
        environment=application.environment.id,
        gold_patch=home.blobs.put(patch),
        size=Size(files=len(paths), added=sum(len(new) for _, new in spans), removed=sum(len(old) for old, _ in spans)),
        split=task_split(source, candidate.focus),
        leaky=source.split == "by function",
    )
