"""Finding what tools left in a checkout: caches, backups, build output and virtual environments. Pure."""

import os
import posixpath
import re
from collections.abc import Collection

from swe_flywheel.environments.layout import is_cache_folder, is_leftover
from swe_flywheel.environments.trees import Tree, folders_of
from swe_flywheel.infra.sandbox.protocol import SYMLINK

_IN_AN_ENVIRONMENT = re.compile(
    r"(.*?/)??(?:pyvenv\.cfg$|conda-meta/|(?:lib(?:64)?/(?:python|pypy)[^/]*|Lib)/site-packages/"
    r"|(?:bin|Scripts)/activate$)"
)
_PARTS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta", "bin", "scripts", "lib", "lib64", "include", "share", "etc"}


def leftovers_among(paths: Collection[str], project: Collection[str] = ()) -> set[str]:
    """The paths that are no part of anybody's work. `project` has the paths that were there before.

    A virtual environment is known by what it holds, since it may have any name.
    """
    found = {path for path in paths if is_leftover(path) or (path not in project and _names_a_cache(path))}
    marks = (_IN_AN_ENVIRONMENT.match(path) for path in paths if path not in project)
    if not (roots := {mark[1] or "" for mark in marks if mark}):
        return found
    taken = {"", *(f"{folder}/" for path in project for folder in folders_of(path))}

    def is_in_environment(path: str) -> bool:
        for root in roots.intersection(["", *(f"{folder}/" for folder in folders_of(path))]):
            # One that was made in a folder of the project's, as by `python -m venv .`, has only its own parts.
            part = path.removeprefix(root).partition("/")[0]
            if root not in taken or (part.lower() in _PARTS_OF_AN_ENVIRONMENT and f"{root}{part}/" not in taken):
                return True
        return False

    return found | {path for path in paths if path not in project and is_in_environment(path)}


def _names_a_cache(path: str) -> bool:
    """Git takes a link to a folder, such as `.venv` or `node_modules`, for a file."""
    return is_cache_folder(path.rpartition("/")[2])


def leads_out(path: str, tree: Tree) -> bool:
    """Whether `path` is a link to something that may lie outside the tree."""
    if not (link := tree.get(path)) or link.mode != SYMLINK:
        return False
    joined = posixpath.join(posixpath.dirname(path), os.fsdecode(link.data))
    # `..` after another link does not go where the text suggests.
    through_link = any(posixpath.normpath(folder) in tree for folder in folders_of(joined))
    return through_link or posixpath.normpath(joined).split("/")[0] in ("", "..")
