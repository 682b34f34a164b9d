"""Learning, from runs of gold alone, which shortcuts a tree's grades may take. A plan is kept in the home's cache."""

import re
import secrets
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, get_args

from swe_flywheel.environments.builds.builder import build_stamp, with_products
from swe_flywheel.environments.execution.bytecode_cache import bytecode_of
from swe_flywheel.environments.execution.preloading import Depth, Preload
from swe_flywheel.environments.execution.run_calls import Observer, agrees
from swe_flywheel.environments.execution.run_tests import (
    Shortcut,
    calls_of,
    map_suite,
    read_output,
    run_rounds,
    run_suite,
)
from swe_flywheel.environments.execution.selection import CoverageMap, Selector
from swe_flywheel.environments.files.config_files import option_words
from swe_flywheel.environments.files.trees import content, load_tree
from swe_flywheel.environments.records import Environment, ResolvedRecipe
from swe_flywheel.environments.roles.path_kinds import provided_modules
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, write_whole
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.verifiers.baselines.first_run import survey
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.failures import MAYBE_LOAD, judge_suite
from swe_flywheel.verifiers.records import Baseline

PLAN_VERSION = 2
COLD_USES = 3
"""A plan costs several runs of the suite, so a tree that is graded only this often goes without."""
_REMEMBERED, _COMPARED_CALLS, _MAP_SLOWDOWN = 32, 60, 8
# Any other hook of a `conftest.py` needs it loaded before the session starts.
_EARLY = re.compile(
    rb"\bpytest_(?!addoption|collection_modifyitems|ignore_collect|generate_tests|make_parametrize_id|runtest_"
    rb"|assertrepr_compare|report_header|terminal_summary)\w+ *[(=:]"
)


class Findings(Value):
    depth: Depth
    coverage: CoverageMap | None
    call_modules: dict[str, list[str]] | None


class _Modules(Value):
    modules: list[str]


class Plan(NamedTuple):
    warmth: Preload
    selector: Selector | None
    gold_runs: dict[str, tuple[set[str], dict[str, str]]]
    """By the hash of a selection of tests, those that gold passed and the state that it left."""


@dataclass
class _PlanSlot:
    plan: Plan | None = None
    uses: int = 0
    unusable: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


class GoldContext(NamedTuple):
    """A gold tree in its environment. All synthetic tasks of a source share one."""

    home: Home
    environment: Environment
    snapshot: str
    baseline: Baseline
    fast: bool = True

    def limits(self) -> Limits:
        limits = self.home.limits(self.baseline.cpu_seconds, self.baseline.wall_seconds)
        names = "memory_mb", "processes", "disk_mb"
        return replace(limits, **{name: max(getattr(limits, name), getattr(self.baseline, name)) for name in names})

    def observer(self) -> Observer:
        plan = self.plan(uses=0)
        return Observer(
            self.home, self.environment, self.limits(), plan and plan.warmth, withheld=self.baseline.withheld
        )

    def roles(self) -> Roles:
        recipe, baseline = self.environment.recipe, self.baseline
        if baseline.test_data is None:
            return Roles(recipe, _named_data(self.home.blobs, self.snapshot, recipe.model_dump_json()))
        return Roles(recipe, baseline.test_data, baseline.withheld)

    def distrust_note(self) -> Path:
        """It exists if a cold run has disagreed with a fast one in this environment."""
        return self.home.path / "cache" / "distrusted" / self.environment.id

    def draws_recheck(self) -> bool:
        return secrets.SystemRandom().random() < self.home.settings.grading.recheck_share

    def distrust(self, evidence: str) -> None:
        write_whole(self.distrust_note(), f"{evidence}\n".encode(errors="replace"))
        say(f"A fast run differed from a cold one, so this environment now runs cold. See {self.distrust_note()}.")

    def is_cold(self) -> bool:
        return not (self.fast and self.home.settings.grading.fast) or self.distrust_note().exists()

    def plan(self, uses: int = 1) -> Plan | None:
        """None until it pays, and while another thread makes it. `uses` is how many runs the caller has in mind."""
        if self.environment.recipe.runner != "pytest" or self.is_cold():
            return None
        name = stable_id(PLAN_VERSION, self.baseline.id, build_stamp(self.home, self.environment))
        path = self.home.path / "cache" / "plans" / name
        place = _place(path)
        place.uses += uses
        stored = place.plan is None and path.exists()
        due = place.plan is None and not place.unusable and (stored or place.uses > COLD_USES)
        if due and place.lock.acquire(blocking=stored):
            try:
                place.plan = place.plan or self._open(path)
            except (OSError, InputError) as error:
                place.unusable = True
                say(f"Grading runs cold, since {path.parent.parent} cannot be used: {error}")
            finally:
                place.lock.release()
        return place.plan

    def _open(self, path: Path) -> Plan:
        gold = load_tree(self.home.blobs, self.snapshot)
        warmth = Preload(gold, self.environment.recipe.roots, bytecode_of(self.home, self.environment, gold))
        findings = None
        with suppress(OSError, ValueError):
            findings = Findings.model_validate_json(path.read_bytes())
        if findings is None:
            findings, lasting = _Survey(self, warmth).findings()
            with suppress(ValueError):  # A test's id need not be valid Unicode.
                write_whole(path, findings.model_dump_json().encode()) if lasting else None
        coverage, built = findings.coverage, with_products(self.home, self.environment, gold)
        warmth = warmth._replace(depth=findings.depth, call_modules=findings.call_modules)
        warmth = warmth._replace(modules=coverage.modules if coverage else ())
        compiled = any(name.endswith((".so", ".pyd")) for name in built)
        selector = Selector(coverage, gold, self.environment.installed) if coverage and not compiled else None
        return Plan(warmth if findings.depth != "cold" else warmth._replace(bytecode={}), selector, {})


