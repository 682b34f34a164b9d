"""A task with its environment and one verifier version, and the queries that load them from the store."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.records import Environment, Member, Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sets.membership import find_freeze, find_task, require_set, tasks_in
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.measurement import load_passing_tests
from swe_flywheel.verifiers.records import Quarantine, SealedCheck, Verifier


class Case(Value):
    """The records that grading a task needs. It can be pickled, so a worker that has no store can grade from it."""

    task: Task
    environment: Environment
    verifier: Verifier
    quarantine: str | None = None
    """Why this verifier version is quarantined, if it is."""

    def observer(self, home: Home) -> Observer:
        """Return an observer that runs calls in this task's environment, under its limits."""
        return self.gold_context(home).observer()

    def gold_context(self, home: Home) -> GoldContext:
        """Return the gold tree's context: its environment, baseline, limits and plan for fast runs."""
        return GoldContext(home, self.environment, self.task.snapshot, self.verifier.baseline)

    def roles(self, home: Home) -> Roles:
        """Return the rules that say which files are source and which belong to the verifier."""
        return self.gold_context(home).roles()

    def leak_detector(self, home: Home) -> LeakDetector:
        """Return a detector of text that would give away this task's fix."""
        start, gold = starting_tree(home, self.task), gold_tree(home, self.task)
        return LeakDetector(start, gold, self.task.commit, self.roles(home).is_test)

    def pass_to_pass(self, home: Home) -> list[str]:
        """List the required tests other than the targets. They guard against regressions."""
        excluded = {*self.verifier.fail_to_pass, *self.verifier.dropped}
        passing = [*load_passing_tests(home.blobs, self.verifier.baseline.passing), *self.verifier.added]
        return [test for test in passing if test not in excluded]

    def sealed_checks(self, home: Home) -> list[SealedCheck]:
        """List every sealed check of the verifier, with its pins last."""
        pins = (pin for blob in self.verifier.pins for pin in load_pins(home.blobs, blob))
        return [*self.verifier.sealed, *pins]


@lru_cache(maxsize=64)
def load_pins(blobs: Blobs, name: str) -> tuple[SealedCheck, ...]:
    """Read a group of pins, the extra sealed checks that hardening adds, from the blob `name`."""
    return tuple(map(SealedCheck.model_validate, blobs.get_json(name)))


def load_cases(store: Store, tasks: Sequence[Task], pinned: Mapping[str, int] | None = None) -> list[Case]:
    """Load each task with its newest verifier, or with the version that `pinned` gives for its id.

    A quarantine applies only to the version that it names, and never to a pinned one.
    """
    task_ids = [task.id for task in tasks]
    if pinned:
        verifiers = store.find(Verifier, id=[f"{task_id}@{pinned[task_id]}" for task_id in task_ids])
        quarantines = {}
    else:
        verifiers = store.find(Verifier, task=task_ids)
        quarantines = {quarantine.id: quarantine.reason for quarantine in store.find(Quarantine, task=task_ids)}
    newest = {verifier.task: verifier for verifier in verifiers}
    tasks = [with_setup(task, newest[task.id]) for task in tasks]
    environment_ids = {task.environment for task in tasks}
    environments = {environment.id: environment for environment in store.find(Environment, id=environment_ids)}
    return [
        Case(
            task=task,
            environment=environments[task.environment],
            verifier=newest[task.id],
            quarantine=quarantines.get(newest[task.id].id),
        )
        for task in tasks
    ]


def with_setup(task: Task, verifier: Verifier) -> Task:
    """Return the task with the environment and the trees that this version of its verifier uses. Its id stays."""
    return task.but(**verifier.setup.model_dump()) if verifier.setup else task


def find_case(store: Store, prefix: str, set_name: str | None = None) -> Case:
    """Load the task whose id starts with `prefix`. If a set is named, it must hold the task, and gives the version."""
    task = find_task(store, prefix)
    freeze = find_freeze(store, set_name) if set_name else None
    if set_name:
        is_member = task.id in freeze.versions if freeze else store.get(Member, f"{set_name}/{task.id}") is not None
        if not is_member:
            raise InputError(f"task {task.id} is not in the set {set_name!r}")
    return load_cases(store, [task], freeze.versions if freeze else None)[0]


def cases_in(store: Store, set_name: str) -> list[Case]:
    """Load every task of a set, quarantined or not. A frozen set gives the verifier versions that it pinned."""
    freeze = find_freeze(store, set_name)
    return load_cases(store, tasks_in(store, set_name), freeze.versions if freeze else None)


def active_cases(store: Store, set_name: str) -> list[Case]:
    """Load the tasks of a set that are not quarantined. Raise `InputError` if there is no such set."""
    require_set(store, set_name)
    return [case for case in cases_in(store, set_name) if case.quarantine is None]
