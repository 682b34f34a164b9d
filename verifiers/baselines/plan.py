"""The speed-up plan of a gold tree: the shortcuts that its grades may take."""

from typing import NamedTuple

from cachetools import LRUCache

from swe_flywheel.environments.execution.preloading import Depth, Preload
from swe_flywheel.environments.execution.selection import CoverageMap, Selector
from swe_flywheel.infra.storage.records import Value

PLAN_VERSION = 3
"""Raise it with any change to what a stored calibration holds, so that older ones are not read."""


class PlanCalibration(Value):
    """What runs of gold showed about the shortcuts. This is the part of a plan that is kept on disk."""

    depth: Depth
    """How much a warm parent of the test runs may load."""
    coverage: CoverageMap | None
    """The code that each test runs. None if tests cannot be selected by it."""
    call_modules: dict[str, list[str]] | None
    """The modules that a warm parent of sealed calls may load, by top-level module. None if calls start cold."""


class SpeedupPlan(NamedTuple):
    """A calibration that is ready for use: what to preload, and how to select the tests that a patch can affect."""

    preload: Preload
    selector: Selector | None
    """None if every grade must run the whole suite."""
    gold_runs: LRUCache[str, tuple[set[str], dict[str, str]]]
    """A cache of gold's runs, by the hash of a selection of tests: those that passed, and the state that was left."""
