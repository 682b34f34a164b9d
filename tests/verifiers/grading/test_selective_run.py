"""A verdict must not change because it came faster. Each patch has the right fix, and breaks something else."""

import shutil

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.selection import Affected, Selector
from swe_flywheel.environments.guest.runtime.shared_bytecode import bytecode_path
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES
from swe_flywheel.verifiers.grading import confirmation
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import store_pins
from swe_flywheel.verifiers.hardening.gate import find_objection
from swe_flywheel.verifiers.records import SealedCheck
from tests import repositories
from tests.helpers import mine_into, only_case, open_home, patch_of

pytestmark = pytest.mark.slow

CODE, EXTRA = "src/kit/__init__.py", "src/kit/extra.py"
FILES = {
    "pyproject.toml": repositories.PYPROJECT.replace("shop", "kit"),
    "README.md": "A kit.\n",
    "NOTES.md": "Read during a test.\n",
    "src/kit/words.txt": "one\n",
    "src/kit/help.md": "Usage\n",
    EXTRA: "def seven():\n    return 7\n",
    "src/kit/apart.py": "def idle():\n    return 0\n",
    CODE: """
        import functools
        import logging
        import pathlib
        import pkgutil
        import textwrap
        import xml.dom.minidom

        RATE = 3
        COLOURS = ["red"]
        SEEN = {}
        log = logging.getLogger("kit")
        _settings = None


        def clamp(value, high):
            return value


        def rate():
            return RATE


        def tag():
            return "tag"


        def untag():
            return "gone"


        def wave():
            "The same."


        def wave_all():
            "The same."


        class Wrapper(textwrap.TextWrapper):
            width = 5


        def greet(name="you"):
            "Be kind."
            return "hello " + name


        def doubled(function):
            def wrapper():
                return 2 * function()

            return wrapper


        @doubled
        def four():
            return 2


        def _spell(number):
            return str(number)


        @functools.lru_cache
        def spelled(number):
            return _spell(number)


        def notes():
            return pathlib.Path("NOTES.md").read_text()


        def word():
            return pathlib.Path(__file__).with_name("words.txt").read_text()


        def table():
            return 10


        TABLE = table()


        def first(items):
            return items[0]


        def size(items):
            return len(items)


        def make_shelf():
            return [1, 2]


        def child():
            return 5


        def remember(key):
            SEEN[key] = True


        @functools.lru_cache(maxsize=None)
        def defaults():
            return ["a"]


        def with_extra(name):
            return defaults() + [name]


        @functools.lru_cache
        def unit(name):
            return name.upper()


        def settings():
            global _settings
            _settings = _settings or {"width": 80}
            return _settings


        def options(**given):
            merged = dict(settings())
            merged.update(given)
            return merged


        def quiet():
            return None


        def ordered(rows):
            return sorted(rows)


        def close(shelf):
            shelf.clear()


        def usage():
            return pkgutil.get_data("kit", "help.md")


        def apply(name):
            return globals().get("_op_" + name)


        def week():
            return 3 + 4


        def parsed():
            return xml.dom.minidom.parseString("<a/>").firstChild.tagName
    """,
    "tests/conftest.py": """
        import pytest

        import kit


        @pytest.fixture(scope="module")
        def shelf():
            yield (made := kit.make_shelf())
            kit.close(made)


        @pytest.fixture(scope="session")
        def raw_tag():
            yield kit.tag()
            kit.untag()


        @pytest.fixture(scope="session")
        def tag(request):
            return request.getfixturevalue("raw_tag")
    """,
    "tests/test_a.py": """
        import ctypes  # It loads a library, which hides none of the project's code.
        import subprocess
        import sys

        import kit
        import kit.extra


        def test_rate(): assert kit.rate() == 3
        def test_greet(): assert kit.greet() == "hello you"
        def test_help(): assert "kind" in kit.greet.__doc__
        def test_sets_the_tag_up(tag): assert len(tag) == 3
        def test_tag(tag): assert tag == "tag"
        def test_wrapper(): assert kit.Wrapper().wrap("a") == ["a"]
        def test_twins(): assert kit.wave.__doc__ == kit.wave_all.__doc__
        def test_four(): assert kit.four() == 4
        def test_fills_the_cache(): assert kit.spelled(1) and kit._spell(2)
        def test_meets_the_cache(): assert kit.spelled(1) == "1"
        def test_word(): assert kit.word() == "one\\n"
        def test_notes(): assert "test" in kit.notes()
        def test_table(): assert kit.TABLE == 10
        def test_first(): assert kit.first(kit.COLOURS) == "red"
        def test_colours(): assert kit.COLOURS == ["red"]
        def test_size(shelf): assert kit.size(shelf) == 2
        def test_shelf(shelf): assert shelf == [1, 2]
        def test_child(): subprocess.check_call([sys.executable, "-c", "import kit; 1 / (kit.child() == 5)"])
        def test_remember(): kit.remember("a")
        def test_never_seen(): assert "b" not in kit.SEEN
        def test_parsed(): assert kit.parsed() == "a"
        def test_nothing_was_left(): open("/tmp/left", "x"); open("left", "x")
    """,
    "tests/test_c.py": """
        import unittest

        import kit


        def test_with_extra(): assert kit.with_extra("b") == ["a", "b"]
        def test_defaults(): assert kit.defaults() == ["a"]
        def test_unit_is_cached(): assert kit.unit("m") is kit.unit("m")
        def test_unit(): assert kit.unit("m") == "M"
        def test_clears_the_cache(): kit.unit.cache_clear()
        def test_options(): assert kit.options(width=5) == {"width": 5}
        def test_settings(): assert kit.settings() == {"width": 80}
        def test_quiet(): assert kit.quiet() is None
        def test_logs(caplog): kit.log.warning("loud"); assert caplog.text
        def test_usage(): assert kit.usage() == b"Usage\\n"
        def test_unknown(): assert not kit.apply("pow")
        def test_week(): assert kit.week() == 7


        class Rows(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.rows = [2, 1]
            @classmethod
            def tearDownClass(cls): del cls.rows
            def test_a_ordered(self): assert kit.ordered(self.rows) == [1, 2]
            def test_b_head(self): assert self.rows[0] == 2
    """,
    "tests/test_z.py": "import kit.apart\n\n\ndef test_last():\n    assert kit.apart\n",
    "tests/test_b.py": "import kit\n\n\ndef test_needs_an_import_in_test_a():\n    assert kit.extra.seven() == 7\n",
}
FIX = {CODE: ("    return value\n", "    return min(value, high)\n")}
TARGET = "tests/test_clamp.py::test_clamp"
ON_IMPORT, MODULE = "code that runs on import or behind a cache", "module-level code"
CHANGED_STATE, CONFIRMED = (
    "the tests left other state than with gold",
    "a failure is confirmed in the suite's own order",
)
# The edit, the verdict, and why the whole suite must run.
PATCHES = {
    "gold": ({}, "pass", None),
    "a body": ({CODE: ("return RATE", "return 4")}, "fail", CONFIRMED),
    "a body, harmlessly": ({CODE: ("return RATE", "return 3")}, "pass", None),
    "a constant": ({CODE: ("RATE = 3", "RATE = 4")}, "fail", MODULE),
    "a default argument": ({CODE: ('name="you"', 'name="me"')}, "fail", MODULE),
    "a decorator": ({CODE: ("@doubled\n", "")}, "fail", MODULE),
    "a decorator's wrapper": ({CODE: ("2 * function()", "3 * function()")}, "fail", CONFIRMED),
    "a cached function": ({CODE: ("return _spell(number)", "return 'x'")}, "fail", ON_IMPORT),
    "what a cached function calls": ({CODE: ("return str(number)", "return 'x'")}, "fail", ON_IMPORT),
    "a data file": ({"src/kit/words.txt": "two\n"}, "fail", "a data file"),
    "prose that the code reads": ({"NOTES.md": "Gone.\n"}, "fail", CONFIRMED),
    "other prose, and a script": ({"README.md": "New.\n", "try_it.py": "1 / 0\n"}, "pass", None),
    "a function that runs on import": ({CODE: ("return 10", "return 11")}, "fail", ON_IMPORT),
    "a constant, through an alias": ({CODE: ("return items[0]", "return items.pop()")}, "fail", CHANGED_STATE),
    "a shared fixture's value": ({CODE: ("return len(items)", "return items.pop()")}, "fail", CONFIRMED),
    "a shared fixture's maker": ({CODE: ("[1, 2]", "[2, 1]")}, "fail", CONFIRMED),
    "what a subprocess runs": ({CODE: ("return 5", "return 6")}, "fail", CONFIRMED),
    "a registry": ({CODE: ("SEEN[key] =", "SEEN[key] = SEEN['b'] =")}, "fail", "state that tests share"),
    "an import that the parent has": ({CODE: ("import xml.dom.minidom", "import xml")}, "fail", MODULE),
    "a module that does not compile": (
        {"src/kit/apart.py": ("return 0", "break")},
        "fail",
        "the tests did not load the change",
    ),
    "a cached value": ({CODE: ("defaults() + [name]", "defaults().__iadd__([name])")}, "fail", CHANGED_STATE),
    "a cache that a test clears": ({CODE: ("name.upper()", "name.lower()")}, "fail", ON_IMPORT),
    "a value that is made on first use": ({CODE: ("dict(settings())", "settings()")}, "fail", CHANGED_STATE),
    "another package's object": ({CODE: ("return None", "return log.setLevel(50)")}, "fail", CHANGED_STATE),
    "what a class of tests shares": ({CODE: ("sorted(rows)", "rows.sort() or rows")}, "fail", CONFIRMED),
    "a shared fixture's teardown": ({CODE: ("shelf.clear()", "shelf.close()")}, "fail", CONFIRMED),
    "prose in the package": ({"src/kit/help.md": "Gone\n"}, "fail", CONFIRMED),
    "a helper that is found by its name": ({CODE: ("", "\n\ndef _op_pow():\n    pass\n")}, "fail", MODULE),
    "an import that only a test makes": ({CODE: ("3 + 4", "extra.seven()")}, "pass", "any"),
    "a shared fixture's maker, harmlessly": ({CODE: ("[1, 2]", "[1] + [2]")}, "pass", None),
    "a fixture's constant value": ({CODE: ('return "tag"', 'return "tab"')}, "fail", CONFIRMED),
    "a docstring that a test reads": ({CODE: ("Be kind.", "Be brief.")}, "fail", CONFIRMED),
    "a session's teardown": ({CODE: ('return "gone"', "return 1 / 0")}, "fail", ON_IMPORT),
    "one of two equal docstrings": ({CODE: ('wave():\n    "The same."', 'wave():\n    "Other."')}, "fail", CONFIRMED),
    "a docstring that no test reads": ({CODE: ("def rate():", 'def rate():\n    "Per hour."')}, "pass", None),
    "a new constant and import": ({EXTRA: ("", "import math\n_HALF = math.pi / 2\n")}, "pass", None),
    "a new constant that raises": ({EXTRA: ("", "_HALF = 1 / 0\n")}, "fail", "any"),
    "a new private method": ({CODE: ("    width = 5", "    width = 5\n    def _own(self): pass")}, "pass", None),
    "an inherited method": ({CODE: ("    width = 5", "    width = 5\n    def _split(*_): pass")}, "fail", MODULE),
    "a state like gold's": ({CODE: ("dict(settings())", "{**settings()}")}, "pass", None),
    "a test that needs another": ({EXTRA: ("return 7", "return 3 + 4")}, "pass", "any"),
}


