"""Raw test outcomes: one run of a tree's tests in a sandbox, per test id."""

import ast
import itertools
import json
import secrets
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar

from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.builds.builder import run_guest
from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.selection import CoverageMap
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.junit import Status, worst_results
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.data_roles import Reader
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.arguments import command_request, folders_of_tests, pytest_options, suite_request
from swe_flywheel.environments.runners.arguments import modules_of_tests as modules_of_tests
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Cap, Limits, Result
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.infra.text import one_line

V = TypeVar("V", bound=Value)
Doctests = dict[str, dict[str, list[Any]]]
"""By source file and by name, the examples of each doctest."""
CANARIES = 3
_STALL_SECONDS = 12


class Outcome(Value):
    status: Status
    message: str = ""
    defined: str = ""
    """Where the test function is written, as `path::name`."""
    seconds: float = 0
    """Of CPU time."""


class Report(Value):
    """What the plugin wrote when pytest finished. Patched code could have forged any of it."""

    tests: dict[str, Outcome]
    canaries: dict[str, Status]
    uncollected: dict[str, str]
    runner_changes: list[str]
    """Parts of pytest that were replaced or added while the tests ran."""
    strangers: tuple[str, ...] = ()
    """The tree's modules that were loaded from an installed copy."""
    stopped: tuple[str, ...] = ()
    """Tests that passed their own cap on CPU time."""
    left: dict[str, str] = {}  # noqa: RUF012
    """The shared state that the tests changed: by name, a hash of what it holds afterwards."""
    unloaded: tuple[str, ...] = ()
    """Watched files that the tests did not import."""
    warm: bool = False
    passed_over: dict[str, str] = {}  # noqa: RUF012
    """The modules and classes that were skipped whole, and the options that nothing took, each with the cause."""
    readers: dict[str, Reader] = {}  # noqa: RUF012
    doctests: Doctests = {}  # noqa: RUF012
    """These two come only from a run that surveys."""


class _Results(Value):
    files: list[tuple[str, str]]
    """The test file, if the command ran only one, and a result file's bytes."""


class _Rounds(Value):
    passed: list[list[str]]


class _Stalled(Value):
    failed: set[str]


class SuiteRun(Value):
    report: Report | None
    canaries: list[str]
    status: int
    honest_status: int | None = 1
    """What pytest exits with when only the canaries fail. Other runners differ."""
    exceeded: Cap | None
    last_words: str
    cpu_seconds: float
    wall_seconds: float

    def outcome(self, test: str) -> Outcome | None:
        return self.report.tests.get(test) if self.report else None

    def errors(self) -> list[tuple[str, str]]:
        """Each file that did not load and each test that failed, as a path and a message."""
        if self.report is None:
            return [("", self.last_words)]
        failed = [
            (test.partition("::")[0], one.message) for test, one in self.report.tests.items() if one.status == "failed"
        ]
        return [*self.report.uncollected.items(), *failed]

    def passed(self) -> set[str]:
        tests = self.report.tests if self.report else {}
        return {test for test, outcome in tests.items() if outcome.status == "passed"}.difference(self.stopped())

    def stopped(self) -> tuple[str, ...]:
        return self.report.stopped if self.report else ()


class RecordedCall(Value):
    code: str
    """A few lines of Python whose last expression is the value to observe."""
    role: Literal["made", "asserted", "assertion"]
    """The test only made the call; asserted on its value or exception; or this is the whole assertion."""


class RecordedTest(Value):
    calls: list[RecordedCall]
    functions: list[int]
    """Indices into `Recording.functions`."""


class Recording(Value):
    lines: dict[str, list[int]] = {}  # noqa: RUF012
    """The source lines that ran inside tests, by path."""
    functions: list[tuple[str, int]] = []  # noqa: RUF012
    """Path and first line of each function that ran."""
    arguments: list[list[str]] = []  # noqa: RUF012
    """For each of them, the numbers and strings that it was given, as `ascii` writes them."""
    tests: dict[str, RecordedTest] = {}  # noqa: RUF012


