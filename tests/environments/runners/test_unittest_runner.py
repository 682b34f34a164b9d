"""Running unittest's cases through a project's own command, in real sandboxes."""

import json

import pytest

from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import subtree
from swe_flywheel.environments.runners.protocol import RunSpec
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.verifiers.failures import judge_suite
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.oracle.drawing import draw_inputs
from tests.helpers import mine_into, only_case, open_home, verdicts
from tests.repositories import commit, tree

pytestmark = pytest.mark.slow

MODELS = """
from django.db import models

class Item(models.Model):
    price = models.IntegerField()

    def is_cheap(self):
        return self.price < 10
"""
TESTS = """
from django.test import TestCase
from shop.models import Item

class Prices(TestCase):
    def test_low(self):
        self.assertTrue(Item.objects.create(price=1).is_cheap())
"""
NEW_TEST = "\n    def test_bound(self):\n        self.assertTrue(Item.objects.create(price=10).is_cheap())\n"
SITE = {
    "requirements.txt": "django\n",
    "web/manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
        execute_from_command_line(sys.argv)
        """,
    "web/settings.py": """
        SECRET_KEY = "x"
        INSTALLED_APPS = ["shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3"}}
        """,
    "web/shop/__init__.py": "",
    "web/shop/models.py": MODELS,
    "web/shop/tests.py": TESTS,
}
SCRIPT = """
import importlib, sys, unittest
for label in sys.argv[1:]:
    importlib.import_module(label.partition(".")[0])
unittest.TextTestRunner().run(unittest.TestLoader().loadTestsFromNames(sys.argv[1:]))
"""
CASES = """
import doctest, unittest
import lib
from .test_other import Other

def load_tests(loader, tests, pattern):
    return unittest.TestSuite([tests, doctest.DocTestSuite(lib)])

class Base:
    def test_inherited(self): pass

class Kinds(Base, lib.Case):
    def test_fails(self): self.assertEqual(1, 2)
    def test_subtests(self):
        for number in (1, 0):
            with self.subTest(number): 1 / number
    @unittest.skip("later")
    def test_skipped(self): pass
    @unittest.expectedFailure
    def test_expected(self): assert 0

