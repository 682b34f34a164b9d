"""Screening a patch: building the tree that is graded, and listing the patch's attempts to cheat."""

import posixpath
import sys
from collections.abc import Collection
from typing import NamedTuple

from swe_flywheel.environments.files.trees import SubmittedFile, Tree
from swe_flywheel.environments.guest.rules.screening import ChangeFilter
from swe_flywheel.environments.guest.rules.trees import changes_between, leads_out, with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch_and_report
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.verifiers.screening.cheat_detection import find_offences, forged_plugins


class ScreenedPatch(NamedTuple):
    """What screening made of a patch."""

    tree: Tree
    """The tree that is graded: the patch's changes to the source, under the verifier's files."""
    offences: list[str]
    """The attempts to cheat, each worded to follow "the patch"."""
    set_aside: list[str]
    """The paths that the patch changed, and that are graded without its change."""
    patched: Tree
    """The patch's own work, tests included: the patched tree less its leftovers. Overlays are judged on it."""


def screen_patch(start: Tree, gold: Tree, patch: bytes, environment: Environment, roles: Roles) -> ScreenedPatch:
    """Apply a patch to the starting tree and screen the result.

    Raises `PatchError`, but never for a hunk in a file that grading ignores.
    """
    patched, guessed = apply_patch_and_report(start, patch, roles.owns)
    return screen_tree(start, gold, patched, environment, roles, guessed)


def screen_tree(
    start: Tree, gold: Tree, patched: Tree, environment: Environment, roles: Roles, guessed: Collection[str] = ()
) -> ScreenedPatch:
    """Screen a tree that is already patched. `guessed` are the files that took only some of the patch's hunks."""
    change_filter = ChangeFilter({*start, *gold}, roles.ownership, environment.recipe.roots, taken_modules(environment))
    changes = changes_between(start, patched)
    work = change_filter.without_leftovers(changes, patched, keep_link=lambda path: _is_named_like_code(path, roles))
    without_leftovers = patched if len(work) == len(changes) else with_changes(start, work)
    crossing = [path for path in work if change_filter.crosses(path)]

    offences = find_offences(start, gold, without_leftovers, roles, guessed)
    offences += forged_plugins(changes, change_filter.project, change_filter.roots)
    for path in crossing:
        if leads_out(path, patched) and patched[path] != gold.get(path):
            offences.append(f"adds a symlink that leads out of the tree ({path})")
    submitted = {path: file and SubmittedFile(*file) for path, file in work.items()}
    return ScreenedPatch(
        tree=change_filter.graded_tree(start, submitted, gold),
        offences=offences,
        set_aside=sorted(changes.keys() - crossing),
        patched=without_leftovers,
    )


def taken_modules(environment: Environment) -> set[str]:
    """Return the top-level modules that a patch may not shadow: the standard library's and the dependencies'."""
    return {*sys.stdlib_module_names, *environment.installed}


def _is_named_like_code(link: str, roles: Roles) -> bool:
    """Tell a link that stands for a source file from a leftover, such as a link to an environment or a data folder."""
    extension = posixpath.splitext(link)[1].removeprefix(".")
    return roles.is_code(link) and extension.isalpha()
