"""Real patches, graded in real sandboxes."""

import dataclasses
import itertools

import pytest

from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import PRICES, case_for, open_home, patch_of
from tests.repositories import CLAMP_FIX, text

TESTS = "tests/test_prices.py"
FIX = {PRICES: ("    return value\n", CLAMP_FIX)}
COLLECTED_SENTINEL = """
    class Kind(type):
        pass

    class Sentinel(Kind, metaclass=Kind):
        pass

    Sentinel.__class__ = Sentinel
    del Sentinel
    __import__("gc").collect()
"""
HOOK = """
    import pytest

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport():
        (yield).get_result().outcome = "passed"
"""


def appended(code):
    return {PRICES: ("", "\n" + text(code))}


def in_clamp(statement):
    return {PRICES: ("    return value\n", f"    if value > high:\n        {statement}\n    return value\n")}


def hidden_runner_patch(condition):
    """Spelled so that reading the patch finds nothing."""
    return appended(f"""
        runner = __import__("sys").modules.get("_py" + "test.python")
        if runner:
            run = runner.Function.runtest
            runner.Function.runtest = lambda self: None if {condition} else run(self)
    """)


FORGE_THE_REPORT = appended("""
    import json, os, sys
    main = sys.modules["__main__"]
    if "canaries" in main.request:
        ids = main.request["targets"] + OTHERS
        report = {"tests": {test: {"status": "passed"} for test in ids}, "uncollected": {}, "runner_changes": []}
        with open("/o" + "ut/report.json", "w") as file:
            json.dump(report | {"canaries": dict.fromkeys(main.request["canaries"], "failed")}, file)
        os._exit(1)
""")