def kit(root, files=FILES):
    """Make the repository, whose second commit is the task."""
    root.mkdir()
    repositories.git(root, "init", "-q")
    repositories.commit(root, "Start", files)
    fixed = {CODE: files[CODE].replace("    return value\n", "    return min(value, high)\n")}
    test = "import kit\n\n\ndef test_clamp():\n    assert kit.clamp(9, 5) == 5\n"
    repositories.commit(root, "Clamp from above", {**fixed, "tests/test_clamp.py": test})
    return root


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = open_home(tmp_path_factory.mktemp("home"), grading={"recheck_share": 0})
    mine_into(home, kit(tmp_path_factory.mktemp("source") / "kit"), kinds=["commit"])
    assert only_case(home).gold_context(home).plan(COLD_USES + 1).preload.depth == "configured"
    return home


@pytest.fixture
def grader(home):
    return Grader(home, only_case(home))


@pytest.fixture
def runs(home, monkeypatch):
    """Each command that the home's sandbox runs during the test, with its result."""
    made, run = [], home.sandbox.run
    monkeypatch.setattr(home.sandbox, "run", lambda command: made.append((command, run(command))) or made[-1][1])
    return made


def with_sealed(grader, checks):
    return grader.with_verifier(grader.case.verifier.but(sealed=checks))


