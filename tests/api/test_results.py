"""The result types that users import."""

import inspect
import re
import subprocess
import sys

import pytest

from swe_flywheel import Flywheel

pytestmark = pytest.mark.slow
OBJECTS = {"grader", "reward_function", "serve", "workspace"}
"""These return something to use, and no JSON."""


def test_every_method_returns_types_that_the_results_module_has():
    from swe_flywheel.api import results

    for name, method in inspect.getmembers(Flywheel, inspect.isfunction):
        if not name.startswith("_") and name not in OBJECTS:
            types = re.findall(r"results\.(\w+)", method.__annotations__["return"])
            assert types and set(types) <= set(results.__all__), name


def test_the_types_can_be_imported_without_prefect_or_torch():
    code = "import sys; sys.modules |= dict.fromkeys(['prefect', 'torch']); import swe_flywheel.api.results"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
