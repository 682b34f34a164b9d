"""Raw test outcomes: one run of a tree's tests in a sandbox, per test id."""

import json
import secrets
import shlex
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from swe_flywheel.environments.builds import run_guest
from swe_flywheel.environments.layout import is_source, root_of_test, runnable_tests
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.runner_options import kept_options
from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Cap, Limits, Result
from swe_flywheel.infra.store import Value
from swe_flywheel.infra.text import one_line

Status = Literal["passed", "skipped", "failed"]
V = TypeVar("V", bound=Value)
_CANARIES = 3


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


class SuiteRun(Value):
    report: Report | None
    canaries: list[str]
    status: int
    exceeded: Cap | None
    last_words: str
    cpu_seconds: float
    wall_seconds: float

    def outcome(self, test: str) -> Outcome | None:
        return self.report.tests.get(test) if self.report else None

    def passed(self) -> set[str]:
        tests = self.report.tests if self.report else {}
        return {test for test, outcome in tests.items() if outcome.status == "passed"}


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


def run_suite(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    targets: Sequence[str] = (),
    only: Sequence[str] | None = None,
    explain: bool = False,
) -> SuiteRun:
    """Run every test, or `only` these. The canaries are named and placed like `targets`.

    With `explain`, failed assertions show their values. That can double the time, so no verdict rests on it.
    """
    canaries = [secrets.token_hex(4) for _ in range(_CANARIES)]
    result = _run(home, environment, tree, limits, only, canaries=canaries, targets=list(targets[:50]), explain=explain)
    lines = result.output.decode(errors="replace").strip().splitlines()
    return SuiteRun(
        report=read_output(result, "report.json", Report),
        canaries=canaries,
        status=result.status,
        exceeded=result.exceeded,
        last_words=one_line(lines[-1] if lines else "", 200),
        cpu_seconds=result.cpu_seconds,
        wall_seconds=result.wall_seconds,
    )


def record_suite(
    home: Home, environment: Environment, tree: Tree, limits: Limits, only: Sequence[str]
) -> Recording | None:
    """Run the tests under a tracer. Their outcomes are ignored, since tracing can change them."""
    result = _run(home, environment, tree, limits, only, record=True)
    return read_output(result, "recording.json", Recording)


def _run(
    home: Home,
    environment: Environment,
    tree: Tree,
    limits: Limits,
    only: Sequence[str] | None,
    **request: Any,
) -> Result:
    modules = runnable_tests(tree)
    if only is not None:
        wanted = {test.partition("::")[0] for test in only}
        modules = [module for module in modules if module in wanted] or modules
    sources = list(filter(is_source, tree))
    # Folders, not modules: pytest gives up if the `conftest.py` beside any of its arguments fails to load.
    names = shlex.join(sorted({module.rpartition("/")[2] for module in modules}))
    arguments = [*kept_options(tree), "-o", f"python_files={names}", "--", *dict.fromkeys(map(root_of_test, modules))]
    request |= {"arguments": arguments, "modules": modules, "sources": sources, "only": only}
    return run_guest(home, environment, tree, "suite", request, limits)


def read_output(result: Result, name: str, kind: type[V]) -> V | None:
    """A guest's JSON file, or None if it is missing or is not what a guest writes."""
    try:
        return kind.model_validate(json.loads(result.files[name]))
    except (KeyError, ValueError, RecursionError):
        return None
