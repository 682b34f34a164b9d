"""The program `suite`: it runs pytest with the plugins that the request calls for, and writes their results."""

from __future__ import annotations

import json
import os
import random
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, NoReturn

# Imported while the workspace is still last on the path, so that nothing in it can stand in.
import pytest

from ..runtime.logged_commands import CommandFailed
from ..runtime.services import prepare
from ..runtime.system_packages import use_system
from . import collection
from .budget import BudgetedRun
from .pause_before_collection import PauseBeforeCollection
from .reporter import OutcomeReporter
from .selection import SelectionPlugin
from .tamper_detection import TamperDetector

if TYPE_CHECKING:
    from ..runtime.messages import ParentRequest, SuiteReply, SuiteRequest

_OPTIONS = ["-q", "--tb=no", "--rootdir=/work", "--continue-on-collection-errors", "-o", "addopts="]


class PerTestTimeout:
    """A plugin that stops a test that exceeds its CPU time, so that one endless loop does not cost the whole suite."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.stopped: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Run the test's body under a timer that fails it."""

        def stop(*_: object) -> None:
            self.stopped.add(item.nodeid)
            pytest.fail(f"stopped after {self._seconds:g} s of CPU time")

        signal.signal(signal.SIGPROF, stop)
        signal.setitimer(signal.ITIMER_PROF, self._seconds, 1)  # It fires every second, in case the test catches it.
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)


class PytestRun:
    """The plugins of one run. Those in `plugins` can be registered before `configure` gives the request."""

    def __init__(self) -> None:
        self._selection = SelectionPlugin()
        self._reporter = OutcomeReporter()
        self.tamper_detector = TamperDetector()
        self.plugins: list[object] = [collection, self._selection, self._reporter, self.tamper_detector]

    def configure(self, request: SuiteRequest) -> None:
        """Prepare the sandbox, and hand the request to the plugins. Exit with status 2 if the set-up fails."""
        try:
            prepare(request)
        except CommandFailed:
            sys.exit(2)
        random.seed(0)  # For what modules draw when they are imported.
        self._request = request
        self._timeout = PerTestTimeout(request.get("test_seconds", 0))
        self._budget = BudgetedRun(request.get("order", ()), request.get("budget_seconds", 0))
        self._sources = {f"/work/{path}" for path in request["sources"]}
        self._selection.configure(request)
        self._reporter.configure(request.get("canaries", []), request["targets"], request["sources"])
        self.tamper_detector.configure(self._sources, request["targets"])
        # Modules that few runs need are imported only by those runs.
        if request.get("survey") or os.path.exists(request["examples"]):
            from .doctests import DoctestReplacer

            self._doctests = DoctestReplacer(self._sources, request["examples"])
        if request.get("survey"):
            from .file_reads import FileReadTracker

            self._file_reads = FileReadTracker(self._sources)

    def optional_plugins(self) -> Iterator[object]:
        """Make the further plugins that the request asks for."""
        request = self._request
        if request.get("test_seconds"):
            yield self._timeout
        if request.get("order") or request.get("budget_seconds"):
            yield self._budget
        if request.get("record"):
            from ..recording.plugin import Recorder

            self._recorder = Recorder(self._sources)
            yield self._recorder
        if request.get("map"):
            from .coverage_map import CoverageMapper

            yield CoverageMapper({f"/work/{path}" for path in request["map"]})
        if request.get("rounds"):
            from .reruns import RoundRepeater

            yield RoundRepeater(request, self._reporter.outcomes)
        if request.get("stall_seconds"):
            from .stalling import ClockStaller

            yield ClockStaller(self._sources, request["stall_seconds"])

    def finish(self, status: int) -> NoReturn:
        """Write the results and exit at once, so that neither exit handlers nor stray threads can change them."""
        if self._reporter.finished:
            _write("report.json", self._report())
        if self._request.get("record"):
            _write("recording.json", self._recorder.recording())
        sys.stdout.flush()
        os._exit(int(status))

    def _report(self) -> SuiteReply:
        runner_changes = self.tamper_detector.changes()
        unknown_options = dict.fromkeys(collection.unknown_options, "no installed plugin has this option")
        report: SuiteReply = {
            "tests": self._reporter.outcomes(),
            "canaries": self._reporter.canary_statuses(),
            "uncollected": self._reporter.uncollected,
            "passed_over": {**unknown_options, **self._reporter.passed_over},
            "runner_changes": runner_changes,
            "strangers": _loaded_from_copies(self._request["importable"]),
            "stopped": sorted(self._timeout.stopped),
            "unstarted": self._budget.unstarted,
            "left": self._selection.changed_state,
            "unloaded": self._selection.unloaded,
            "warm": "warm" in self._request,
        }
        if self._request.get("survey"):
            report["readers"] = self._file_reads.readers()
            report["doctests"] = self._doctests.examples_in_source
        return report


def _loaded_from_copies(importable: list[str]) -> list[str]:
    """List the tree's modules that were loaded from an installed copy, where no patch would reach them."""
    files = {name: str(vars(sys.modules[name]).get("__file__")) for name in importable if sys.modules.get(name)}
    return sorted(name for name, path in files.items() if path.startswith("/env/"))


def _write(name: str, document: object) -> None:
    with open(f"/out/{name}", "w") as file:
        file.write(json.dumps(document))


def _run_pytest(arguments: list[str], plugins: list[object], explain: bool = False) -> int:
    assertions = "rewrite" if explain else "plain"
    return pytest.main([*_OPTIONS, f"--assert={assertions}", *arguments], plugins)


def main(request: SuiteRequest, run: PytestRun | None = None) -> None:
    """Run the tests. A warm parent passes the `run` that it made ahead of time."""
    run = run or PytestRun()
    run.configure(request)
    plugins = [*run.plugins, *run.optional_plugins()]
    run.finish(_run_pytest(request["arguments"], plugins, request.get("explain", False)))


def main_when_warm(parent: ParentRequest, wait: Callable[[Callable[[], None]], SuiteRequest]) -> None:
    """Get ready as a warm parent, and run each command's tests. With `arguments`, pytest is configured beforehand."""
    use_system()
    run = PytestRun()
    if not parent["arguments"]:
        return main(wait(run.tamper_detector.note_existing_classes), run)

    def wait_for_command() -> SuiteRequest:
        request = wait(run.tamper_detector.note_existing_classes)
        run.configure(request)
        return request

    pause = PauseBeforeCollection(wait_for_command, run.optional_plugins)
    run.finish(_run_pytest(parent["arguments"], [*run.plugins, pause]))
