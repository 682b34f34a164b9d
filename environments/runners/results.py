"""The raw results of one run of the tests, in the same form for every runner."""

from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.junit import Status
from swe_flywheel.environments.guest.runtime.messages import DoctestExamples, FileReader
from swe_flywheel.infra.sandbox.inside.messages import Cap
from swe_flywheel.infra.storage.records import Value


class Outcome(Value):
    """The result of one test."""

    status: Status
    message: str = ""
    defined: str = ""
    """Where the test function is written, as `path::name`."""
    seconds: float = 0
    """CPU time."""


class Report(Value):
    """What the runner reported when it finished. Patched code could have forged any of it."""

    tests: dict[str, Outcome]
    canaries: dict[str, Status]
    uncollected: dict[str, str]
    """The error of each file that did not load."""
    runner_changes: list[str]
    """Parts of the runner, or of our guest code, that were replaced or added while the tests ran."""
    strangers: tuple[str, ...] = ()
    """The tree's modules that were loaded from an installed copy."""
    stopped: tuple[str, ...] = ()
    """Tests that exceeded their own limit on CPU time."""
    unstarted: tuple[str, ...] = ()
    """Tests that did not start, because the run's budget was spent."""
    left: dict[str, str] = {}  # noqa: RUF012
    """The shared state that the tests changed: by name, a hash of what it holds afterwards."""
    unloaded: tuple[str, ...] = ()
    """Watched files that the tests did not import."""
    warm: bool = False
    """The run started from a warm parent."""
    passed_over: dict[str, str] = {}  # noqa: RUF012
    """The modules and classes that were skipped whole, and the options that nothing took, each with the cause."""
    readers: dict[str, FileReader] = {}  # noqa: RUF012
    """Who read each file. Only a run with `survey` has it."""
    doctests: DoctestExamples = {}  # noqa: RUF012
    """Only a run with `survey` has them."""


class SuiteRun(Value):
    """One run of the tests: the runner's report, if it left one, and what the sandbox measured."""

    report: Report | None
    canaries: list[str]
    status: int
    honest_status: int | None = 1
    """What the runner exits with when only the canaries fail, or None if its status proves nothing."""
    exceeded: Cap | None
    last_output_line: str
    """The last line of the output."""
    cpu_seconds: float
    wall_seconds: float

    def outcome(self, test: str) -> Outcome | None:
        """Return a test's outcome, or None if none was reported."""
        return self.report.tests.get(test) if self.report else None

    def errors(self) -> list[tuple[str, str]]:
        """List each file that did not load and each test that failed, as a path and a message."""
        if self.report is None:
            return [("", self.last_output_line)]
        outcomes = self.report.tests.items()
        failed = [(TestId(test).path, outcome.message) for test, outcome in outcomes if outcome.status == "failed"]
        return [*self.report.uncollected.items(), *failed]

    def passed(self) -> set[str]:
        """Return the tests that passed without being stopped."""
        tests = self.report.tests if self.report else {}
        return {test for test, outcome in tests.items() if outcome.status == "passed"}.difference(self.stopped())

    def unstarted(self) -> tuple[str, ...]:
        """Return the tests that did not start, because the run's budget was spent."""
        return self.report.unstarted if self.report else ()

    def stopped(self) -> tuple[str, ...]:
        """Return the tests that exceeded their own limit on CPU time."""
        return self.report.stopped if self.report else ()
