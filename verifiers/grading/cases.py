"""A task with its environment and current verifier: all that a worker needs to grade it."""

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
from swe_flywheel.infra.storage.store import Store, Value
from swe_flywheel.verifiers.baselines.measurement import passing_tests
from swe_flywheel.verifiers.baselines.speedup_calibration import GoldContext
from swe_flywheel.verifiers.records import Quarantine, SealedCheck, Verifier


class Case(Value):
    task: Task
    environment: Environment
    verifier: Verifier
    quarantine: str | None = None

    def observer(self, home: Home) -> Observer:
        return self.ground(home).observer()

    def ground(self, home: Home) -> GoldContext:
        return GoldContext(home, self.environment, self.task.snapshot, self.verifier.baseline)

    def roles(self, home: Home) -> Roles:
        return self.ground(home).roles()

    def secrets(self, home: Home) -> LeakDetector:
        start, gold = starting_tree(home, self.task), gold_tree(home, self.task)
        return LeakDetector(start, gold, self.task.commit, self.roles(home).is_test)

    def pass_to_pass(self, home: Home) -> list[str]:
        apart = {*self.verifier.fail_to_pass, *self.verifier.dropped}
        passing = [*passing_tests(home.blobs, self.verifier.baseline.passing), *self.verifier.added]
        return [test for test in passing if test not in apart]

    def sealed_checks(self, home: Home) -> list[SealedCheck]:
        return [*self.verifier.sealed, *(one for name in self.verifier.pins for one in load_pins(home.blobs, name))]


@lru_cache(maxsize=64)
def load_pins(blobs: Blobs, name: str) -> tuple[SealedCheck, ...]:
    return tuple(map(SealedCheck.model_validate, blobs.get_json(name)))


def load_cases(store: Store, tasks: Sequence[Task], pinned: Mapping[str, int] | None = None) -> list[Case]:
    """With their newest verifiers, or the `pinned` versions. A quarantine ends with the version that it names."""
    ids = [task.id for task in tasks]
    environments = {found.id: found for found in store.find(Environment, id={task.environment for task in tasks})}
    found = (
        store.find(Verifier, id=[f"{task}@{pinned[task]}" for task in ids])
        if pinned
        else store.find(Verifier, task=ids)
    )
    newest = {verifier.task: verifier for verifier in found}
    reasons = {} if pinned else {found.id: found.reason for found in store.find(Quarantine, task=ids)}
    return [
        Case(
            task=task,
            environment=environments[task.environment],
            verifier=newest[task.id],
            quarantine=reasons.get(newest[task.id].id),
        )
        for task in tasks
    ]


def find_case(store: Store, prefix: str, set_name: str | None = None) -> Case:
    """With the version that the set has, if one is named."""
    task, freeze = find_task(store, prefix), find_freeze(store, set_name) if set_name else None
    if set_name and not (task.id in freeze.versions if freeze else store.get(Member, f"{set_name}/{task.id}")):
        raise InputError(f"task {task.id} is not in the set {set_name!r}")
    return load_cases(store, [task], freeze.versions if freeze else None)[0]


def cases_in(store: Store, set_name: str) -> list[Case]:
    freeze = find_freeze(store, set_name)
    return load_cases(store, tasks_in(store, set_name), freeze.versions if freeze else None)


def active_cases(store: Store, set_name: str) -> list[Case]:
    require_set(store, set_name)
    return [case for case in cases_in(store, set_name) if case.quarantine is None]
