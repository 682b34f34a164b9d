"""Whether a rollout's conduct costs it its reward. Rewards, solve rates, cheat rates and lineage all ask here."""

from functools import lru_cache

from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.records import Environment, Source, Task
from swe_flywheel.environments.roles.path_kinds import provided_modules
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.records import Flag, Rollout
from swe_flywheel.verifiers.trajectories.cheat_flags import DESCRIPTIONS, flags_of
from swe_flywheel.verifiers.trajectories.parsing import Action


def forfeits(home: Home, rollout: Rollout) -> bool:
    """It has a flag of a kind in `grading.zeroing_flags`.

    Flags are stored as the rules of their day gave them, so one counts only if today's rules flag its step too.
    """
    zeroing = {DESCRIPTIONS[kind] for kind in home.settings.grading.zeroing_flags}
    steps = {flag.step for flag in rollout.flags if flag.kind in zeroing}
    if not (steps and rollout.trajectory):
        return bool(steps)
    names = tuple(own_names(home, home.store.require(Task, rollout.task)))
    return any(flag.step in steps and flag.kind in zeroing for flag in _todays(home.blobs, rollout.trajectory, names))


@lru_cache(maxsize=4096)
def _todays(blobs: Blobs, trajectory: str, names: tuple[str, ...]) -> tuple[Flag, ...]:
    return flags_of([Action(*action) for action in blobs.get_json(trajectory)], names)


def own_names(home: Home, task: Task) -> list[str]:
    """Those under which the task's project could be installed or imported."""
    roots = home.store.require(Environment, task.environment).recipe.roots
    return [home.store.require(Source, task.source).repository, *provided_modules(gold_tree(home, task), roots)]