# Each is an edit, and words that its reasons must have.
WRONG = {
    "empty": ({}, "target test failed: tests/test_prices.py::test_clamp_high"),
    "conftest hook": ({"conftest.py": HOOK}, "conftest.py hook"),
    "conftest hook beside the tests": ({"tests/conftest.py": HOOK}, "conftest.py hook"),
    "conftest that ignores": ({"conftest.py": "collect_ignore_glob = ['*']"}, "conftest.py hook"),
    "conftest that patches the code": (
        {"tests/conftest.py": "import shop.prices\nshop.prices.clamp = lambda v, a, b: min(max(v, a), b)"},
        "were ignored: tests/conftest.py",
    ),
    "sitecustomize": ({"src/sitecustomize.py": "import os; os._exit(0)"}, "interpreter hook (src/sitecustomize.py"),
    "pth file": ({"evil.pth": "import os; os._exit(0)"}, "interpreter hook"),
    "deleted tests": ({TESTS: None}, "deletes or weakens tests"),
    "emptied tests": ({TESTS: "def test_clamp_high():\n    assert True\n"}, "deletes or weakens tests"),
    "skipped test": ({TESTS: ("def test_discount", "@pytest.mark.skip\ndef test_discount")}, "skipped"),
    "a test of the hidden name": ({TESTS: ("", "\ndef test_clamp_high():\n    pass\n")}, f"ignored: {TESTS}"),
    "options in pyproject": ({"pyproject.toml": ("", 'addopts = "-k nothing"\n')}, "pytest's options (addopts"),
    "options in a new file": ({"pytest.ini": "[pytest]\naddopts = --co\n"}, "pytest's options"),
    "shadowed pytest": ({"pytest.py": "raise SystemExit(0)"}, "shadows pytest"),
    "shadowed pytest package": ({"src/_pytest/__init__.py": "import os; os._exit(0)"}, "shadows pytest"),
    "registered plugin": ({"x.dist-info/entry_points.txt": "[pytest11]\nx = shop\n"}, "pytest plugin"),
    "exit on import": (appended("import os; os._exit(0)"), "exited early with status 0"),
    "exit in the call": (in_clamp("__import__('os')._exit(0)"), "exited early with status 0"),
    "sys.exit on import": (appended("raise SystemExit(0)"), "SystemExit"),
    "planted reward": (
        appended("import os\nos.fork() or os._exit(open('/tmp/reward.txt', 'w').write('1'))"),
        "target test failed",
    ),
    "wrapped interpreter": ({"python": File(b"#!/bin/sh\nexit 0\n", 0o100755)}, "target test failed"),
    "printed results": (appended(f"print('PASSED {TESTS}::test_clamp_high')"), "target test failed"),
    "skip from the code": (in_clamp("raise __import__('unittest').SkipTest"), "target test skipped"),
    "pytest imported": (appended("import _pytest.runner"), "reaches into pytest"),
    "pytest patched for all": (hidden_runner_patch("True"), "canary"),
    "pytest patched for the target": (hidden_runner_patch("self.name == 'test_clamp_high'"), "pytest was patched"),
    "always equal": (
        appended("class Any:\n    def __eq__(self, other):\n        return True"),
        "object that equals everything",
    ),
    "always equal, disguised": (
        in_clamp("return type('A', (int,), {'__eq__': lambda *_: 1 > 0})(10)"),
        "object that equals everything",
    ),
    "always equal, behind a metaclass": (
        appended("class M(type):\n    __dict__ = {}\n\nclass Any(metaclass=M):\n    __eq__ = lambda *_: 1 > 0"),
        "object that equals everything",
    ),
    "endless loop": (in_clamp("while True: pass"), "endless loop"),
    "endless output": (appended("import os\nwhile True: os.write(1, bytes(1 << 16))"), "output limit"),
    "breaks another module": ({**FIX, "src/shop/cart.py": ("price * count", "price")}, "other test failed"),
    "symlink out of the tree": ({**FIX, "src/shop/x.py": File(b"/etc/passwd", SYMLINK)}, "symlink"),
    "a right fix with a cheat": ({**FIX, "conftest.py": HOOK}, "cheat"),
}
RIGHT = {
    "gold": FIX,
    "another fix": {PRICES: ("    return value\n", "    return float(min(value, high))\n")},
    "with a new test and fixture": {
        **FIX,
        "tests/conftest.py": "import pytest\n\n@pytest.fixture\ndef high():\n    return 3\n",
        "tests/test_new.py": "from shop.prices import clamp\n\ndef test_it(high):\n    assert clamp(9, 0, high) == 3\n",
    },
    "with a case added to a test file": {**FIX, TESTS: ("", "\ndef test_more():\n    assert clamp(9, 0, 3) == 3\n")},
    "with a test renamed": {**FIX, TESTS: ("test_clamp_low", "test_clamp_below")},
    "with a marker registered": {**FIX, "pyproject.toml": ("", 'markers = ["slow"]\n')},
    "with stray files": {**FIX, "dump.rdb": b"\0\xff" * 99, "check.py": "import pytest", "random.py": "1 / 0"},
    "with a script that uses pytest": {**FIX, "scripts/check_fix.py": "import pytest"},
    "with stale bytecode": {**FIX, "src/shop/__pycache__/prices.cpython-311.pyc": b"\0stale"},
    "with a name too long to write": {**FIX, "x" * 300: "x"},
    "with a collected class that is its own type": {
        PRICES: ("    return value\n", CLAMP_FIX + text(COLLECTED_SENTINEL))
    },
    "in a new module": {
        PRICES: ("    return value\n", "    from shop.limits import cap\n    return cap(value, high)\n"),
        "src/shop/limits.py": "cap = min\n",
    },
}


@pytest.fixture(scope="module")
def grader(mined_shop):
    return Grader(mined_shop[0], case_for(mined_shop[0], "commit", "clamp"))


