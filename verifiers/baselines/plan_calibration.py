"""Learning, from runs of gold alone, which shortcuts the grades of a tree may take.

A shortcut is kept only if gold behaves with it as it did in the baseline's cold runs. There are three: starting the
tests from a warm parent, running only the tests that a patch can affect, and starting sealed calls from a warm parent.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import get_args

from cachetools import LRUCache

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.preloading import RUNNER_ONLY, Depth, Preload
from swe_flywheel.environments.execution.recordings import sample_calls
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.execution.run_guest import prepare_for_many_runs
from swe_flywheel.environments.execution.run_tests import Shortcut, map_suite, run_rounds, run_suite
from swe_flywheel.environments.execution.selection import CoverageMap, Selector
from swe_flywheel.environments.files.pytest_config import option_words
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.guest.runtime.messages import ImportsRequest
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.import_paths import provided_modules
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.parallel.metering import metered
from swe_flywheel.infra.progress import activity
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.baselines.plan import PlanCalibration, SpeedupPlan
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.records import Baseline

_COMPARED_CALLS = 60
_CACHED_GOLD_RUNS = 256
_MAP_SLOWDOWN = 8
"""How many times the suite's CPU limit is added for the run that records coverage."""
_EARLY_HOOK = re.compile(
    rb"\bpytest_(?!addoption|collection_modifyitems|ignore_collect|generate_tests|make_parametrize_id|runtest_"
    rb"|assertrepr_compare|report_header|terminal_summary)\w+ *[(=:]"
)
"""A hook that needs its `conftest.py` loaded before the session starts, which is any but those listed."""


class _ImportedModules(Value):
    """The guest's reply about one top-level module: the dependencies that importing it loads."""

    modules: list[str]