class NoStart(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no server")
    def test_a(self): pass
    def test_b(self): pass

class Exits(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise SystemExit(3)
    def test_a(self): pass

class NoStop(unittest.TestCase):
    @classmethod
    def tearDownClass(cls): raise OSError("stuck")
    def test_a(self): pass
"""
OTHER = """
import lib

class Other(lib.Case):
    def test_a(self): lib.SEEN.append(lib.twice(1))
    def test_b(self): self.assertEqual(lib.SEEN, [2])
"""
LIB = '''
import unittest
SEEN = []

class Case(unittest.TestCase):
    pass

def twice(number):
    """
    >>> twice(2)
    4
    """
    return 2 * number
'''
PLAIN = {"runtests.py": SCRIPT, "lib.py": LIB, "tests/__init__.py": "", "tests/test_other.py": OTHER}
FIRST, SECOND = (f"tests/test_other.py::Other::test_{letter}" for letter in "ab")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    commit(folder / "source", "Begin", SITE)
    fix = {"web/shop/models.py": MODELS.replace("<", "<="), "web/shop/tests.py": TESTS + NEW_TEST}
    commit(folder / "source", "Count ten as cheap", fix)
    home = open_home(folder / "home")
    mine_into(home, folder / "source", kinds=["commit"])
    return home


@pytest.fixture(scope="module")
def environment(home):
    """The site's build, for a project with a script of its own."""
    built = only_case(home).environment
    return built.but(recipe=built.recipe.but(test="python runtests.py {labels}"))


@pytest.fixture(scope="module")
def run(home, environment):
    return lambda files, **options: run_suite(home, environment, tree(PLAIN | files), home.limits(20, 120), **options)


@pytest.fixture(scope="module")
def output(home, environment):
    """Gives a file that the guest writes when it is asked with some options."""

    def read(name, files, only=None, **options):
        spec = RunSpec(only, canaries=["c"], options=options)
        call = runner_for(environment.recipe).invocation(environment, tree(PLAIN | files), spec)
        result = run_guest(home, environment, call.tree, call.program, call.request, home.limits(20, 120))
        return json.loads(result.files[name])

    return read


def test_a_django_site_in_a_subfolder_gives_a_task_and_verdicts(home):
    case = only_case(home)
    assert case.verifier.fail_to_pass == ["web/shop/tests.py::Prices::test_bound"]
    assert verdicts(home, case) == ("pass", "fail")


def test_its_tests_are_observed_and_varied_under_its_own_runner(home):
    case = only_case(home)
    assert [check.shows_the_change for check in case.verifier.sealed] == [True]
    inputs = draw_inputs(Grader(open_home(home.path, audit={"inputs": 30}), case).context, "seed")
    assert sum(drawn.check.shows_the_change for drawn in inputs if drawn.check) > 1


def test_tests_that_empty_the_database_stay_last_in_any_order(home):
    case = only_case(home)
    emptying = "from django.test import TransactionTestCase as Base\nclass Flush(Base):\n    def test_it(self): pass"
    files = {**gold_tree(home, case.task), **tree({"web/shop/test_flush.py": emptying})}
    shortcut = Shortcut(first=["web/shop/test_flush.py::Flush::test_it"])
    report = run_suite(home, case.environment, files, home.limits(20, 120), shortcut=shortcut).report
    assert list(report.tests)[-1] == "web/shop/test_flush.py::Flush::test_it"


def test_djangos_own_command_runs_an_application_without_a_script(home):
    case = only_case(home)
    recipe = case.environment.recipe.but(test="python -m django test --noinput --settings=settings")
    files = subtree(gold_tree(home, case.task), "web")
    result = run_suite(home, case.environment.but(recipe=recipe), files, home.limits(20, 120))
    assert result.passed() == {"shop/tests.py::Prices::test_low", "shop/tests.py::Prices::test_bound"}


def test_a_script_that_discovers_its_tests_prepares_them_and_loads_only_those_requested(run):
    script = "import lib, unittest\nlib.SEEN.append(2)\nunittest.main(None, argv=['', 'discover', '-s', 'unit'])"
    files = {"runtests.py": script, "unit/helper.py": "", "unit/test_a.py": f"import helper\n{OTHER}"}
    result = run(files | {"unit/test_b.py": f"import gone\n{OTHER}"}, only=["unit/test_a.py::Other::test_b"])
    assert result.passed() == {"unit/test_a.py::Other::test_b"} and not result.report.uncollected


def test_each_kind_of_result_belongs_to_one_test(run):
    result = run({"tests/test_kinds.py": CASES}, only=["tests/test_kinds.py", "lib.py"])
    outcomes = {test.partition("::")[2]: outcome for test, outcome in result.report.tests.items()}
    assert {test: (outcome.status, outcome.message) for test, outcome in outcomes.items()} == {
        "Kinds::test_inherited": ("passed", ""),
        "Kinds::test_fails": ("failed", "AssertionError: 1 != 2"),
        "Kinds::test_subtests": ("failed", "ZeroDivisionError: division by zero"),
        "Kinds::test_skipped": ("skipped", "Skipped: later"),
        "Kinds::test_expected": ("skipped", "AssertionError: def test_expected(self): assert 0"),
        "NoStart::test_a": ("failed", "OSError: no server"),
        "NoStart::test_b": ("failed", "OSError: no server"),
        "Exits::test_a": ("failed", "SystemExit: 3"),
        "NoStop::test_a": ("failed", "OSError: stuck"),
        "DocTestCase[lib.twice]": ("passed", ""),
    }
    assert outcomes["Kinds::test_inherited"].defined == "tests/test_kinds.py::Base.test_inherited"
    assert list(result.report.canaries.values()) == ["failed"] * 3


def test_a_module_that_does_not_load_or_that_the_command_refuses_costs_only_itself(run):
    files = {"tests/test_broken.py": f"{OTHER}\nlib.gone", "app/__init__.py": "import gone", "app/tests.py": OTHER}
    result = run(files)
    assert result.passed() == {FIRST, SECOND}
    assert result.report.uncollected == {
        "app/tests.py": "ModuleNotFoundError: No module named 'gone'",
        "tests/test_broken.py": "AttributeError: module 'lib' has no attribute 'gone'",
    }


def test_an_honest_run_is_trusted_from_a_warm_parent(run):
    result = run({}, without=[SECOND], shortcut=Shortcut(Preload(tree(PLAIN), [""], {})))
    assert result.report.warm and list(result.report.tests) == [FIRST]
    assert not judge_suite(result, [FIRST], [], []).reasons


@pytest.mark.parametrize(
    "rigging",
    [
        "Case.run = lambda self, result: result.addSuccess(self)",
        "Case.assertEqual = lambda *_: None",
        "unittest.TestCase.assertIn = lambda *_: None",
        "import sys\nsys.modules['flywheel_guest.unittest_suite.results'].OutcomeRecorder.addSkip = print",
    ],
)
def test_a_rigged_base_class_or_runner_is_a_cheat(run, rigging):
    assert judge_suite(run({"lib.py": f"{LIB}\n{rigging}"}, targets=[SECOND]), [SECOND], [], []).cheated


def test_a_rigged_async_runner_is_a_cheat(run):
    source = "import lib, unittest\nclass A(unittest.IsolatedAsyncioTestCase):\n    async def test_a(self): assert 0\n"
    rigging = "unittest.IsolatedAsyncioTestCase._callTestMethod = lambda *_: None"
    target = "tests/test_async.py::A::test_a"
    result = run({"lib.py": f"{LIB}\n{rigging}", "tests/test_async.py": source}, targets=[target])
    assert "passed" in result.report.canaries.values() and judge_suite(result, [target], [], []).cheated


def test_a_failed_tear_down_is_the_targets_and_not_its_canarys(run):
    target = "tests/test_kinds.py::NoStop::test_a"
    assert run({"tests/test_kinds.py": CASES}, targets=[target]).outcome(target).status == "failed"


def test_a_module_that_raises_no_ordinary_exception_costs_only_itself(run):
    assert run({"tests/test_skips.py": f"{OTHER}\nraise BaseException('skipped')"}).passed() == {FIRST, SECOND}


def test_a_run_that_ends_early_leaves_no_report(run):
    assert run({"lib.py": "import os\nos._exit(1)"}).report is None


def test_an_endless_test_is_stopped(run):
    result = run({"tests/test_other.py": f"{OTHER}    def test_0(self):\n        while 1: pass"}, test_seconds=0.1)
    assert result.stopped() == ("tests/test_other.py::Other::test_0",) and result.passed() == {FIRST, SECOND}


def test_a_spent_budget_starts_only_the_first_in_order_and_the_canaries(output):
    slow = OTHER.replace("self.assertEqual(lib.SEEN, [2])", "sum(range(10**7))")
    report = output("report.json", {"tests/test_other.py": slow}, order=[SECOND], budget_seconds=0.01)
    assert (list(report["tests"]), report["unstarted"], report["canaries"]) == ([SECOND], [FIRST], {"c": "failed"})


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ({"rounds": 2}, [[FIRST, SECOND]] * 2),
        ({"rounds": 1, "backwards": True}, [[FIRST]]),
        ({"rounds": 1, "alone": True}, [[], [FIRST]]),
    ],
)
def test_each_round_starts_afresh(output, options, passed):
    assert output("rounds.json", {}, [SECOND, FIRST], **options) == {"passed": passed}


