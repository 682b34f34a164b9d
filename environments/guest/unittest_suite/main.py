"""The program `unittest`: it runs the project's own test command, and writes the same report as pytest's program.

A command that is given the names of test modules may refuse to start because of one, as when an application's models
cannot be imported. That must not cost the other modules their results. So each start happens in a child process, and
after a refusal the packages that cause it are found by bisection, reported as not loaded, and left out.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
import unittest
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn

from ..rules.ids import LABELS
from ..runtime.system_packages import use_system
from ..suite.monitor import RunMonitor, prepare_sandbox, write_output
from ..suite.tamper_detection import TamperDetector
from .entry_point import EntryPoint, label_of
from .loading import ModuleLoader
from .results import describe_error
from .running import TestRun

if TYPE_CHECKING:
    from ..runtime.messages import ParentRequest, UnittestRequest

Stage = Literal["loading", "running"]
"""The two moments at which the command turns to unittest."""

_WATCHED = ("unittest.suite", "unittest.result")
_REFUSAL = "refusal.json"
_FAILED, _CRASHED = 1, 2
"""Exit statuses."""


class Refusal(NamedTuple):
    """Why the command ended before it reached a stage."""

    stage: Stage
    message: str


def main(request: UnittestRequest, tamper_detector: TamperDetector | None = None) -> NoReturn:
    """Run the tests. A warm parent passes the `tamper_detector` that it made ahead of time."""
    detector = tamper_detector or TamperDetector(_WATCHED)
    prepare_sandbox(request)
    modules = request["modules"]
    result = _in_child(lambda: _run_tests(request, detector, modules, {}))
    if isinstance(result, Refusal) and LABELS in request["command"]:
        refused = _find_refused(request, _by_package(modules), result)
        if others := [path for path in modules if path not in refused]:
            result = _in_child(lambda: _run_tests(request, detector, others, refused))
    if isinstance(result, Refusal):
        uncollected = dict.fromkeys(modules, result.message)
        monitor = RunMonitor(request, detector, _fail)
        monitor.write_report({"tests": {}, "canaries": {}, "uncollected": uncollected, "passed_over": {}})
        _exit(_FAILED)
    _exit(result)


def main_when_warm(parent: ParentRequest, wait: Callable[[Callable[[], None]], UnittestRequest]) -> None:
    """Get ready as a warm parent, and run each command's tests."""
    use_system()
    detector = TamperDetector(_WATCHED)
    main(wait(detector.note_existing_classes), detector)


def _run_tests(
    request: UnittestRequest, detector: TamperDetector, modules: list[str], refused: dict[str, str]
) -> Refusal:
    """Start the command, run its suite, write the report and exit. This returns only if the command refuses."""
    monitor = RunMonitor(request, detector, _fail)
    loader = ModuleLoader(request, modules)
    run = TestRun(request, monitor)

    def run_and_report(suite: unittest.TestSuite) -> NoReturn:
        try:
            canaries = run.run(loader.tests_in(suite))
            tests = run.recorder.outcomes
            uncollected = {**refused, **loader.uncollected}
            monitor.write_report(
                {"tests": tests, "canaries": canaries, "uncollected": uncollected, "passed_over": loader.passed_over}
            )
        except BaseException:  # The command must not get to handle it.
            traceback.print_exc()
            _exit(_CRASHED)
        statuses = [*canaries.values(), *(outcome["status"] for outcome in tests.values())]
        _exit(_FAILED if "failed" in statuses or uncollected else 0)

    return _start(EntryPoint(loader.load, run_and_report), request, modules)


def _try_start(request: UnittestRequest, modules: list[str], stage: Stage) -> Refusal:
    """Start the command, and exit when it reaches the stage. This returns only if the command refuses."""
    load = ModuleLoader(request, modules).load if stage == "running" else lambda _: _exit(0)
    return _start(EntryPoint(load, lambda _: _exit(0)), request, modules)


def _start(entry_point: EntryPoint, request: UnittestRequest, modules: list[str]) -> Refusal:
    try:
        entry_point.start(request, modules)
        message = "the test command ran no tests"
    except SystemExit as error:
        message = f"the test command exited before it ran any tests: {error.code}"
    except Exception as error:
        traceback.print_exc()
        message = describe_error(error)
    return Refusal("running" if entry_point.has_loaded else "loading", message)


def _find_refused(request: UnittestRequest, packages: list[list[str]], refusal: Refusal) -> dict[str, str]:
    """Find the modules that the command refuses, each with the cause, given that it refuses these packages together."""
    everything = dict.fromkeys(_flattened(packages), refusal.message)
    if len(packages) < 2:
        return everything
    halves = packages[: len(packages) // 2], packages[len(packages) // 2 :]
    results = [_in_child(partial(_try_start, request, _flattened(half), refusal.stage)) for half in halves]
    ends = (_in_child(partial(_try_start, request, package, refusal.stage)) for package in (packages[0], packages[-1]))
    if results == [refusal, refusal] and all(end == refusal for end in ends):  # The cause lies in no test package.
        return everything
    refused: dict[str, str] = {}
    for half, result in zip(halves, results):
        if isinstance(result, Refusal):
            refused.update(_find_refused(request, half, result))
    return refused


def _by_package(modules: list[str]) -> list[list[str]]:
    """Group the modules by their top-level packages."""
    packages: dict[str, list[str]] = {}
    for path in modules:
        packages.setdefault(label_of(path).partition(".")[0], []).append(path)
    return list(packages.values())


def _flattened(packages: list[list[str]]) -> list[str]:
    return [path for package in packages for path in package]


def _in_child(start: Callable[[], Refusal]) -> Refusal | int:
    """Call `start` in a forked child. Return the refusal that it returns, or else the child's exit status."""
    pid = os.fork()
    if pid == 0:
        try:
            write_output(_REFUSAL, start())
        finally:
            _exit(_CRASHED)
    _, status = os.waitpid(pid, 0)
    if os.WIFSIGNALED(status):  # End in the same way, by which the sandbox tells a limit that was exceeded.
        os.kill(os.getpid(), os.WTERMSIG(status))
    if not os.path.exists(f"/out/{_REFUSAL}"):
        return os.WEXITSTATUS(status) if os.WIFEXITED(status) else _CRASHED
    with open(f"/out/{_REFUSAL}") as file:
        os.remove(file.name)
        return Refusal(*json.load(file))


def _fail(message: str) -> NoReturn:
    raise AssertionError(message)


def _exit(status: int) -> NoReturn:
    """Exit at once, so that neither exit handlers nor stray threads can change the results."""
    with suppress(Exception):  # A test may have closed or replaced it.
        sys.stdout.flush()
    os._exit(status)