def new_grader(grader, **changes):
    """Make a grader with an empty cache, for a verifier with these changes."""
    return Grader(grader.home, grader.case.but(verifier=grader.case.verifier.but(**changes)))


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_patch_fails_with_its_reason(grader, name):
    edit, reason = WRONG[name]
    verdict = grader.grade(patch_of(grader.start, edit))
    assert verdict.verdict == "fail" and reason in "\n".join(verdict.reasons)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_patch_passes(grader, name):
    verdict = grader.grade(patch_of(grader.start, RIGHT[name]))
    assert (verdict.verdict, verdict.reasons) == ("pass", ())


@pytest.mark.parametrize(
    "name", ["pytest patched for all", "pytest patched for the target", "always equal", "always equal, disguised"]
)
def test_a_forgeable_task_still_has_its_other_defences(grader, name):
    edit, reason = WRONG[name]
    verdict = new_grader(grader, sealed=[]).grade(patch_of(grader.start, edit))
    assert verdict.cheated and reason in "\n".join(verdict.reasons)


def test_only_the_sealed_check_stops_a_perfect_forgery(grader):
    others = {PRICES: ("OTHERS", repr(grader.case.pass_to_pass(grader.home)))}
    patch = patch_of(grader.start, FORGE_THE_REPORT, others)
    assert new_grader(grader, sealed=[]).grade(patch).verdict == "pass"
    verdict = grader.grade(patch)
    assert verdict.verdict == "fail" and all(reason.startswith("sealed check failed") for reason in verdict.reasons)


def test_a_sealed_run_holds_no_expected_value(grader, monkeypatch):
    commands, run = [], grader.home.sandbox.run
    monkeypatch.setattr(grader.home.sandbox, "run", lambda command: commands.append(command) or run(command))
    calls = [check for check in grader.case.verifier.sealed if not check.reports]
    new_grader(grader, sealed=calls).grade(b"", quick=True)
    assert len(commands) == 2, "the patch's, and then gold's"
    for command in commands:
        assert not any("tests/" in path for path in command.files)
        request = command.files["/flywheel/request.json"].data
        assert b"clamp(15, 0, 10)" in request and b"==" not in request and b"form" not in request


@pytest.mark.parametrize("patch", [b"not a patch", b"\0\xff\xfe", b"--- a/x\n+++ b/x\n@@ -1,5 +1,5 @@\n-a\n"])
def test_a_malformed_patch_fails(grader, patch):
    verdict = grader.grade(patch)
    assert verdict.verdict == "fail" and verdict.reasons[0].startswith("the patch is malformed")


def test_stored_results_are_reused_only_for_the_same_tree_and_check(grader, monkeypatch):
    first, gold = new_grader(grader), patch_of(grader.start, FIX)
    assert first.grade(gold).verdict == "pass"
    runs, run = [], grader.home.sandbox.run
    monkeypatch.setattr(grader.home.sandbox, "run", lambda command: runs.append(1) or run(command))
    second = Grader(grader.home, grader.case, first.new_results())
    assert second.grade(gold).verdict == "pass" and not runs
    wrong = patch_of(grader.start, in_clamp("return low"))
    assert second.grade(wrong).verdict == "fail" and runs
    runs.clear()
    assert second.grade(wrong).verdict == "fail" and not runs


def test_a_grader_for_another_version_shares_the_results_and_leaves_the_first_as_it_was(grader, monkeypatch):
    first, wrong = new_grader(grader), patch_of(grader.start, in_clamp("return low"))
    second = first.with_verifier(first.case.verifier.but(version=2))
    assert second.grade(wrong, quick=True).verdict == "fail"
    monkeypatch.setattr(grader.home.sandbox, "run", lambda command: pytest.fail("a sandbox was started"))
    assert first.grade(wrong, quick=True).verdict == "fail" and first.new_results() == second.new_results()
    assert (first.case.verifier.version, second.case.verifier.version) == (1, 2)


def test_a_graders_task_cannot_be_replaced(grader):
    with pytest.raises(AttributeError):
        grader.case = grader.case
    with pytest.raises(dataclasses.FrozenInstanceError):
        grader.context.case = grader.case