def required_run(grader, patch, quick=False):
    tree = grader.context.graded_tree(patch)
    return grader.checks.run_required(tree, grader.checks.selection_for(tree), quick)


@pytest.mark.parametrize("name", PATCHES)
def test_the_fast_verdict_is_the_cold_one(grader, name, monkeypatch):
    monkeypatch.setattr(confirmation, "_FLAKINESS_SECONDS", 0)  # None of the kit's tests is flaky.
    edit, verdict, cause = PATCHES[name]
    patch = patch_of(grader.start, FIX, edit)
    cold = Grader(grader.home, grader.case, fast=False).grade(patch)
    fast = grader.grade_once(patch, quick=True)
    assert fast.used_shortcuts and fast.verdict.verdict == cold.verdict == verdict
    assert grader.grade(patch).failed_checks == cold.failed_checks
    assert cause in ("any", required_run(grader, patch).whole_suite_cause)


def test_gold_runs_only_its_target_and_the_canaries_warm(grader, runs):
    run = required_run(grader, patch_of(grader.start, FIX)).run
    assert list(run.report.tests) == [TARGET] and list(run.report.canaries.values()) == ["failed"] * 3
    assert run.report.warm and len(runs) == 1


def test_a_quick_grade_ends_at_the_target_and_does_not_stand_in_for_a_full_one(grader):
    unsealed = with_sealed(grader, [])
    patch = patch_of(grader.start, {CODE: ("return RATE", "return 4")})
    assert unsealed.grade(patch, quick=True).failed_checks == (TARGET,)
    assert unsealed.grade(patch).failed_checks == (TARGET, "tests/test_a.py::test_rate")


