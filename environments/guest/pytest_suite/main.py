"""The program `suite`: it runs pytest with the plugins that the request calls for, and writes their results."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

# Imported while the workspace is still last on the path, so that nothing in it can stand in.
import pytest

from ..runtime.system_packages import use_system
from ..suite.monitor import RunMonitor, prepare_sandbox, write_output
from ..suite.tamper_detection import TamperDetector
from . import collection
from .adapters import BudgetPlugin, RoundsPlugin, StallingPlugin, TamperPlugin, TimeoutPlugin
from .pause_before_collection import PauseBeforeCollection
from .reporter import OutcomeReporter
from .selection import SelectionPlugin
from .versions import supported_arguments

if TYPE_CHECKING:
    from ..runtime.messages import ParentRequest, ResultsReply, SuiteRequest

_OPTIONS = ["-q", "--tb=no", "--rootdir=/work", "--continue-on-collection-errors", "-o", "addopts="]


class PytestRun:
    """The plugins of one run. Those in `plugins` can be registered before `configure` gives the request."""

    def __init__(self) -> None:
        self._selection = SelectionPlugin()
        self._reporter = OutcomeReporter()
        self.tamper_detector = TamperDetector()
        self.plugins: list[object] = [collection, self._selection, self._reporter, TamperPlugin(self.tamper_detector)]

    def configure(self, request: SuiteRequest) -> None:
        """Prepare the sandbox, and hand the request to the plugins. Exit with status 2 if the set-up fails."""
        prepare_sandbox(request)
        self._request = request
        self._monitor = RunMonitor(request, self.tamper_detector, pytest.fail)
        self._selection.configure(request, self._monitor)
        self._reporter.configure(request.get("canaries", []), request["targets"], request["sources"])

    def optional_plugins(self) -> Iterator[object]:
        """Make the further plugins that the request asks for."""
        request, monitor = self._request, self._monitor
        if request.get("test_seconds"):
            yield TimeoutPlugin(monitor.timeout)
        if request.get("budget_seconds"):
            yield BudgetPlugin(monitor.budget, self._reporter)
        if request.get("record"):
            from ..recording.plugin import Recorder

            self._recorder = Recorder(monitor.sources)
            yield self._recorder
        if request.get("map"):
            from .coverage_map import CoveragePlugin

            yield CoveragePlugin(request["map"])
        if request.get("rounds"):
            yield RoundsPlugin(request, self._reporter)
        if request.get("stall_seconds"):
            yield StallingPlugin(monitor.sources, request["stall_seconds"])

    def finish(self, status: int) -> NoReturn:
        """Write the results and exit at once, so that neither exit handlers nor stray threads can change them."""
        if self._reporter.finished:
            self._monitor.write_report(self._results())
        if self._request.get("record"):
            write_output("recording.json", self._recorder.recording())
        sys.stdout.flush()
        os._exit(int(status))

    def _results(self) -> ResultsReply:
        unknown_options = dict.fromkeys(collection.unknown_options, "no installed plugin has this option")
        return {
            "tests": self._reporter.outcomes(),
            "canaries": self._reporter.canary_statuses(),
            "uncollected": self._reporter.uncollected,
            "passed_over": {**unknown_options, **self._reporter.passed_over},
        }


def _run_pytest(arguments: list[str], plugins: list[object], explain: bool = False) -> int:
    assertions = "rewrite" if explain else "plain"
    return pytest.main([*_OPTIONS, f"--assert={assertions}", *supported_arguments(arguments)], plugins)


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