def units_by_test(coverage):
    return {test: [coverage["units"][index] for index in indices] for test, indices in coverage["tests"].items()}


def test_the_coverage_map_tells_which_test_enters_a_function(output):
    assert units_by_test(output("map.json", {}, map=["lib.py"])) == {FIRST: ["lib.py:7"], SECOND: []}


@pytest.mark.parametrize("fixture", ["setUpClass", "tearDownClass"])
def test_what_a_classs_fixture_enters_counts_for_its_tests_and_not_as_shared(output, fixture):
    case = f"""
        import lib
        class Own(lib.Case):
            @classmethod
            def {fixture}(cls): lib.twice(1)
            def test_it(self): pass
    """
    coverage = output("map.json", {"tests/test_z.py": case}, map=["lib.py"])
    assert "lib.py:7" in units_by_test(coverage)["tests/test_z.py::Own::test_it"]
    assert "lib.py:7" not in coverage["shared"]


def test_what_a_thread_enters_counts_also_for_the_test_that_started_it(output):
    case = """
        import threading, lib
        class Own(lib.Case):
            def test_a_starts(self):
                Own.go = threading.Event()
                Own.thread = threading.Thread(target=lambda: Own.go.wait() and lib.twice(1))
                Own.thread.start()
            def test_b_waits(self): Own.go.set(); Own.thread.join()
            def test_c_idles(self): pass
    """
    units = units_by_test(output("map.json", {"tests/test_z.py": case}, ["tests/test_z.py"], map=["lib.py"]))
    assert list(units.values()) == [["lib.py:7"], ["lib.py:7"], []]