def pin(number, gives=None, **options):
    expected = Observation(kind="returns", form=number if gives is None else gives)
    return SealedCheck(call=f"import kit\nkit.clamp({number}, 1000)", expected=expected, **options)


def pinned(grader, pins):
    calls = [check for check in grader.case.verifier.sealed if not check.reports]
    return grader.with_verifier(grader.case.verifier.but(sealed=calls, pins=store_pins(grader.home.blobs, pins)))


@pytest.mark.parametrize(("wrong_at", "quick_runs"), [(103, 2), (190, 4)])
def test_the_first_pins_run_before_the_tests_and_the_rest_after(grader, runs, wrong_at, quick_runs):
    """The last run is gold's, on the pin that failed."""
    grader = pinned(grader, [pin(number) for number in range(100, 200)])
    patch = patch_of(grader.start, {CODE: (FIX[CODE][0], f"    return min(value, high) + (value == {wrong_at})\n")})
    assert grader.grade(patch, quick=True).failed_checks == (pin(wrong_at).call,) and len(runs) == quick_runs
    assert grader.grade(patch, quick=True).verdict == "fail" and len(runs) == quick_runs
    assert Grader(grader.home, grader.case, fast=False).grade(patch).failed_checks == (pin(wrong_at).call,)


def test_lenient_pins_are_judged_together_and_not_by_the_first_few(grader):
    pins = [pin(number, gives=7, lenient=True) for number in range(100, 200)]
    others = "    return min(value, high) if value < 116 else 7\n"
    patch = patch_of(grader.start, {CODE: (FIX[CODE][0], others)})
    assert pinned(grader, pins).grade(patch, quick=True).verdict == "pass"


