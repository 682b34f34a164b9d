"""Admitting a candidate: three times over, gold passes and the empty patch fails."""

import traceback

from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.candidates.hidden_tests import copy_of_fix, without_tests
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.execution.run_tests import run_suite
from swe_flywheel.environments.files.deltas import make_delta
from swe_flywheel.environments.files.trees import Tree, changes_between, content, tree_digest, with_changes
from swe_flywheel.environments.patches.unified_diff import PatchError, apply_patch, hunks, lines_only_in, make_patch
from swe_flywheel.environments.records import (
    Candidate,
    Environment,
    Rejected,
    ResolvedRecipe,
    Size,
    Source,
    Task,
)
from swe_flywheel.environments.roles.path_kinds import COMPILED, runnable_tests
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sets.splits import task_split
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.mining.fail_to_pass import Evidence, run_both
from swe_flywheel.verifiers.mining.statement_inputs import Trees, describe
from swe_flywheel.verifiers.records import Baseline, Verifier
from swe_flywheel.verifiers.screening.patch_filter import screen

__all__ = ["Application", "Evidence", "Given", "admit", "misfit"]


class Given(Value):
    """What the tool that made an imported task says of it."""

    statement: str = ""
    targets: frozenset[str] = frozenset()


class Application(Value):
    candidate: Candidate
    source: Source
    environment: Environment
    baseline: Baseline | None
    """Given where candidates share a gold tree."""
    given: Given = Given()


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
    built_start, built_gold = (with_products(home, environment, tree) for tree in (start, gold))
    if copy := copy_of_fix(built_start, built_gold, Roles(environment.recipe).is_code):
        raise Rejected("the tree holds a copy of the fix", copy)
    evidence = _narrowed(run_both(home, candidate, environment, application.baseline), application.given.targets)
    ground = GoldContext(home, environment, candidate.snapshot, evidence.baseline)
    roles, observer, trees = ground.roles(), ground.observer(), Trees(start, gold, evidence.empty)
    patch = _gold_patch(start, gold, environment, roles)
    _confirm_readable(roles, start, gold, evidence.targets)
    _confirm_solvable(observer, roles, start, gold, evidence.targets)
    recording = load_recording(home, evidence.baseline)
    statement, sealing = describe(
        observer, roles, candidate, trees, recording, evidence.targets, evidence.empty_run, application.given.statement
    )
    ran = {test: outcome.defined for test in evidence.targets if (outcome := evidence.empty_run.outcome(test))}
    task = _task(home, application, roles, without_tests(start, gold, ran, roles.is_test), gold, patch)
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


def _narrowed(evidence: Evidence, wanted: frozenset[str]) -> Evidence:
    """Another's statement speaks only for the targets that they chose. SWE-bench cuts its ids at a space."""
    kept = [test for test in evidence.targets if wanted & {test, test.partition(" ")[0]}] or evidence.targets
    return evidence._replace(targets=kept, flaky=sorted({*evidence.flaky, *evidence.targets}.difference(kept)))


def misfit(home: Home, candidate: Candidate, recipe: ResolvedRecipe) -> Rejected | None:
    """What rules a candidate out before anything is built or run."""
    start, gold, roles = starting_tree(home, candidate), gold_tree(home, candidate), Roles(recipe)
    code = {path: file for path, file in changes_between(start, gold).items() if file and roles.is_code(path)}
    if roles.python and not runnable_tests(gold, recipe.test_code):
        return Rejected("no known runner runs its tests")
    if len(lines_only_in(code, start)) > (most := home.settings.mining.max_fix_lines):
        return Rejected("the fix is too large", f"more than {most} new lines; see mining.max_fix_lines")
    # The build would hold gold's version, and grading would not compile the patch's.
    if roles.python and (compiled := [path for path in code if path.endswith(COMPILED)]):
        return Rejected("the fix changes compiled code", some(compiled))
    return None


def _gold_patch(start: Tree, gold: Tree, environment: Environment, roles: Roles) -> bytes:
    """Gold takes the way of any other patch, and must arrive as the tree whose tests are run."""
    fix = {path: file for path, file in changes_between(start, gold).items() if not roles.owns(path)}
    patch = make_patch(start, with_changes(start, fix))
    try:
        screened = screen(start, gold, apply_patch(start, patch), environment, roles)
    except PatchError as error:
        raise Rejected("gold cannot be graded as a patch", str(error)) from error
    if screened.offences or screened.tree != gold:
        raise Rejected("gold cannot be graded as a patch", "; ".join(screened.offences + screened.set_aside))
    return patch


def _confirm_readable(roles: Roles, start: Tree, gold: Tree, targets: list[str]) -> None:
    """Statements are written, and tests hidden, by parsing with our own interpreter."""
    paths = {*filter(roles.is_code, changes_between(start, gold)), *(test.partition("::")[0] for test in targets)}
    unread = [
        path for path in sorted(paths) if roles.python and path.endswith(".py") and not parse(content(gold, path))
    ]
    if unread:
        raise Rejected("the syntax is too new or too old", f"{some(unread)}; if new, run flywheel on a newer Python")


def _confirm_solvable(observer: Observer, roles: Roles, start: Tree, gold: Tree, targets: list[str]) -> None:
    """A statement cannot convey a data file, so the targets must pass on gold's code alone."""
    undone = {path: file for path, file in changes_between(gold, start).items() if roles.is_data(path)}
    if undone:
        run = run_suite(observer.home, observer.environment, with_changes(gold, undone), observer.limits, only=targets)
        if not run.passed().issuperset(targets):
            raise Rejected("the fix needs a data file", ", ".join(undone))


def _task(home: Home, application: Application, roles: Roles, start: Tree, gold: Tree, patch: bytes) -> Task:
    candidate, source = application.candidate, application.source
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
