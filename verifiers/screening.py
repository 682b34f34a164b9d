"""From a patched tree to the tree that is graded: only changes to the source cross over."""

import os
import posixpath
import sys
from typing import NamedTuple

from swe_flywheel.environments.layout import is_leftover, top_module
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.trees import Tree, can_be_written, changes_between, folders_of, with_changes
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.verifiers.offences import find_offences


class Screened(NamedTuple):
    tree: Tree
    offences: list[str]
    set_aside: list[str]
    """Paths that the patch changed, and that were graded without its change."""


def screen(start: Tree, gold: Tree, patched: Tree, environment: Environment) -> Screened:
    changes, owns = changes_between(start, patched), Roles(environment.recipe).owns
    roots, taken = environment.recipe.roots, {*sys.stdlib_module_names, *environment.installed}

    def crosses(path: str, file: File | None) -> bool:
        shadows = path not in start and path not in gold and top_module(path, roots) in taken
        return not (owns(path) or is_leftover(path) or shadows) and can_be_written(path, file)

    crossing = {path: file for path, file in changes.items() if crosses(path, file)}
    # The verifier's files go on last, so that nothing of the patch can stand in their way.
    owned = {path: gold.get(path) for path in {*start, *gold} if owns(path)}
    offences = find_offences(start, gold, patched, roots)
    offences += [
        f"adds a symlink that leads out of the tree ({path})"
        for path, file in crossing.items()
        if file and file.mode == SYMLINK and file != gold.get(path) and _leads_out(path, file, patched)
    ]
    return Screened(
        with_changes(with_changes(start, crossing), owned), offences, sorted(changes.keys() - crossing.keys())
    )


def _leads_out(path: str, link: File, tree: Tree) -> bool:
    joined = posixpath.join(posixpath.dirname(path), os.fsdecode(link.data))
    # `..` after another link does not go where the text suggests.
    through_link = any(posixpath.normpath(folder) in tree for folder in folders_of(joined))
    return through_link or posixpath.normpath(joined).split("/")[0] in ("", "..")