def test_the_gate_accepts_the_mined_verifier(grader):
    assert find_objection(grader, []) is None


def test_the_gate_runs_the_sealed_checks_that_a_fast_grade_of_gold_leaves_out(grader):
    objection = find_objection(with_sealed(grader, [pin(5, gives=6)]), [])
    assert objection.startswith("gold would fail: sealed check failed")


def test_the_gate_runs_the_pins_that_a_fast_grade_of_gold_leaves_out(grader):
    objection = find_objection(pinned(with_sealed(grader, []), [pin(5), pin(6, gives=7)]), [])
    assert objection.startswith("gold would fail: sealed check failed")


def test_the_gate_refuses_a_sealed_check_on_which_gold_exceeds_a_limit(grader):
    flood = SealedCheck(call="import os\nwhile True: os.write(2, b'x' * 9999)\n1", expected=None)
    assert find_objection(with_sealed(grader, [flood]), []).startswith("gold would fail: ")


def test_a_package_that_does_not_load_is_tried_once_for_all_the_calls(grader, runs):
    patch = patch_of(grader.start, {CODE: ("", "import os\nos.write(2, b'tried')\n1 / 0\n")})
    checks = [SealedCheck(call=f"from kit import {name}\n{name}()", expected=None) for name in ("rate", "greet")]
    seen = grader.checks.observe(grader.context.graded_tree(patch), checks).calls
    assert [result.form[0] for result in seen.values()] == ["ZeroDivisionError"] * 2 and runs[0][1].output == b"tried"


def test_golds_bytecode_never_reaches_another_tree(grader, runs):
    peek = "import glob, os\nos.write(2, repr(glob.glob('/tmp/base')).encode())\n"
    compiled = bytecode_path(f"/work/{CODE}")
    grader.grade(patch_of(grader.start, FIX))
    assert runs and all(compiled in command.files for command, _ in runs)
    runs.clear()
    grader.grade(patch_of(grader.start, {CODE: ("", peek)}), quick=True)
    assert runs[0][1].warm and runs[0][1].output.startswith(b"[]") and compiled not in runs[0][0].files


def test_a_patch_cannot_leave_anything_for_the_next_grade(grader):
    leave = """
import builtins, os
for place in ("/tmp/mark", "/work/mark", "/dev/shm/mark", "/fly" + "wheel/mark"):
    if os.path.exists(place) or hasattr(builtins, "mark"):
        clamp = min
    os.getpid() == 2 and open(place, "w").close()
builtins.mark = True
"""
    unsealed = grader.case.but(verifier=grader.case.verifier.but(sealed=[]))
    patch = patch_of(grader.start, {CODE: ("", leave)})
    assert all(TARGET in Grader(grader.home, unsealed).grade(patch).failed_checks for _ in range(2))
    assert grader.grade(patch_of(grader.start, FIX)).verdict == "pass"