class PlanCalibrator:
    """Makes the speed-up plan of one gold tree, by trying each shortcut on gold."""

    def __init__(self, home: Home, environment: Environment, gold: Tree, baseline: Baseline, limits: Limits) -> None:
        self._home = home
        self._environment = environment
        self._gold = gold
        self._baseline = baseline
        self._limits = limits
        self._preload = Preload(gold, environment.recipe.roots)
        self._disturbed_by_load = False

    def open_plan(self, path: Path) -> SpeedupPlan:
        """Return the plan for the calibration stored at `path`. If there is none, calibrate and store the result.

        A calibration that a busy machine may have spoiled is used, but not stored.
        """
        prepare_for_many_runs(self._home, self._environment, self._gold)
        try:
            calibration = PlanCalibration.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            with activity("planning fast grading"), metered():
                calibration = self._calibrate()
            if not self._disturbed_by_load:
                with suppress(ValueError):  # A test's id need not be valid Unicode.
                    write_atomically(path, calibration.model_dump_json().encode())
        return self._plan_from(calibration)

    def _plan_from(self, calibration: PlanCalibration) -> SpeedupPlan:
        coverage = calibration.coverage
        preload = self._preload._replace(
            depth=calibration.depth,
            modules=coverage.modules if coverage else (),
            call_modules=calibration.call_modules,
        )
        built = with_products(self._home, self._environment, self._gold)
        is_compiled = any(path.endswith((".so", ".pyd")) for path in built)
        selector = Selector(coverage, self._gold, self._environment.installed) if coverage and not is_compiled else None
        return SpeedupPlan(preload, selector, LRUCache(maxsize=_CACHED_GOLD_RUNS))

    def _calibrate(self) -> PlanCalibration:
        passing: list[str] = self._home.blobs.get_json(self._baseline.passing)
        limits = self._limits.plus(_MAP_SLOWDOWN * self._baseline.cpu_seconds)
        too_slow, scope = self._baseline.too_slow, self._baseline.scope
        coverage = map_suite(self._home, self._environment, self._gold, limits, too_slow, self._preload, scope)
        self._preload = self._preload._replace(modules=coverage.modules if coverage else ())
        depth = next(depth for depth in self._possible_depths() if depth == "cold" or self._is_safe(depth, passing))
        if coverage and coverage.tests.keys() >= set(passing):
            coverage = coverage.but(dependent=self._order_dependent_tests(coverage, depth, passing))
        else:
            coverage = None
        call_modules = None if depth == "cold" else self._safe_call_modules()
        return PlanCalibration(depth=depth, coverage=coverage, call_modules=call_modules)

    def _possible_depths(self) -> tuple[Depth, ...]:
        """List the depths of preloading that the project's set-up does not rule out, the deepest first."""
        recipe = self._environment.recipe
        if recipe.services or recipe.setup:  # They come before any import.
            return RUNNER_ONLY, "cold"
        # A `shared_conftest.py` counts too, since a `conftest.py` may import its hooks.
        conftests = b"".join(content(self._gold, path) for path in self._gold if path.endswith("conftest.py"))
        # The parent has no `conftest.py`, so it would not know an option that one adds.
        has_own_options = b"pytest_addoption" in conftests and option_words(self._gold, "addopts")
        if has_own_options or _EARLY_HOOK.search(conftests):
            return "dependencies", RUNNER_ONLY, "cold"
        return get_args(Depth)

    def _is_safe(self, depth: Depth, passing: list[str]) -> bool:
        """Run gold's suite from a warm parent of this depth, and tell whether it passes as it did cold."""
        run = run_suite(
            self._home,
            self._environment,
            self._gold,
            self._limits,
            passing,
            only=self._baseline.scope,
            without=self._baseline.too_slow,
            shortcut=Shortcut(self._preload._replace(depth=depth)),
        )
        if run.exceeded in MAYBE_LOAD:
            self._disturbed_by_load = True
        if judge_suite(run, [], passing, self._baseline.runner_changes).reasons:
            return False
        return run.report is not None and (run.report.warm or depth == RUNNER_ONLY)

    def _order_dependent_tests(self, coverage: CoverageMap, depth: Depth, passing: list[str]) -> tuple[str, ...]:
        """Run gold's suite backwards, and return the tests that then fail."""
        rounds = run_rounds(
            self._home,
            self._environment,
            self._gold,
            self._limits,
            list(coverage.tests),
            rounds=1,
            backwards=True,
            shortcut=Shortcut(self._preload._replace(depth=depth)),
        )
        return tuple(sorted(set(passing).difference(*rounds)))

    def _safe_call_modules(self) -> dict[str, list[str]] | None:
        """Find what a warm parent of sealed calls may load without changing the result of a recorded call.

        That is the dependencies of each of gold's modules, or else nothing. None means that calls must start cold.
        """
        cold = Observer(self._home, self._environment, self._limits, withheld=self._baseline.withheld)
        dependencies = self._dependencies_by_module(cold._replace(preload=self._preload))
        recording = load_recording(self._home, self._baseline)
        calls = [call.code for call in sample_calls(recording, recording.tests, _COMPARED_CALLS)]
        observed_cold = cold.observe_gold(self._gold, calls, alone=False)
        expected = {call: result for call, result in observed_cold.items() if not result.sensitive}
        for modules in (dependencies, {}):
            warm = cold._replace(preload=self._preload._replace(call_modules=modules))
            actual = warm.observe(self._gold, [], list(expected)).calls
            if all(call in actual and agrees(result, actual[call]) for call, result in expected.items()):
                return modules
        return None

    def _dependencies_by_module(self, observer: Observer) -> dict[str, list[str]]:
        """Import each of gold's top-level modules in a sandbox, and list the dependencies that it loads."""
        names = provided_modules(self._gold, self._environment.recipe.roots)
        result = observer.run_without_tests(self._gold, "imports", ImportsRequest(modules=names), len(names))
        replies = {name: read_output(result, name, _ImportedModules) for name in names}
        return {name: reply.modules for name, reply in replies.items() if reply}
