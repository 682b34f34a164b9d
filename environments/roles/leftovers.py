"""Finding what tools left in a checkout: caches, backups, build output and virtual environments. Pure."""

import os
import posixpath
import re
from collections.abc import Collection
from functools import cached_property

from swe_flywheel.environments.files.trees import Tree, folders_of
from swe_flywheel.environments.roles.path_kinds import is_cache_folder, is_leftover
from swe_flywheel.infra.sandbox.protocol import SYMLINK

_IN_AN_ENVIRONMENT = re.compile(
    r"(.*?/)??(?:pyvenv\.cfg$|conda-meta/|(?:lib(?:64)?/(?:python|pypy)[^/]*|Lib)/site-packages/"
    r"|(?:bin|Scripts)/activate$)"
)
_USUAL_LEFTOVER = re.compile(
    r"\..*|(.*[_-])?v?env[\d.]*|build|_build|dist|__pypackages__|(repro(duce)?|scratch)([._].*)?|.*\.(log|patch|diff)"
)
_PARTS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta", "bin", "scripts", "lib", "lib64", "include", "share", "etc"}


def leftovers_among(paths: Collection[str], project: Collection[str] = ()) -> set[str]:
    return Leftovers(project).among(paths)


class Leftovers:
    def __init__(self, project: Collection[str]) -> None:
        """`project` has the paths that were there before."""
        self._project = project

    def among(self, paths: Collection[str]) -> set[str]:
        """The paths that are no part of anybody's work.

        A virtual environment is known by what it holds, since it may have any name.
        """
        new = [path for path in paths if path not in self._project]
        roots = {mark[1] or "" for mark in map(_IN_AN_ENVIRONMENT.match, new) if mark}
        found = {path for path in new if _names_a_cache(path) or (roots and self._is_in_environment(path, roots))}
        return found.union(filter(is_leftover, paths))

    def _is_in_environment(self, path: str, roots: set[str]) -> bool:
        taken = self._folders
        for root in roots.intersection(["", *(f"{folder}/" for folder in folders_of(path))]):
            # One that was made in a folder of the project's, as by `python -m venv .`, has only its own parts.
            part = path.removeprefix(root).partition("/")[0]
            if root not in taken or (part.lower() in _PARTS_OF_AN_ENVIRONMENT and f"{root}{part}/" not in taken):
                return True
        return False

    @cached_property
    def _folders(self) -> set[str]:
        return {"", *(f"{folder}/" for path in self._project for folder in folders_of(path))}


def is_named_like_a_leftover(path: str) -> bool:
    """For a file or folder of which only the name is known."""
    name = path.rpartition("/")[2]
    return is_leftover(path) or is_cache_folder(name) or bool(_USUAL_LEFTOVER.fullmatch(name))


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