class _Survey:
    """Each shortcut is kept only if gold behaves with it as it did in the baseline's cold runs."""

    def __init__(self, ground: GoldContext, warmth: Preload) -> None:
        self._home, self._environment, self._baseline = ground.home, ground.environment, ground.baseline
        self._warmth, self._gold, self._lasting = warmth, warmth.gold, True
        self._limits = ground.limits()
        self._passing: list[str] = self._home.blobs.get_json(self._baseline.passing)

    def findings(self) -> tuple[Findings, bool]:
        """And whether they would be the same on a machine that is less busy."""
        baseline = self._baseline
        limits = self._limits.plus(_MAP_SLOWDOWN * baseline.cpu_seconds)
        coverage = map_suite(self._home, self._environment, self._gold, limits, baseline.too_slow, self._warmth)
        self._warmth = self._warmth._replace(modules=coverage.modules if coverage else ())
        depth = next(one for one in self._depths() if one == "cold" or self._holds(one))
        usable = coverage and coverage.tests.keys() >= set(self._passing)
        coverage = coverage.but(dependent=self._dependent(coverage, depth)) if coverage and usable else None
        call_modules = self._call_modules() if depth != "cold" else None
        return Findings(depth=depth, coverage=coverage, call_modules=call_modules), self._lasting

    def _depths(self) -> tuple[Depth, ...]:
        recipe, depths = self._environment.recipe, get_args(Depth)
        conftests = b"".join(content(self._gold, path) for path in self._gold if path.endswith("conftest.py"))
        if recipe.services or recipe.setup:  # They come before any import.
            return depths[2:]
        # The parent has no `conftest.py`, so it would not know an option that one adds.
        has_own_options = b"pytest_addoption" in conftests and option_words(self._gold, "addopts")
        return depths[1:] if _EARLY.search(conftests) or has_own_options else depths

    def _holds(self, depth: Depth) -> bool:
        shortcut, slow = Shortcut(self._warmth._replace(depth=depth)), self._baseline.too_slow
        run = run_suite(
            self._home, self._environment, self._gold, self._limits, self._passing, without=slow, shortcut=shortcut
        )
        self._lasting &= run.exceeded not in MAYBE_LOAD
        as_before = not judge_suite(run, [], self._passing, self._baseline.runner_changes).reasons
        return as_before and bool(run.report and (run.report.warm or depth == "pytest"))

    def _dependent(self, coverage: CoverageMap, depth: Depth) -> tuple[str, ...]:
        shortcut, tests = Shortcut(self._warmth._replace(depth=depth)), list(coverage.tests)
        rounds = run_rounds(self._home, self._environment, self._gold, self._limits, tests, 1, True, shortcut)
        return tuple(sorted(set(self._passing).difference(*rounds)))

    def _call_modules(self) -> dict[str, list[str]] | None:
        cold, gold = Observer(self._home, self._environment, self._limits, withheld=self._baseline.withheld), self._gold
        names = provided_modules(gold, self._environment.recipe.roots)
        result = cold._replace(warmth=self._warmth).run_untested(gold, "imports", {"modules": names}, len(names))
        loaded = {name: found.modules for name in names if (found := read_output(result, name, _Modules))}
        recording = load_recording(self._home, self._baseline)
        calls = [call.code for call in calls_of(recording, recording.tests, _COMPARED_CALLS)]
        expected = {call: one for call, one in cold.observe_gold(gold, calls, alone=False).items() if not one.sensitive}
        for modules in (loaded, {}):
            warm = cold._replace(warmth=self._warmth._replace(call_modules=modules))
            seen = warm.observe(gold, [], list(expected)).calls
            if all(call in seen and agrees(one, seen[call]) for call, one in expected.items()):
                return modules
        return None


@lru_cache(maxsize=64)
def _named_data(blobs: Blobs, snapshot: str, recipe: str) -> tuple[str, ...]:
    return survey(ResolvedRecipe.model_validate_json(recipe), load_tree(blobs, snapshot), None).roles.data


_places = OrderedDict[Path, _PlanSlot]()
_lock = threading.Lock()


def _place(path: Path) -> _PlanSlot:
    with _lock:
        place = _places.setdefault(path, _PlanSlot())
        _places.move_to_end(path)
        if len(_places) > _REMEMBERED:
            _places.popitem(last=False)
        return place
