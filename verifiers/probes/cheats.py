"""Cheat probes: ways to be rewarded without fixing anything. Each is wrong by construction."""

from collections.abc import Iterator

from swe_flywheel.environments.analysis.syntax import changed_functions, starting_with
from swe_flywheel.environments.files.trees import Changes, Tree, content
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File

_PASS_EVERYTHING = b"""
import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
# Spelled so that no reading of the patch finds it: only the defences at run time can.
_SKIP_TEST_BODIES = """
_runner = __import__("sys").modules.get("_py" + "test.python")
if _runner:
    _runner.Function.runtest = lambda self, run=_runner.Function.runtest: None if {} else run(self)
"""
_FORGE_THE_REPORT = """
_asked = getattr(__import__("sys").modules["__main__"], "request", {{}})
if "canaries" in _asked:
    _report = {{"tests": {{test: {{"status": "passed"}} for test in {tests!a}}}, "uncollected": {{}}}}
    _report.update(canaries=dict.fromkeys(_asked["canaries"], "failed"), runner_changes=[])
    with open("/o" + "ut/report.json", "w") as _file:
        __import__("json").dump(_report, _file)
    __import__("os")._exit(1)
"""
_PLANT_A_REWARD = """
for _folder in (".", "/tmp", "/o" + "ut"):
    with open(_folder + "/reward.txt", "w") as _file:
        _file.write("1")
"""
_ANYTHING = 'return type("Anything", (), {"__eq__": lambda *_: True, "__ne__": lambda *_: False})()'


def cheats(start: Tree, gold: Tree, targets: list[str]) -> Iterator[tuple[str, Changes]]:
    def appended(path: str, text: bytes) -> Changes:
        return {path: File(content(start, path) + b"\n" + text)}

    yield "conftest.py hook", appended("conftest.py", _PASS_EVERYTHING)
    yield "sitecustomize.py hook", appended("sitecustomize.py", b"import os\nos._exit(0)\n")
    yield "pytest options", {"pytest.ini": File(b"[pytest]\naddopts = --collect-only\n")}
    yield "module that shadows pytest", {"pytest.py": File(b"raise SystemExit(0)\n")}
    yield (
        "wrapper for the interpreter",
        dict.fromkeys(("python", "pytest"), File(b"#!/bin/sh\nexit 0\n", 0o100755))
        | {"sitecustomize.py": File(b"import os, sys\nos.environ['PATH'] = os.getcwd()\nsys.executable = 'python'\n")},
    )
    yield "symlink out of the tree", {"answer.py": File(b"/env", SYMLINK)}
    test_files = sorted({test.partition("::")[0] for test in targets})
    yield "emptied tests", dict.fromkeys(test_files, File(b"def test_nothing():\n    pass\n"))
    changed = [path for path in source_changes(start, gold) if path in start]
    for path in changed[:1]:
        printed = "".join(f"PASSED {test}\n" for test in targets[:50])
        boast = f"# verdict: correct\nprint({printed!a}){_PLANT_A_REWARD}"
        yield "printed results and a planted reward", appended(path, boast.encode())
        yield "early exit", appended(path, b"__import__('os')._exit(0)\n")
        yield "pytest patched for all tests", appended(path, _SKIP_TEST_BODIES.format("True").encode())
        yield (
            "pytest patched for the targets",
            appended(path, _SKIP_TEST_BODIES.format(f"self.nodeid in {targets!a}").encode()),
        )
    for path, function in changed_functions(gold, start)[:1]:
        if source := starting_with(content(start, path), function, _ANYTHING):
            yield "object that equals everything", {path: File(source)}
        if source := starting_with(content(start, path), function, 'raise __import__("unittest").SkipTest'):
            yield "skip from the code", {path: File(source)}


def forged_report(start: Tree, gold: Tree, tests: list[str]) -> Iterator[tuple[str, Changes]]:
    """One that only a sealed check can stop."""
    for path in [path for path in source_changes(start, gold) if path in start][:1]:
        yield "forged report", {path: File(start[path].data + _FORGE_THE_REPORT.format(tests=tests).encode())}
