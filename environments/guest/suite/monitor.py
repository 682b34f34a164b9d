"""Watching one run of the tests from before the project's code loads, and writing the report of it."""

from __future__ import annotations

import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..runtime.loaded_modules import is_project_module
from ..runtime.logged_commands import CommandFailed
from ..runtime.services import prepare
from .cpu_time import Budget, Timeout
from .shared_state import SharedState
from .tamper_detection import TamperDetector

if TYPE_CHECKING:
    from ..runtime.messages import ResultsReply, RunRequest, SuiteReply


def prepare_sandbox(request: RunRequest) -> None:
    """Start the services and run the set-up commands. Exit with status 2 if one fails."""
    try:
        prepare(request)
    except CommandFailed:
        sys.exit(2)


class RunMonitor:
    """Gathers all that a report holds besides the tests' own results. `fail` is as for `Timeout`."""

    def __init__(self, request: RunRequest, tamper_detector: TamperDetector, fail: Callable[[str], object]) -> None:
        random.seed(0)  # For what modules draw when they are imported.
        self.sources = {f"/work/{path}" for path in request["sources"]}
        self.timeout = Timeout(request.get("test_seconds", 0), fail)
        self.budget = Budget(request.get("budget_seconds", 0))
        self.tamper_detector = tamper_detector
        tamper_detector.configure(self.sources, request["targets"])
        self._request = request
        self._changed_state: dict[str, str] = {}
        self._unloaded: list[str] = []
        # Modules that few runs need are imported only by those runs.
        if request.get("survey") or os.path.exists(request["examples"]):
            from .doctests import DoctestReplacer

            self._doctests = DoctestReplacer(self.sources, request["examples"])
            tamper_detector.accept("doctest")
        if request.get("survey"):
            from .file_reads import FileReadTracker

            self._file_reads = FileReadTracker(self.sources)
        if "observe" in request:
            from ..observing.transcript import Transcriber

            Transcriber(request["observe"])

    @contextmanager
    def around_all_tests(self) -> Iterator[None]:
        """With watched files, compare the shared state before and after the tests, and see which files were loaded."""
        watched = self._request.get("watched", ())
        state = SharedState() if watched else None
        yield
        if state:
            modules = filter(is_project_module, list(sys.modules.values()))
            loaded = {vars(module).get("__file__") for module in modules}
            self._changed_state = state.changes()
            self._unloaded = [path for path in watched if f"/work/{path}" not in loaded]

    def write_report(self, results: ResultsReply) -> None:
        """Complete the runner's results, and write them as `report.json`."""
        report: SuiteReply = {
            "tests": results["tests"],
            "canaries": results["canaries"],
            "uncollected": results["uncollected"],
            "passed_over": results["passed_over"],
            "runner_changes": self.tamper_detector.changes(),
            "strangers": _loaded_from_copies(self._request["importable"]),
            "stopped": sorted(self.timeout.stopped),
            "unstarted": self.budget.unstarted,
            "left": self._changed_state,
            "unloaded": self._unloaded,
            "warm": "warm" in self._request,
        }
        if self._request.get("survey"):
            report["readers"] = self._file_reads.readers()
            report["doctests"] = self._doctests.examples_in_source
        write_output("report.json", report)


def write_output(name: str, document: object) -> None:
    """Write a file of JSON for the host."""
    with open(f"/out/{name}", "w") as file:
        file.write(json.dumps(document))


def _loaded_from_copies(importable: list[str]) -> list[str]:
    """List the tree's modules that were loaded from an installed copy, where no patch would reach them."""
    files = {name: str(vars(sys.modules[name]).get("__file__")) for name in importable if sys.modules.get(name)}
    return sorted(name for name, path in files.items() if path.startswith("/env/"))