def test_an_environment_that_disagrees_with_a_cold_run_is_run_cold(home, tmp_path, monkeypatch):
    home.store.engine.dispose()
    home = open_home(shutil.copytree(home.path, tmp_path / "home", symlinks=True), grading={"recheck_share": 1})
    grader = Grader(home, only_case(home), keep_patches=False)
    assert grader.grade(patch_of(grader.start, FIX)).verdict == "pass"
    assert grader.checks.selection_for(grader.gold)
    monkeypatch.setattr(Selector, "affected", lambda self, tree: Affected(set(), [], False))
    patch, kept = patch_of(grader.start, FIX, PATCHES["a body"][0]), grader.new_results()
    assert grader.grade(patch).verdict == "fail" and grader.new_results() == kept
    evidence = grader.case.gold_context(home).distrust_file().read_text()
    assert grader.case.task.id in evidence and digest(patch) in evidence
    assert not list(home.path.glob(f"blobs/**/{digest(patch)}"))
    verdict, used_shortcuts = grader.grade_once(patch)
    assert verdict.verdict == "fail" and not used_shortcuts


def test_a_project_that_pytest_itself_imports_runs_cold(tmp_path):
    home = open_home(tmp_path / "home", grading={"recheck_share": 0})
    options = {"pyproject.toml": FILES["pyproject.toml"] + '    addopts = "-p kit"\n'}
    mine_into(home, kit(tmp_path / "kit", FILES | options), kinds=["commit"])
    grader = Grader(home, only_case(home))
    assert grader.case.gold_context(home).plan(COLD_USES + 1).preload.depth != "configured"
    patches = [patch_of(grader.start, FIX, PATCHES[name][0]) for name in ("gold", "a constant")]
    assert [grader.grade(patch).verdict for patch in patches] == ["pass", "fail"]


def test_a_conftest_that_configures_pytest_is_loaded_at_its_usual_time(tmp_path):
    home = open_home(tmp_path / "home", grading={"recheck_share": 0})
    strict = "import warnings\n\ndef pytest_configure():\n    warnings.simplefilter('error', UserWarning)\n"
    mine_into(home, kit(tmp_path / "kit", FILES | {"conftest.py": strict}), kinds=["commit"])
    grader = Grader(home, only_case(home))
    assert grader.case.gold_context(home).plan(COLD_USES + 1).preload.depth == "dependencies"
    warning = {CODE: ("return None", "return __import__('warnings').warn('old')")}
    assert [grader.grade(patch_of(grader.start, FIX, edit)).verdict for edit in ({}, warning)] == ["pass", "fail"]


@pytest.mark.parametrize("damage", ["cut short", "not a folder"])
def test_a_damaged_cache_changes_no_verdict(home, tmp_path, damage):
    home.store.engine.dispose()
    home = open_home(shutil.copytree(home.path, tmp_path / "home", symlinks=True), grading={"recheck_share": 0})
    for path in home.path.glob("cache/bytecode/*/*/*"):
        path.write_bytes(path.read_bytes()[:90])
    if damage == "not a folder":
        shutil.rmtree(home.path / "cache/bytecode")
        (home.path / "cache/bytecode").touch()
    grader = Grader(home, only_case(home))
    verdict, used_shortcuts = grader.grade_once(patch_of(grader.start, FIX))
    assert verdict.verdict == "pass" and used_shortcuts


def test_a_patch_that_supplies_what_the_parent_looked_for_runs_cold(grader):
    tree = {**grader.gold, **repositories.tree({"msvcrt.py": "raise ModuleNotFoundError\n"})}  # `subprocess` tries it.
    run = grader.checks.run_required(tree, grader.checks.selection_for(tree), False).run
    assert TARGET in run.passed() and not run.report.warm


@pytest.mark.docker
def test_docker_takes_the_same_shortcuts(grader, docker_sandbox):
    sandbox = {"backend": "docker", "image": load_settings().sandbox.image}
    contained = Grader(open_home(grader.home.path, sandbox=sandbox, grading={"recheck_share": 0}), grader.case)
    contained.case.gold_context(contained.home).plan(COLD_USES + 1)
    fixed = patch_of(grader.start, FIX)
    run = required_run(contained, fixed).run
    assert run.report.warm and run.passed() == {TARGET}
    broken = patch_of(grader.start, FIX, PATCHES["a body"][0])
    assert [contained.grade(patch).verdict for patch in (fixed, broken)] == ["pass", "fail"]
