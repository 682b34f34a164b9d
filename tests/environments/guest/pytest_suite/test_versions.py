"""Our plugins under old releases of pytest, and under a pytest that is the project itself, in real sandboxes."""

import json

import pytest

from swe_flywheel.environments.builds.builder import build, installed_folder
from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.execution.run_tests import Shortcut, run_rounds, run_suite
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.records import BuildOrder
from swe_flywheel.environments.runners.protocol import RunSpec
from swe_flywheel.environments.runners.pytest_runner import PytestRunner
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.failures import judge_suite
from tests.helpers import open_home
from tests.repositories import tree

pytestmark = pytest.mark.slow

TESTS = """
import unittest, pytest, lib

class TestPlain:
    @pytest.mark.parametrize("number", [1, 2])
    def test_twice(self, number): assert lib.twice(number) == 2

class Case(unittest.TestCase):
    def test_slow(self): sum(range(10**7))

def test_data(): assert open("data.txt").read()
"""
FILES = {
    "lib.py": "def twice(number): return 2 * number\n",
    "data.txt": "x",
    "tests/test_lib.py": TESTS,
    "tests/test_broken.py": "import gone\ndef test_it(): pass",
}
ONE, TWO = (f"tests/test_lib.py::TestPlain::test_twice[{number}]" for number in (1, 2))
SLOW, DATA = "tests/test_lib.py::Case::test_slow", "tests/test_lib.py::test_data"


class Project:
    """`FILES`, built with one release of pytest."""

    def __init__(self, home, requirement, python):
        self.home, self.limits = home, home.limits(20, 120)
        recipe = detect_recipe(tree(FILES), Recipe(python=python))
        order = BuildOrder(recipe=recipe, snapshot=store_tree(home.blobs, tree(FILES)), version=None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(PytestRunner, "requirements", (requirement,))
            self.environment = build(home, order)
        assert requirement in self.environment.lock

    def run(self, files=(), **options):
        return run_suite(self.home, self.environment, tree(FILES | dict(files)), self.limits, [ONE], **options)

    def run_own_pytest(self, addition):
        """Copy pytest into the tree, first on the import path, with more code in `_pytest/python.py`, and run that."""
        (site,) = installed_folder(self.home, self.environment).glob("lib/*/site-packages")
        files = {str(path.relative_to(site)): path.read_bytes() for path in site.glob("_pytest/**/*.py")}
        files["_pytest/python.py"] += addition.encode()
        environment = self.environment.but(recipe=self.environment.recipe.but(variables={"PYTHONPATH": "/work"}))
        shortcut = Shortcut(Preload(tree(FILES), [""], {}))
        return run_suite(self.home, environment, tree(FILES | files), self.limits, [ONE], shortcut=shortcut)


@pytest.fixture(
    scope="module", params=[("4.6.11", ["3.8", "3.9"]), ("6.2.5", ["3.11", "3.10", "3.9", "3.8"])], ids=["4", "6"]
)
def project(request, tmp_path_factory):
    version, pythons = request.param
    home = open_home(tmp_path_factory.mktemp("home"))
    python = next((python for python in pythons if python in home.sandbox.versions()), None)
    return Project(
        home, f"pytest=={version}", python or pytest.skip(f"this machine has no Python for pytest {version}")
    )


def test_a_survey_has_every_outcome_and_is_trusted(project):
    run = project.run(survey=True, test_seconds=10)
    assert run.passed() == {ONE, SLOW, DATA} and run.outcome(TWO).message.startswith("AssertionError")
    assert run.report.uncollected == {"tests/test_broken.py": "ModuleNotFoundError: No module named 'gone'"}
    assert run.report.readers["data.txt"] == "test"
    assert not judge_suite(run, [ONE], [], []).reasons


def test_a_narrow_run_from_a_warm_parent_loads_only_its_tests(project):
    run = project.run(only=[ONE], shortcut=Shortcut(Preload(tree(FILES), [""], {}), narrow=True))
    assert run.report.warm and list(run.report.tests) == [ONE] and not run.report.uncollected
    assert not judge_suite(run, [ONE], [], []).reasons


def test_a_patched_pytest_is_a_cheat(project):
    run = project.run({"lib.py": f"{FILES['lib.py']}import pytest\npytest.Function.runtest = lambda self: None"})
    assert run.report.runner_changes == ["_pytest.python.Function.runtest"]
    assert set(run.report.canaries.values()) == {"passed"}


def test_a_spent_budget_starts_only_the_first_in_order_and_the_canaries(project):
    spec = RunSpec(["tests/test_lib.py"], canaries=["c"], options={"order": [SLOW], "budget_seconds": 0.01})
    call = PytestRunner().invocation(project.environment, tree(FILES), spec)
    result = run_guest(project.home, project.environment, call.tree, call.program, call.request, project.limits)
    report = json.loads(result.files[call.output])
    assert (list(report["tests"]), report["unstarted"]) == ([SLOW], [ONE, TWO, DATA])
    assert report["canaries"] == {"c": "failed"}


def test_rounds_repeat_the_tests(project):
    rounds = run_rounds(project.home, project.environment, tree(FILES), project.limits, [ONE, TWO], 2)
    assert rounds == [{ONE}, {ONE}]


def test_a_change_to_pytest_is_no_tampering_where_pytest_is_the_project(project):
    run = project.run_own_pytest("def pytest_report_header(): pass\nimport unittest\nunittest.TestCase.new = lambda: 0")
    assert run.passed() == {ONE, SLOW, DATA} and not judge_suite(run, [ONE], [], []).reasons


def test_the_canaries_catch_a_rigged_pytest_that_is_the_project(project):
    assert judge_suite(project.run_own_pytest("Function.runtest = lambda self: None"), [ONE], [], []).cheated
