"""Measuring the baselines of outdated tasks again, each in the first environment that will do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import BuildError, declaration_key
from swe_flywheel.environments.builds.provisioning import build_environment
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.records import BadBuild, BuildOrder, Environment, Rejected
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.baselines.measurement import (
    BaselineOrder,
    baseline_id,
    load_passing_tests,
    measure_baseline,
)
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.hardening.renewal.builds import (
    foreign_packages,
    renewed_order,
    requirements_named_for,
)
from swe_flywheel.verifiers.hardening.renewal.trees import with_clean_trees, with_task
from swe_flywheel.verifiers.mining.fail_to_pass import find_targets
from swe_flywheel.verifiers.mining.imported import ImportedSpec
from swe_flywheel.verifiers.records import Baseline

_FOREIGN_ADVICE = "if you trust it, name it in recipe.requirements, run `flywheel mine`, and then `harden --task ID`"


class Measurement(NamedTuple):
    """A task with today's trees and environment, and what running gold there showed. Its verifier is yet to follow."""

    case: Case
    baseline: Baseline
    failing: Sequence[str] = ()
    """For a commit, the tests that pass with gold and fail without it."""


@dataclass
class _Group:
    """Tasks that share a baseline: all the synthetic ones of a gold tree, or one commit."""

    cases: list[Case]
    named: list[str]
    """The requirements of the user's recipe."""
    orders: list[BuildOrder]
    """The environments that are left to try, the best first."""


def measure_again(home: Home, fanout: Fanout, cases: Sequence[Case]) -> dict[str, Measurement | Rejected]:
    """Return each task's new measurement by its id, or why there is none. New builds and shared baselines are stored.

    The environment that today's rules order is tried first, and again with any modules that its tests lack. Then comes
    the task's own, unless it holds a foreign package.
    """
    outcomes: dict[str, Measurement | Rejected] = {}
    groups = _make_groups(home, cases)
    failed_builds: dict[str, Rejected] = {}
    while groups:
        built = [_provide(home, fanout, group, failed_builds) for group in groups]
        pairs = list(zip(groups, built, strict=True))
        shards = [_shard(home, group, ready) for group, ready in pairs if isinstance(ready, Environment)]
        measured = with_progress("Measuring earlier tasks again", fanout(home, _measure, shards), len(shards))
        results = iter(list(measured))
        unfinished = []
        for group, environment in pairs:
            result = environment if isinstance(environment, Rejected) else next(results)
            if isinstance(result, Measurement):
                outcomes |= _share(home, group, result)
            elif _try_another_build(group, result):
                unfinished.append(group)
            else:
                outcomes |= {case.task.id: _explained(home, group, result) for case in group.cases}
        groups = unfinished
    return outcomes


def _make_groups(home: Home, cases: Sequence[Case]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for stored in cases:
        case = with_clean_trees(home, stored)
        task, environment = case.task, case.environment
        key = task.id if task.is_historical else baseline_id(environment, task.snapshot)
        if key not in groups:
            named = requirements_named_for(home.store, task.source)
            orders = [renewed_order(home, environment, task.snapshot, named)]
            if _key(orders[0]) != _key(environment) and not foreign_packages(home, environment, named):
                orders.append(environment)
            groups[key] = _Group([], named, orders)
        groups[key].cases.append(case)
    return list(groups.values())


def _key(order: BuildOrder) -> str:
    return stable_id(declaration_key(order.recipe), order.as_of, order.repairs)


def _provide(home: Home, fanout: Fanout, group: _Group, failed: dict[str, Rejected]) -> Environment | Rejected:
    """Find or build the environment of a group's first order. `failed` keeps a build from failing twice."""
    order = group.orders[0]
    key = _key(order)
    similar = [group.cases[0].environment, *home.store.find(Environment, declaration=declaration_key(order.recipe))]
    for environment in similar:
        if _key(environment) == key and not foreign_packages(home, environment, group.named):
            return environment
    if key not in failed:
        (built,) = fanout(home, build_environment, [order.without_locks()])
        if not isinstance(built, BuildError):
            home.store.add(built)
            return built
        failed[key] = Rejected(RejectionReason.BUILD_FAILED, built.cause, built.lasting)
    return failed[key]


def _shard(home: Home, group: _Group, environment: Environment) -> tuple[Case, Baseline | None]:
    """Return the group's first task in this environment, with the baseline that is stored for its gold tree, if any."""
    case = _in_environment(group.cases[0], environment)
    return case, home.store.get(Baseline, baseline_id(environment, case.task.snapshot))


def _in_environment(case: Case, environment: Environment) -> Case:
    if environment.id == case.environment.id:
        return case
    return with_task(case, case.task.but(environment=environment.id)).but(environment=environment)


def _measure(home: Home, shard: tuple[Case, Baseline | None]) -> Measurement | Rejected:
    """Measure one baseline on a worker, as mining would."""
    case, stored = shard
    try:
        if case.task.is_historical:
            whole_suite = case.verifier.baseline.scope is None
            # An imported row's lists are not stored, so the tests that it requires keep their files in its scope.
            listed = () if case.task.commit else load_passing_tests(home.blobs, case.verifier.baseline.passing)
            spec = ImportedSpec(guards=frozenset(listed))
            evidence = find_targets(home, case.task, case.environment, None, spec, whole_suite)
            return Measurement(case, evidence.baseline, [*evidence.targets, *evidence.dropped])
        baseline = measure_baseline(home, BaselineOrder(case.environment, case.task.snapshot, stored))
        return baseline if isinstance(baseline, Rejected) else Measurement(case, baseline)
    except Rejected as rejection:
        return rejection
    except FlywheelError as error:
        return Rejected(RejectionReason.INTERNAL_ERROR, str(error), lasting=False)


def _share(home: Home, group: _Group, measured: Measurement) -> dict[str, Measurement]:
    """Give every task of a group the measurement of its first."""
    if not measured.case.task.is_historical:
        home.store.add(measured.baseline)
    environment = measured.case.environment
    return {case.task.id: measured._replace(case=_in_environment(case, environment)) for case in group.cases}


def _try_another_build(group: _Group, rejection: Rejected) -> bool:
    """Move on to the group's next order, and say whether to try it: not if the machine may be at fault."""
    order = group.orders.pop(0)
    if isinstance(rejection, BadBuild) and rejection.missing:
        repairs = tuple(sorted({*order.repairs, *rejection.missing}))
        group.orders.insert(0, order.without_locks().but(repairs=repairs))
    return rejection.lasting and bool(group.orders)


def _explained(home: Home, group: _Group, rejection: Rejected) -> Rejected:
    """Word why a group could not be measured, and what to do if it depends on a foreign package."""
    cause = f"{rejection.reason}: {rejection.detail}".removesuffix(": ")
    if foreign := foreign_packages(home, group.cases[0].environment, group.named):
        reason = f"its environment holds {join_first_few(foreign)}, which may be a stranger's; {_FOREIGN_ADVICE}"
        return Rejected(f"{reason}. Without it, {cause}", lasting=rejection.lasting)
    return Rejected(f"it could not be measured by today's rules: {cause}", lasting=rejection.lasting)
