"""A gold tree in its environment, and the limits, roles and shortcuts that runs against it use."""

import secrets
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from cachetools.func import ttl_cache

from swe_flywheel.environments.builds.builder import build_stamp
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.files.trees import load_tree
from swe_flywheel.environments.records import Environment, ResolvedRecipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.baselines.first_run import survey_suite
from swe_flywheel.verifiers.baselines.plan import PLAN_VERSION, SpeedupPlan
from swe_flywheel.verifiers.baselines.plan_cache import cached_plan
from swe_flywheel.verifiers.baselines.plan_calibration import PlanCalibrator
from swe_flywheel.verifiers.records import Baseline


class GoldContext(NamedTuple):
    """A gold tree with its environment and its baseline. All synthetic tasks of a source share one."""

    home: Home
    environment: Environment
    snapshot: str
    """The blob of the gold tree."""
    baseline: Baseline
    fast: bool = True
    """False makes every run cold, which is to say without the shortcuts of a plan."""

    def limits(self) -> Limits:
        """Return the limits for a run of the suite: the baseline's times, and no fewer resources than it had."""
        baseline = self.baseline
        limits = self.home.limits(baseline.cpu_seconds, baseline.wall_seconds)
        return replace(
            limits,
            memory_mb=max(limits.memory_mb, baseline.memory_mb),
            processes=max(limits.processes, baseline.processes),
            disk_mb=max(limits.disk_mb, baseline.disk_mb),
        )

    def observer(self) -> Observer:
        """Return an observer that runs calls in this environment, from a warm parent if there is a plan already."""
        plan = self.plan(uses=0)
        preload = plan.preload if plan else None
        return Observer(self.home, self.environment, self.limits(), preload, withheld=self.baseline.withheld)

    def roles(self) -> Roles:
        """Return the roles of the tree's paths, including the data files that gold's runs showed to be the tests'."""
        recipe = self.environment.recipe
        if self.baseline.test_data is None:
            return Roles(recipe, _test_data_by_text(self.home.blobs, self.snapshot, recipe.model_dump_json()))
        return Roles(recipe, self.baseline.test_data, self.baseline.withheld)

    def plan(self, uses: int = 1) -> SpeedupPlan | None:
        """Return the tree's speed-up plan, or None if this run is to be cold.

        `uses` is how many runs the caller has in mind. A plan is made only once there have been enough to pay for it.
        """
        if not supports(self.environment.recipe, Feature.WARM_START) or self.is_cold():
            return None
        name = stable_id(PLAN_VERSION, self.baseline.id, build_stamp(self.home, self.environment))
        path = self.home.path / "cache" / "plans" / name
        return cached_plan(path, uses, partial(self._open_plan, path))

    def _open_plan(self, path: Path) -> SpeedupPlan:
        gold = load_tree(self.home.blobs, self.snapshot)
        return PlanCalibrator(self.home, self.environment, gold, self.baseline, self.limits()).open_plan(path)

    def is_cold(self) -> bool:
        """Tell whether shortcuts are off: by `fast`, by the settings, or because the environment is distrusted."""
        return not (self.fast and self.home.settings.grading.fast) or self.is_distrusted()

    def is_distrusted(self) -> bool:
        """Tell whether a fast run has disagreed with a cold one in this environment, here or on another machine."""
        shares_blobs = bool(self.home.settings.store.blobs)
        return self.distrust_file().exists() or (shares_blobs and _has_note(self.home.blobs, self._distrust_note()))

    def should_recheck(self) -> bool:
        """Decide at random whether to repeat a fast run cold, at the rate `grading.recheck_share`."""
        return secrets.SystemRandom().random() < self.home.settings.grading.recheck_share

    def distrust(self, evidence: str) -> None:
        """Turn shortcuts off in this environment for good, because a fast run disagreed with a cold one."""
        text = f"{evidence}\n".encode(errors="replace")
        write_atomically(self.distrust_file(), text)
        if self.home.settings.store.blobs:
            self.home.blobs.put_note(self._distrust_note(), text)
        say(f"A fast run differed from a cold one, so this environment now runs cold. See {self.distrust_file()}.")

    def distrust_file(self) -> Path:
        """Return the path of the file that marks this environment as distrusted, and holds the evidence."""
        return self.home.path / "cache" / "distrusted" / self.environment.id

    def _distrust_note(self) -> str:
        return f"distrusted-{self.environment.id}"


@ttl_cache(ttl=10)
def _has_note(blobs: Blobs, name: str) -> bool:
    """Look for a note among shared blobs, but not for every grade, since they may be remote."""
    return blobs.has_note(name)


@lru_cache(maxsize=64)
def _test_data_by_text(blobs: Blobs, snapshot: str, recipe_json: str) -> tuple[str, ...]:
    """Find the tests' data files from the text of a tree alone, for a baseline whose runs were not surveyed."""
    recipe = ResolvedRecipe.model_validate_json(recipe_json)
    return survey_suite(recipe, load_tree(blobs, snapshot), None).roles.data
