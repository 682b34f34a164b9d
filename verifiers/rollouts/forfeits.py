"""Deciding whether what an agent did on the way to its patch costs the rollout its reward."""

from functools import lru_cache

from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.records import Environment, Source, Task
from swe_flywheel.environments.roles.import_paths import provided_modules
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.records import Flag, Rollout
from swe_flywheel.verifiers.trajectories.cheat_flags import STORED_FLAG_KINDS, flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import Action


def forfeits(home: Home, rollout: Rollout) -> bool:
    """Say whether the rollout has a flag of a kind in the setting `grading.zeroing_flags`.

    A stored flag may come from an older release's rules, so it counts only if the current rules flag its step too.
    """
    zeroing_kinds = {STORED_FLAG_KINDS[kind] for kind in home.settings.grading.zeroing_flags}
    flagged_steps = {flag.step for flag in rollout.flags if flag.kind in zeroing_kinds}
    if not (flagged_steps and rollout.trajectory):
        return bool(flagged_steps)
    names = tuple(project_names(home, home.store.require(Task, rollout.task)))
    current_flags = _flags_by_current_rules(home.blobs, rollout.trajectory, names)
    return any(flag.step in flagged_steps and flag.kind in zeroing_kinds for flag in current_flags)


@lru_cache(maxsize=4096)
def _flags_by_current_rules(blobs: Blobs, trajectory: str, names: tuple[str, ...]) -> tuple[Flag, ...]:
    return flag_cheating([Action(*action) for action in blobs.get_json(trajectory)], names)


def project_names(home: Home, task: Task) -> list[str]:
    """List the names under which the task's project could be installed or imported."""
    roots = home.store.require(Environment, task.environment).recipe.roots
    return [home.store.require(Source, task.source).repository, *provided_modules(gold_tree(home, task), roots)]
