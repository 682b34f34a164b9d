"""Runs pytest with a plugin that reports outcomes per test id and plants the canaries."""

from __future__ import annotations

import inspect
import json
import linecache
import os
import random
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any, NoReturn

# Imported while the workspace is still last on the path, so that nothing in it can stand in.
import pytest

from ..calls.canonical import without_addresses
from ..runtime.logged_commands import Failed
from ..runtime.services import prepare
from ..runtime.system_packages import use_system
from . import collection as collecting
from .pause_before_collection import Resumption
from .selection import Selection
from .tamper_detection import Integrity

_WORST_LAST = ["passed", "skipped", "failed"]
# Values inside values, the test's own name, the host's folders, and advice to run pytest again.
_NOISE = re.compile(r"\n +\+ {3,}(where|and) .*|[\w.]+\.<locals>\.| from '/[^']*'|\n *(Use -v+ to|Omitting \d+ ).*")
_OPTIONS = ["-q", "--tb=no", "--rootdir=/work", "--continue-on-collection-errors", "-o", "addopts="]


class PerTestTimeout:
    """Stops a test that passes its CPU time, so that one endless loop does not cost the whole suite."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.stopped: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        def stop(*_: object) -> None:
            self.stopped.add(item.nodeid)
            pytest.fail(f"stopped after {self._seconds:g} s of CPU time")

        signal.signal(signal.SIGPROF, stop)
        signal.setitimer(signal.ITIMER_PROF, self._seconds, 1)  # Again and again, in case it is caught.
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)


class Reporter:
    def take(self, canaries: list[str], targets: list[str], sources: list[str]) -> None:
        self._tokens, self._targets, self._sources = canaries, set(targets), set(sources)
        self._began = 0.0
        self._canaries: dict[str, str] = {}
        self._tests: dict[str, dict[str, Any]] = {}
        self._messages: dict[str, str] = {}
        self._defined: dict[str, str] = {}
        self._uncollected: dict[str, str] = {}
        self._passed_over: dict[str, str] = {}
        self.finished = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items, chance = session.items, random.SystemRandom()
        self._defined = {item.nodeid: _definition(item) for item in items}
        functions: list[pytest.Item] = [item for item in items if isinstance(item, pytest.Function)]
        models = [item for item in functions or items if item.nodeid in self._targets] or functions or list(items)
        for index, token in enumerate(self._tokens if models else ()):
            model = chance.choice(models)
            module = _file_of(model)
            name = f"{getattr(model, 'originalname', 'test')}_{token}"
            canary = pytest.Function.from_parent(module, name=name, callobj=_failing(index, name))
            self._canaries[canary.nodeid] = token
            # After the module's last test, so that no fixture is torn down earlier than it would be.
            last = max(place for place, item in enumerate(items) if _file_of(item) is module)
            items.insert(last + 1, canary)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            lines = [line[1:].strip() for line in str(report.longrepr).splitlines() if line.startswith("E ")]
            self._uncollected[report.nodeid] = lines[-1] if lines else str(report.longrepr)[-300:]
        elif report.skipped and isinstance(report.longrepr, tuple):
            self._passed_over[report.nodeid] = report.longrepr[2]

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        functions = {item.nodeid.partition("[")[0] for item in items}  # One may have thousands of cases.
        self._passed_over.update(dict.fromkeys(functions, "the project's options or conftest.py deselect it"))

    def pytest_warning_recorded(self, warning_message: Any) -> None:
        # A warm parent meets warnings before it has a request.
        if issubclass(warning_message.category, pytest.PytestCollectionWarning) and hasattr(self, "_passed_over"):
            path, text = os.path.relpath(warning_message.filename, "/work"), str(warning_message.message)
            if path not in self._sources:  # A class of the source may be named `Test...`.
                self._passed_over[f"{path}::line {warning_message.lineno}"] = text

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        random.seed(0)
        self._began = time.process_time()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None]:
        yield  # Only now has pytest moved a unittest case's error into the call.
        if call.excinfo and item.nodeid not in self._messages:
            self._messages[item.nodeid] = _message(call.excinfo)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Only a body that ran can pass, and of several results for one id the worst stands.
        if report.passed and report.when != "call":
            return
        status = "skipped" if hasattr(report, "wasxfail") or report.outcome not in _WORST_LAST else report.outcome
        earlier = self._tests.get(report.nodeid, {"status": "passed"})["status"]
        self._tests[report.nodeid] = {
            "status": max(status, earlier, key=_WORST_LAST.index),
            "message": self._messages.get(report.nodeid, ""),
            "defined": self._defined.get(report.nodeid, ""),
            "seconds": time.process_time() - self._began,
        }

    def pytest_sessionfinish(self) -> None:
        self.finished = True

    def report(self) -> dict[str, Any]:
        tests = dict(self._tests)
        canaries = {token: tests.pop(test)["status"] for test, token in self._canaries.items() if test in tests}
        passed_over = {
            **dict.fromkeys(collecting.unknown_options, "no installed plugin has this option"),
            **self._passed_over,
        }
        return {"tests": tests, "canaries": canaries, "uncollected": self._uncollected, "passed_over": passed_over}


def _file_of(item: pytest.Item) -> Any:
    return next((node for node in item.listchain()[::-1] if isinstance(node, pytest.File)), item.parent)


def _failing(index: int, name: str) -> Callable[[], None]:
    """A test that fails in one of the ways that real ones do."""
    import unittest

    def canary() -> None:
        if index % 3 == 0:
            raise AssertionError(f"assert {random.random()} == {random.random()}")
        if index % 3 == 1:
            unittest.TestCase().assertEqual(len(name), -1)
        else:
            with pytest.raises(ValueError):
                len(name)

    canary.__name__ = canary.__qualname__ = name
    return canary


def _message(error: pytest.ExceptionInfo[BaseException]) -> str:
    text, failure = error.exconly(), getattr(error.value, "failures", [error.value])
    if isinstance(failure, list) and failure and hasattr(failure[0], "example"):
        return _doctest_message(failure[0])
    if text == "AssertionError":
        frame, line = list(traceback.walk_tb(error.tb))[-1]
        text += f": {linecache.getline(frame.f_code.co_filename, line).strip()}"
    return without_addresses(_NOISE.sub("", text[:4000])[:600])


def _doctest_message(failure: Any) -> str:
    got = failure.got if hasattr(failure, "got") else repr(failure.exc_info[1])
    said = (text.strip() for text in (failure.example.source, got, failure.example.want))
    return without_addresses("{} gives {}, but should give {}".format(*said)[:600])


def _definition(item: pytest.Item) -> str:
    function = inspect.unwrap(getattr(item, "function", len))
    code = getattr(function, "__code__", None)
    return f"{os.path.relpath(code.co_filename, '/work')}::{function.__qualname__}" if code else ""


def _strangers(importable: list[str]) -> list[str]:
    """The tree's modules that were loaded from somewhere else, where no patch would reach them."""
    files = {name: str(vars(sys.modules[name]).get("__file__")) for name in importable if sys.modules.get(name)}
    return sorted(name for name, path in files.items() if path.startswith("/env/"))


