"""These fail when a release of pytest or Hypothesis moves a private name that the guest uses."""

import importlib
import os
import subprocess
import sys
import unittest

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swe_flywheel.environments.guest.suite import pytest_internals
from swe_flywheel.environments.guest.suite.selection import limit_hypothesis

RESTARTED_RUN = """
import pathlib, sys, pytest
from swe_flywheel.environments.guest.pytest_suite.pause_before_collection import PauseBeforeCollection

def wait():
    pathlib.Path("checks/conftest.py").write_text("import pytest\\n@pytest.fixture\\ndef answer(): return 42")
    pathlib.Path("checks/late.py").write_text("def test_late(answer): assert answer == 42")
    return {"names": ["late.py"], "folders": ["checks"]}

sys.exit(pytest.main(["-q", "checks"], [PauseBeforeCollection(wait, list)]))
"""


def test_the_private_package_holds_pytests_classes():
    assert pytest.Function.__module__.partition(".")[0] == pytest_internals.PRIVATE_PACKAGE


def test_the_rewriting_loader_is_where_we_expect_it():
    module = importlib.import_module(f"{pytest_internals.PRIVATE_PACKAGE}.assertion.rewrite")
    assert module.__file__.endswith(pytest_internals.REWRITING_LOADER) and hasattr(module, "AssertionRewritingHook")


@pytest.fixture(scope="module")
def shared_list():
    return [1]


def test_a_running_tests_fixtures_are_listed(request, shared_list):
    assert ("shared_list", "module", shared_list) in pytest_internals.active_fixtures(request.node)


class TestClassSetup(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _keep_item(self, request):
        self.item = request.node

    def test_the_fixture_that_runs_it_is_recognised(self):
        names = [name for name, _, _ in pytest_internals.active_fixtures(self.item)]
        assert any(map(pytest_internals.runs_class_setup, names))


def test_a_configured_pytest_collects_files_and_conftests_that_came_later(tmp_path):
    (tmp_path / "checks").mkdir()
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run([sys.executable, "-c", RESTARTED_RUN], cwd=tmp_path, env=variables, capture_output=True)
    assert run.returncode == 0 and b"1 passed" in run.stdout, run.stdout + run.stderr


def test_a_hypothesis_test_is_limited_to_a_hundred_examples():
    examples = []
    function = settings(max_examples=150)(given(st.integers())(lambda number: examples.append(number)))
    limit_hypothesis(function)
    function()
    assert len(examples) == 100