class Shortcut(NamedTuple):
    """How a run under pytest may save time."""

    warmth: Preload | None = None
    narrow: bool = False
    """`only` holds the ids of tests, so nothing else need be collected."""
    first: Sequence[str] = ()
    deciding: Sequence[str] = ()
    """The run ends when one of these fails."""
    watched: Sequence[str] = ()
    """Changed files. With any, the report has `left` and `unloaded`."""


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
) -> SuiteRun:
    """Run every test, or `only` these tests and files. The canaries are named and placed like `targets`.

    With `explain`, failed assertions show their values. That can double the time, so no verdict rests on it.
    Under pytest, the tests in `without` are left out, and one that takes over `test_seconds` is stopped.
    With `survey`, the report says who read each file, and what the doctests are.
    """
    canaries = [secrets.token_hex(4) for _ in range(CANARIES)]
    if environment.recipe.runner == "pytest":
        request: dict[str, Any] = {
            "canaries": canaries,
            "targets": list(targets[:50]),
            "explain": explain,
            "survey": survey,
        }
        request |= {"without": list(without), "test_seconds": test_seconds, **(shortcut._asdict() if shortcut else {})}
        result = _run(home, environment, tree, limits, only, **request)
        report = read_output(result, "report.json", Report)
    else:
        canaries = canaries if targets and environment.recipe.runner != "command" else []
        result, report = _run_command(home, environment, tree, limits, targets, only, canaries)
    lines = result.output.decode(errors="replace").strip().splitlines()
    return SuiteRun(
        report=report,
        canaries=canaries,
        status=result.status,
        honest_status=1 if environment.recipe.runner == "pytest" else None,
        exceeded=result.exceeded,
        last_words=one_line(lines[-1] if lines else "", 200),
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
    """The tests that passed in each round. Each round starts from the same state, and none after `seconds`."""
    request: dict[str, Any] = {"rounds": rounds, "backwards": backwards, "seconds": seconds}
    request |= shortcut._asdict() if shortcut else {}
    result = _run(home, environment, tree, limits, only, **request)
    reply = read_output(result, "rounds.json", _Rounds)
    return list(map(set, reply.passed)) if reply else []


def fail_when_stalled(
    home: Home, environment: Environment, tree: Tree, limits: Limits, only: Sequence[str]
) -> set[str]:
    """The tests that fail when the process stalls between their reads of a clock."""
    longer = limits.plus(limits.cpu_seconds + _STALL_SECONDS)
    result = _run(home, environment, tree, longer, only, stall_seconds=_STALL_SECONDS)
    reply = read_output(result, "stalled.json", _Stalled)
    return reply.failed.intersection(only) if reply else set()


def record_suite(
    home: Home, environment: Environment, tree: Tree, limits: Limits, only: Sequence[str]
) -> Recording | None:
    """Run the tests under a tracer. Their outcomes are ignored, since tracing can change them."""
    result = _run(home, environment, tree, limits, only, record=True)
    return read_output(result, "recording.json", Recording)


def map_suite(
    home: Home, environment: Environment, gold: Tree, limits: Limits, without: Sequence[str], warmth: Preload
) -> CoverageMap | None:
    roles = Roles(environment.recipe)
    code = [path for path in gold if path.endswith(".py") and not roles.is_test(path)]
    result = _run(home, environment, gold, limits, None, warmth, map=code, without=without)
    return read_output(result, "map.json", CoverageMap)


def _run(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    only: Sequence[str] | None,
    warmth: Preload | None = None,
    **request: Any,
) -> Result:
    request |= suite_request(environment, tree, only)
    parent = warmth and warmth.parent_of_tests(
        tree, pytest_options(environment, tree), folders_of_tests(environment, tree)
    )
    files = warmth.with_bytecode(tree) if warmth else tree
    return run_guest(home, environment, files, "suite", request, limits, parent=parent)


def _run_command(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    targets: Sequence[str],
    only: Sequence[str] | None,
    canaries: list[str],
) -> tuple[Result, Report | None]:
    tree, request = command_request(environment, tree, targets, only, canaries)
    result = run_guest(home, environment, tree, "command", request, limits)
    results = read_output(result, "results.json", _Results)
    return result, _report(results, canaries) if results else None


def _report(results: _Results, canaries: list[str]) -> Report | None:
    worst = worst_results(results.files).values()
    tests = {case.id: Outcome(status=case.status, message=case.message) for case in worst}
    sung = {name: tests.pop(test).status for name in canaries for test in list(tests) if test.endswith(f"::{name}")}
    # A file that does not load is reported as one test with its name.
    broken = [test for test in tests if test.partition("::")[2].removeprefix("/work/") == test.partition("::")[0]]
    uncollected = {test.partition("::")[0]: tests.pop(test).message for test in broken}
    return Report(tests=tests, canaries=sung, uncollected=uncollected, runner_changes=[]) if results.files else None


def read_output(result: Result, name: str, kind: type[V]) -> V | None:
    """A guest's JSON file, or None if it is missing or is not what a guest writes."""
    try:
        return kind.model_validate(json.loads(result.files[name]))
    except (KeyError, ValueError, RecursionError):
        return None


_ROLES = ("asserted", "made", "assertion")


def calls_of(recording: Recording, tests: Iterable[str], limit: int) -> list[RecordedCall]:
    """A stable sample of the tests' calls, those that were asserted on first."""
    calls = [call for test in tests if test in recording.tests for call in recording.tests[test].calls]
    calls.sort(key=lambda call: (_ROLES.index(call.role), stable_seed(call.code)))
    best: dict[str, RecordedCall] = {}
    for call in calls:
        best.setdefault(call.code, call)
    return list(itertools.islice((call for call in best.values() if _is_a_call(call.code)), limit))


@lru_cache(maxsize=8192)
def _is_a_call(code: str) -> bool:
    """The recording was made beside the source's own code, so it is checked like any input."""
    module = parse(code.encode(errors="replace"))
    return bool(module and module.body and isinstance(module.body[-1], ast.Expr))


def function_of(test: str) -> str:
    return test.partition("[")[0]