def _write(name: str, document: dict[str, Any]) -> None:
    with open(f"/out/{name}", "w") as file:
        file.write(json.dumps(document))


class PytestRun:
    """Its plugins can be registered before the request is known."""

    def __init__(self) -> None:
        self._selection, self._reporter, self.integrity = Selection(), Reporter(), Integrity()
        self.plugins: list[Any] = [collecting, self._selection, self._reporter, self.integrity]

    def take(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            prepare(request)
        except Failed:
            sys.exit(2)
        random.seed(0)  # For what modules draw when they are imported.
        self._request, self._patience = request, PerTestTimeout(request.get("test_seconds", 0))
        self._sources = {f"/work/{path}" for path in request["sources"]}
        self._selection.take(request)
        self._reporter.take(request.get("canaries", []), request.get("targets", []), request["sources"])
        self.integrity.take(self._sources, request.get("targets", []))
        if request.get("survey") or os.path.exists(request["examples"]):
            from .doctests import Doctests

            self._doctests = Doctests(self._sources, request["examples"])
        if request.get("survey"):
            from .file_reads import Reading

            self._reading = Reading(self._sources)
        return request

    def optional_plugins(self) -> Iterator[object]:
        request = self._request
        if request.get("test_seconds"):
            yield self._patience
        if request.get("record"):
            from ..recording.plugin import Recorder

            self._recorder = Recorder(self._sources)
            yield self._recorder
        if request.get("map"):
            from .coverage_map import Mapper

            yield Mapper({f"/work/{path}" for path in request["map"]})
        if request.get("rounds"):
            from .reruns import Rounds

            yield Rounds(request, lambda: self._reporter.report()["tests"])
        if request.get("stall_seconds"):
            from .stalling import Stalling

            yield Stalling(self._sources, request["stall_seconds"])

    def finish(self, status: int) -> NoReturn:
        if self._reporter.finished:
            checks = {"runner_changes": self.integrity.changes(), "strangers": _strangers(self._request["importable"])}
            selection, stopped = self._selection, sorted(self._patience.stopped)
            notes: dict[str, Any] = {"stopped": stopped, "left": selection.left, "unloaded": selection.unloaded}
            if self._request.get("survey"):
                notes.update(readers=self._reading.readers(), doctests=self._doctests.found)
            _write("report.json", {**self._reporter.report(), **checks, **notes, "warm": "warm" in self._request})
        if self._request.get("record"):
            _write("recording.json", self._recorder.recording())
        sys.stdout.flush()
        os._exit(int(status))  # Neither exit handlers nor stray threads get a say.


def _pytest(request: dict[str, Any], plugins: list[object]) -> int:
    assertions = "rewrite" if request.get("explain") else "plain"
    return pytest.main([*_OPTIONS, f"--assert={assertions}", *request["arguments"]], plugins)


def main(request: dict[str, Any], run: PytestRun | None = None) -> None:
    run = run or PytestRun()
    run.finish(_pytest(run.take(request), [*run.plugins, *run.optional_plugins()]))


def main_when_warm(request: dict[str, Any], wait: Callable[..., dict[str, Any]]) -> None:
    """With `arguments`, the parent goes as far as the collection."""
    use_system()
    run = PytestRun()
    if not request["arguments"]:
        return main(wait(run.integrity.look), run)
    run.finish(
        _pytest(request, [*run.plugins, Resumption(lambda: run.take(wait(run.integrity.look)), run.optional_plugins)])
    )
