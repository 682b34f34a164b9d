"""Finds the folders from which a project's Python source is imported, and the names that it has there."""

import posixpath
from collections.abc import Sequence

from swe_flywheel.environments.files.pytest_config import option_words
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import top_module
from swe_flywheel.environments.roles.path_kinds import is_source


def import_roots(tree: Tree, projects: Sequence[str] = ()) -> list[str]:
    """Return the folders to put on Python's import path. The last is always the top of the tree, `""`.

    They are those that hold source and are not packages, among pytest's `pythonpath`, `src`, `lib` and the `projects`
    nested in the tree.
    """
    folders = [*map(posixpath.normpath, option_words(tree, "pythonpath")), "src", "lib"]
    for project in filter(None, projects):
        folders += [f"{project}/src", project]

    def is_root(folder: str) -> bool:
        is_package = f"{folder}/__init__.py" in tree
        return not is_package and any(path.startswith(f"{folder}/") and is_source(path) for path in tree)

    return [*filter(is_root, dict.fromkeys(folders)), ""]


def provided_modules(tree: Tree, roots: list[str]) -> list[str]:
    """Return the top-level modules and packages that the project's source provides."""
    names = (top_module(path, roots) for path in tree if is_source(path))
    return sorted(set(filter(None, names)))


def dotted_names(sources: Sequence[str], roots: Sequence[str]) -> list[str]:
    """Return every name under which these files could be imported from one of the roots."""
    relative = (path.removeprefix(f"{root}/") for path in sources for root in roots if path.startswith(root))
    return sorted({path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in relative})
