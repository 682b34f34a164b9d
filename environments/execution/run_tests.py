"""Running a tree's tests in a sandbox, with whichever runner its environment has."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.recordings import Recording
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.execution.selection import CoverageMap
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.runtime.messages import SuiteOptions
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Canaries, Feature, RunSpec
from swe_flywheel.environments.runners.registry import runner_for, supports
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Limits, Result
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.infra.text import one_line

CANARIES = 3
"""How many canaries a run has."""
_STALL_SECONDS = 12


class _Rounds(Value):
    """A validated `RoundsReply`."""

    passed: list[list[str]]


class _Stalled(Value):
    """A validated `StalledReply`."""

    failed: set[str]


class Shortcut(NamedTuple):
    """Ways for a run to save time. A runner that lacks one ignores it."""

    preload: Preload | None = None
    """The warm parent to start from."""
    narrow: bool = False
    """`only` holds the ids of tests, so nothing else need be collected."""
    first: Sequence[str] = ()
    """These tests run before the others."""
    deciding: Sequence[str] = ()
    """The run ends when one of these fails."""
    watched: Sequence[str] = ()
    """Changed files. With any, the report has `left` and `unloaded`."""

    def options(self) -> SuiteOptions:
        """Return the part that goes into the guest's request."""
        return {"narrow": self.narrow, "first": self.first, "deciding": self.deciding, "watched": self.watched}


class Budget(NamedTuple):
    """The CPU time after which a run starts no more tests. It needs `Feature.SCOPE`."""

    seconds: float
    order: Sequence[str] = ()
    """The test functions and files that go first."""


def run_suite(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    targets: Sequence[str] = (),
    only: Sequence[str] | None = None,
    explain: bool = False,
    without: Sequence[str] = (),
    test_seconds: float = 0,
    shortcut: Shortcut | None = None,
    survey: bool = False,
    budget: Budget | None = None,
) -> SuiteRun:
    """Run every test, or `only` these tests and files. The canaries are named and placed like `targets`.

    The other arguments apply where the runner has the feature. With `explain`, failed assertions show their values,
    which can double the time, so no verdict rests on it. The tests in `without` are left out, and one that takes over
    `test_seconds` is stopped. With `survey`, the report says who read each file, and what the doctests are.
    """
    runner, shortcut = runner_for(environment.recipe), shortcut or Shortcut()
    has_canaries = runner.canaries is Canaries.IN_REQUEST or (runner.canaries is Canaries.IN_TREE and targets)
    canaries = [secrets.token_hex(4) for _ in range(CANARIES)] if has_canaries else []
    options: SuiteOptions = {"explain": explain, "survey": survey, "test_seconds": test_seconds, **shortcut.options()}
    if budget:
        options |= {"budget_seconds": budget.seconds, "order": budget.order}
    result = run_with_runner(
        home, environment, tree, limits, RunSpec(only, without, targets, canaries, options), shortcut.preload
    )
    lines = result.output.decode(errors="replace").strip().splitlines()
    return SuiteRun(
        report=runner.read_report(result, canaries),
        canaries=canaries,
        status=result.status,
        honest_status=runner.honest_status,
        exceeded=result.exceeded,
        last_output_line=one_line(lines[-1] if lines else "", 200),
        cpu_seconds=result.cpu_seconds,
        wall_seconds=result.wall_seconds,
    )


def run_rounds(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    only: Sequence[str],
    rounds: int,
    backwards: bool = False,
    shortcut: Shortcut | None = None,
    seconds: float | None = None,
) -> list[set[str]]:
    """Repeat tests in one sandbox, and return those that passed in each round.

    Each round starts from the same state, and none starts after `seconds`. Without `Feature.REPEATS` there are none.
    """
    if not supports(environment.recipe, Feature.REPEATS):
        return []
    shortcut = shortcut or Shortcut()
    options: SuiteOptions = {"rounds": rounds, "backwards": backwards, "seconds": seconds, **shortcut.options()}
    result = run_with_runner(home, environment, tree, limits, RunSpec(only, options=options), shortcut.preload)
    reply = read_output(result, "rounds.json", _Rounds)
    return list(map(set, reply.passed)) if reply else []


def find_tests_passing_alone(
    home: Home, environment: Environment, tree: Tree, limits: Limits, only: Sequence[str], seconds: float
) -> set[str]:
    """Run each test in a process of its own, in this order and for up to `seconds`, and return those that pass.

    Without `Feature.REPEATS` none is run.
    """
    if not supports(environment.recipe, Feature.REPEATS):
        return set()
    options: SuiteOptions = {"rounds": 1, "alone": True, "seconds": seconds}
    result = run_with_runner(home, environment, tree, limits.plus(seconds), RunSpec(only, options=options))
    reply = read_output(result, "rounds.json", _Rounds)
    return set[str]().union(*reply.passed) if reply else set()


def find_tests_failing_when_stalled(
    home: Home, environment: Environment, tree: Tree, limits: Limits, only: Sequence[str]
) -> set[str]:
    """Find the tests that fail when the process stalls between their reads of a clock, if the runner can stall them."""
    if not supports(environment.recipe, Feature.STALLING):
        return set()
    longer = limits.plus(limits.cpu_seconds + _STALL_SECONDS)
    result = run_with_runner(home, environment, tree, longer, RunSpec(only, options={"stall_seconds": _STALL_SECONDS}))
    reply = read_output(result, "stalled.json", _Stalled)
    return reply.failed.intersection(only) if reply else set()


def record_suite(
    home: Home, environment: Environment, tree: Tree, limits: Limits, only: Sequence[str]
) -> Recording | None:
    """Run tests under a tracer, and return what it recorded. Return None if the runner has none, or the run fails.

    The tests' outcomes are ignored, since tracing can change them.
    """
    if not supports(environment.recipe, Feature.RECORDING):
        return None
    result = run_with_runner(home, environment, tree, limits, RunSpec(only, options={"record": True}))
    return read_output(result, "recording.json", Recording)


def map_suite(
    home: Home,
    environment: Environment,
    gold: Tree,
    limits: Limits,
    without: Sequence[str],
    preload: Preload,
    only: Sequence[str] | None = None,
) -> CoverageMap | None:
    """Run gold's tests to learn what each one touches. Return None if the runner cannot tell, or the run fails."""
    if not supports(environment.recipe, Feature.COVERAGE_MAP):
        return None
    roles = Roles(environment.recipe)
    sources = [path for path in gold if path.endswith(".py") and not roles.is_test(path)]
    result = run_with_runner(home, environment, gold, limits, RunSpec(only, without, options={"map": sources}), preload)
    return read_output(result, "map.json", CoverageMap)


def run_with_runner(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    spec: RunSpec,
    preload: Preload | None = None,
    hash_seed: int = 0,
) -> Result:
    """Ask the runner what to run, and run it, warm if there is a `preload` and the runner can use it."""
    invocation = runner_for(environment.recipe).invocation(environment, tree, spec)
    files, parent = invocation.tree, None
    if preload and invocation.warm_start:
        parent = preload.parent_of_tests(tree, invocation.program, invocation.warm_start)
    return run_guest(home, environment, files, invocation.program, invocation.request, limits, hash_seed, parent)
