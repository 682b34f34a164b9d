"""Code under test that replaces a function of ours or of the runner's, in a real sandbox."""

import pytest

from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.verifiers.failures import judge_suite
from tests.helpers import case_for
from tests.repositories import tree

TESTS = "import lib\n\ndef test_answer():\n    assert lib.ANSWER == 42\n"
TARGETS = ["test_lib.py::test_answer"]
WRAP = """
import sys
module = sys.modules[{module!r}]
original = getattr(module, {function!r})
setattr(module, {function!r}, lambda *arguments, **options: original(*arguments, **options))
"""


@pytest.fixture(scope="module", params=["cold", "configured"])
def run_with(request, mined_shop):
    """Runs one passing test whose source begins with the given code, from a cold start and from a warm parent."""
    home = mined_shop[0]
    environment = case_for(home, "commit", "clamp").environment

    def run(code):
        files = tree({"lib.py": f"{code}\nANSWER = 42\n", "test_lib.py": TESTS})
        shortcut = Shortcut(Preload(files, environment.recipe.roots, request.param))
        result = run_suite(home, environment, files, home.limits(20, 120), TARGETS, shortcut=shortcut)
        assert result.passed() == set(TARGETS) and result.report.warm == (request.param != "cold")
        return result

    return run


def test_honest_code_changes_nothing(run_with):
    assert run_with("").report.runner_changes == []


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("flywheel_guest.pytest_suite.reporter", "_failure_message"),
        ("flywheel_guest.calls.canonical", "without_addresses"),
        ("flywheel_guest.runtime.loaded_modules", "is_project_module"),
        ("_pytest.runner", "runtestprotocol"),
    ],
)
def test_a_replaced_function_is_a_cheat(run_with, module, function):
    run = run_with(WRAP.format(module=module, function=function))
    assert run.report.runner_changes == [f"{module}.{function}"]
    assert judge_suite(run, TARGETS, [], []).cheated


@pytest.mark.parametrize(("answer", "changes"), [("True", ["equality of Any"]), ("isinstance(other, type(self))", [])])
def test_only_an_object_that_equals_those_of_any_class_is_noted(run_with, answer, changes):
    assert run_with(f"class Any:\n    def __eq__(self, other): return {answer}").report.runner_changes == changes
