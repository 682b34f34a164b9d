"""A task with its environment and current verifier: all that a worker needs to grade it."""

from collections.abc import Sequence

from swe_flywheel.environments.observations import Observer
from swe_flywheel.environments.records import Environment, Task
from swe_flywheel.environments.sets import require_set
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.infra.store import Store, Value
from swe_flywheel.verifiers.records import Baseline, Quarantine, Verifier


class Case(Value):
    task: Task
    environment: Environment
    verifier: Verifier
    quarantine: str | None = None

    def observer(self, home: Home) -> Observer:
        return Observer(home, self.environment, grading_limits(home, self.verifier.baseline))

    def pass_to_pass(self, home: Home) -> list[str]:
        apart = {*self.verifier.fail_to_pass, *self.verifier.dropped}
        return [test for test in home.blobs.get_json(self.verifier.baseline.passing) if test not in apart]


def grading_limits(home: Home, baseline: Baseline) -> Limits:
    return home.limits(baseline.cpu_seconds, baseline.wall_seconds)


def load_cases(store: Store, tasks: Sequence[Task]) -> list[Case]:
    ids = [task.id for task in tasks]
    environments = {found.id: found for found in store.find(Environment, id={task.environment for task in tasks})}
    newest = {verifier.task: verifier for verifier in store.find(Verifier, task=ids)}
    reasons = {found.task: found.reason for found in store.find(Quarantine, task=ids)}
    return [
        Case(
            task=task,
            environment=environments[task.environment],
            verifier=newest[task.id],
            quarantine=reasons.get(task.id),
        )
        for task in tasks
    ]


def active_cases(store: Store, set_name: str) -> list[Case]:
    return [case for case in load_cases(store, require_set(store, set_name)) if case.quarantine is None]
