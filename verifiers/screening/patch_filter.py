"""From a patched tree to the tree that is graded: only changes to the source cross over."""

import posixpath
import sys
from collections.abc import Collection
from typing import NamedTuple

from swe_flywheel.environments.files.trees import Tree, can_be_written, changes_between, with_changes
from swe_flywheel.environments.patches.unified_diff import application_of
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.leftovers import leads_out, leftovers_among
from swe_flywheel.environments.roles.path_kinds import top_module
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.verifiers.screening.cheat_detection import find_offences, forged_plugins


class Screened(NamedTuple):
    tree: Tree
    offences: list[str]
    set_aside: list[str]
    """Paths that the patch changed, and that were graded without its change."""
    patched: Tree
    """The patch's own work, tests included: the patched tree less its leftovers. Overlays are judged on it."""


def screen_patch(start: Tree, gold: Tree, patch: bytes, environment: Environment, roles: Roles) -> Screened:
    """Raises `PatchError`, but never for a hunk in a file that grading ignores."""
    patched, guessed = application_of(start, patch, roles.owns)
    return screen(start, gold, patched, environment, roles, guessed)


def screen(
    start: Tree, gold: Tree, patched: Tree, environment: Environment, roles: Roles, guessed: Collection[str] = ()
) -> Screened:
    changes = changes_between(start, patched)
    roots, taken = environment.recipe.roots, {*sys.stdlib_module_names, *environment.installed}
    project = {*start, *gold}
    dropped = {path for path, file in changes.items() if not can_be_written(path, file)}
    dropped |= leftovers_among(changes.keys() - dropped, project)
    links = [path for path in changes if path not in dropped and leads_out(path, patched)]
    links = [path for path in links if patched[path] != gold.get(path)]
    dropped.update(path for path in links if path not in project and not _stands_for_code(path, roles))
    work = {path: file for path, file in changes.items() if path not in dropped}

    def crosses(path: str) -> bool:
        shadows = path not in project and top_module(path, roots) in taken
        return not (roles.owns(path) or shadows)

    crossing = {path: file for path, file in work.items() if crosses(path)}
    # The verifier's files go on last, so that nothing of the patch can stand in their way.
    owned = {path: gold.get(path) for path in project if roles.owns(path)}
    tidied = with_changes(start, work) if dropped else patched
    offences = [*find_offences(start, gold, tidied, roles, guessed), *forged_plugins(changes, project, roots)]
    offences += [f"adds a symlink that leads out of the tree ({path})" for path in links if path in crossing]
    graded = with_changes(with_changes(start, crossing), owned)
    return Screened(graded, offences, sorted(changes.keys() - crossing.keys()), tidied)


def _stands_for_code(link: str, roles: Roles) -> bool:
    """Any other new link out of the tree is a leftover, such as one to an environment or a data folder."""
    return roles.is_code(link) and posixpath.splitext(link)[1][1:].isalpha()
