"""Which of a submission's changes cross into the tree that is graded.

Only changes to the source do. Leftovers are dropped first: caches, backups, virtual environments, new links out of the
tree, and names that no file system accepts. What remains is the submission's work. Of that, changes to the verifier's
files are ignored, and so are new modules that would shadow the standard library or a dependency. The verifier's files
go on last, so that nothing of the submission can stand in their way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from .paths import Ownership, is_cache_folder, is_leftover, top_module
from .trees import AnyFile, TreeFile, can_be_written, folders_of, leads_out, with_changes

# Matches a file that only a virtual or conda environment has. The group is the environment's folder.
_ENVIRONMENT_MARKER = re.compile(
    r"(.*?/)??(?:pyvenv\.cfg$|conda-meta/|(?:lib(?:64)?/(?:python|pypy)[^/]*|Lib)/site-packages/"
    r"|(?:bin|Scripts)/activate$)"
)
_ENVIRONMENT_PARTS = {"pyvenv.cfg", "conda-meta", "bin", "scripts", "lib", "lib64", "include", "share", "etc"}


class ChangeFilter(NamedTuple):
    """Decides, for one task, which changes are a submission's work and which of those are graded."""

    project: Collection[str]
    """The paths of the starting tree and of gold."""
    ownership: Ownership
    roots: list[str]
    """The folders that are on the import path."""
    taken_modules: Collection[str]
    """The top-level modules of the standard library and of the dependencies."""

    def without_leftovers(
        self,
        changes: Mapping[str, AnyFile | None],
        submitted: Mapping[str, TreeFile],
        keep_link: Callable[[str], bool] | None = None,
    ) -> dict[str, AnyFile | None]:
        """Return the changes that are the submission's own work, its tests included.

        A new link out of the tree is a leftover, unless `keep_link` accepts its path.
        """
        writable = {path: file for path, file in changes.items() if can_be_written(path, file)}
        leftovers = leftovers_among(writable, self.project)
        for path in writable:
            if path not in self.project and leads_out(path, submitted) and not (keep_link and keep_link(path)):
                leftovers.add(path)
        return {path: file for path, file in writable.items() if path not in leftovers}

    def crosses(self, path: str) -> bool:
        """Tell whether a change to this path, if it is no leftover, is graded."""
        shadows_a_module = path not in self.project and top_module(path, self.roots) in self.taken_modules
        return not (shadows_a_module or self.ownership.owns(path))

    def graded_tree(
        self, start: Mapping[str, AnyFile], work: Mapping[str, AnyFile | None], gold: Mapping[str, AnyFile]
    ) -> dict[str, AnyFile]:
        """Apply the part of `work` that crosses to the starting tree, and take the verifier's files from `gold`."""
        crossing = {path: file for path, file in work.items() if self.crosses(path)}
        verifier_files = {path: gold.get(path) for path in self.project if self.ownership.owns(path)}
        return with_changes(with_changes(start, crossing), verifier_files)


def leftovers_among(paths: Collection[str], project: Collection[str] = ()) -> set[str]:
    """Return the paths that tools left behind. `project` has the paths that were there before."""
    return Leftovers(project).among(paths)


class Leftovers:
    """Finds what tools left in one project's checkout: caches, backups, build output and virtual environments."""

    def __init__(self, project: Collection[str]) -> None:
        """`project` has the paths that were there before."""
        self._project = project

    def among(self, paths: Collection[str]) -> set[str]:
        """Return the paths that are no part of anybody's work.

        A virtual environment is known by what it holds, since it may have any name.
        """
        new_paths = [path for path in paths if path not in self._project]
        environments = {marker[1] or "" for marker in map(_ENVIRONMENT_MARKER.match, new_paths) if marker}
        leftovers = set(filter(is_leftover, paths))
        # Git takes a link to a folder, such as `.venv` or `node_modules`, for a file.
        leftovers.update(path for path in new_paths if is_cache_folder(path.rpartition("/")[2]))
        if environments:
            leftovers.update(path for path in new_paths if self._is_in_environment(path, environments))
        return leftovers

    def _is_in_environment(self, path: str, environments: set[str]) -> bool:
        enclosing = ["", *(f"{folder}/" for folder in folders_of(path))]
        for root in environments.intersection(enclosing):
            if root not in self._project_folders:
                return True
            # An environment that was made in a folder of the project, as by `python -m venv .`, has only its own parts.
            part = path[len(root) :].partition("/")[0]
            if part.lower() in _ENVIRONMENT_PARTS and f"{root}{part}/" not in self._project_folders:
                return True
        return False

    @cached_property
    def _project_folders(self) -> set[str]:
        return {"", *(f"{folder}/" for path in self._project for folder in folders_of(path))}