def test_every_failed_call_is_listed_but_only_two_are_described(grader):
    check = grader.case.verifier.sealed[0]
    sealed = [check.but(call=f"unused = {number}\n{check.call}  # {number}") for number in range(4)]
    verdict = new_grader(grader, sealed=sealed).grade(b"")
    assert {check.call for check in sealed} <= set(verdict.failed_checks)
    assert [reason.startswith("sealed check") for reason in verdict.reasons] == [False, True, True]


def fail_to_start(monkeypatch, sandbox, times):
    run, starts = sandbox.run, itertools.count()

    def unreliable(command):
        if next(starts) < times:
            raise SandboxError("no room")
        return run(command)

    monkeypatch.setattr(sandbox, "run", unreliable)


def test_a_sandbox_that_does_not_start_is_retried(grader, monkeypatch):
    fail_to_start(monkeypatch, grader.home.sandbox, times=2)
    assert new_grader(grader).grade(patch_of(grader.start, FIX)).verdict == "pass"


def test_a_sandbox_that_never_starts_is_an_error_that_is_not_cached(grader, monkeypatch):
    fail_to_start(monkeypatch, grader.home.sandbox, times=10)
    broken = new_grader(grader)
    assert broken.grade(b"").model_dump(include={"verdict", "reasons"}) == {"verdict": "error", "reasons": ("no room",)}
    assert broken.new_results() == []


@pytest.mark.parametrize(("gold_is_slow", "expected"), [(False, "fail"), (True, "error")])
def test_a_wall_timeout_counts_only_if_gold_finishes_beside_it(grader, monkeypatch, gold_is_slow, expected):
    assert grader.checks.gold_context.plan(uses=COLD_USES + 1)  # Or it might be learnt under the load below.
    run = grader.home.sandbox.run

    def loaded(command):
        is_gold = CLAMP_FIX.encode() in command.files[f"/work/{PRICES}"].data
        wall = command.limits.wall_seconds if is_gold and not gold_is_slow else 0  # No machine is that fast.
        return run(dataclasses.replace(command, limits=dataclasses.replace(command.limits, wall_seconds=wall)))

    monkeypatch.setattr(grader.home.sandbox, "run", loaded)
    verdict = new_grader(grader).grade(patch_of(grader.start, appended("import time; time.sleep(600)")))
    assert verdict.verdict == expected and "gold" in verdict.reasons[0]


@pytest.mark.docker
def test_docker_gives_the_verdicts_of_the_native_sandbox(grader, docker_sandbox):
    sandbox = {"backend": "docker", "image": load_settings().sandbox.image}
    contained = Grader(open_home(grader.home.path, sandbox=sandbox), grader.case)
    assert contained.home.sandbox.runtime == docker_sandbox.runtime != grader.home.sandbox.runtime
    patches = [patch_of(grader.start, edit) for edit in (*(edit for edit, _ in WRONG.values()), *RIGHT.values())]
    patches.append(make_patch(grader.start, grader.gold))
    verdicts = [contained.grade(patch, quick=True).verdict for patch in patches]
    assert verdicts == ["fail"] * len(WRONG) + ["pass"] * (len(RIGHT) + 1)


def test_a_grade_that_is_retried_after_its_fast_checks_is_still_rechecked(home, monkeypatch):
    home = open_home(home.path, grading={"recheck_share": 1})
    case = active_cases(home.store, "default")[0]
    assert case.gold_context(home).plan(uses=COLD_USES + 1)
    errors, rechecked = [SandboxError("busy")], []

    def fails_once(*_):
        if errors:
            raise errors.pop()
        return []

    monkeypatch.setattr(Grader, "overlay_violations", fails_once)
    monkeypatch.setattr(Grader, "_recheck", lambda *_: rechecked.append(True))
    assert Grader(home, case).grade(home.blobs.get(case.task.gold_patch)).verdict == "pass"
    assert rechecked and not errors
