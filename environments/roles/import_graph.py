"""Finds which of a tree's Python and JavaScript files import which, from their text alone."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.path_kinds import JAVASCRIPT_SUFFIXES

_FROM_IMPORT = re.compile(rb"^[ \t]*from +([\w.]+) +import *(\([^()]*\)|.*)", re.M)
_IMPORT = re.compile(rb"^[ \t]*import +([\w., ]+)", re.M)
_PYTEST_PLUGINS = re.compile(rb"^pytest_plugins\b[^=\n]*= *([\[(][^\[\]()]*|.*)", re.M)
_RELATIVE_JAVASCRIPT_IMPORT = re.compile(rb"""(?:from|import|require)[ (]*["'](\.[^"'\n]*)["']""")
_JAVASCRIPT_ENDINGS = ("", *JAVASCRIPT_SUFFIXES, *(f"/index{suffix}" for suffix in JAVASCRIPT_SUFFIXES))
"""What Node may add to an imported path."""


class ImportGraph:
    """The imports between the files of one tree. `roots` are the folders on Python's import path."""

    def __init__(self, tree: Tree, roots: Sequence[str]) -> None:
        self._tree = tree
        self._roots = roots

    def imports_of(self, path: str) -> set[str]:
        """Return the files that `path` imports directly, with the `__init__.py` of each package above them."""
        source, folder = content(self._tree, path), posixpath.dirname(path)
        if path.endswith(".py"):
            return {file for module in _imported_names(source) for file in self.files_of(module, folder)} - {path}
        if not path.endswith(JAVASCRIPT_SUFFIXES):
            return set()
        names = (name.decode(errors="replace") for name in _RELATIVE_JAVASCRIPT_IMPORT.findall(source))
        stems = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        return {stem + ending for stem in stems for ending in _JAVASCRIPT_ENDINGS if stem + ending in self._tree}

    def files_of(self, module: str, folder: str = "") -> Iterator[str]:
        """Yield the files that Python may run when code in `folder` imports this dotted name, which can be relative."""
        name = module.lstrip(".")
        level = len(module) - len(name)
        if level:
            bases = [posixpath.normpath(posixpath.join(folder, "../" * (level - 1)))]
        elif f"{folder}/__init__.py" in self._tree:
            bases = list(self._roots)
        else:  # Outside a package, a file can import its neighbours.
            bases = [*self._roots, folder]
        parts = name.split(".")
        for base in bases:
            for end in range(1, len(parts) + 1):
                stem = posixpath.join(base, *parts[:end]).removeprefix("./")
                yield from (path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in self._tree)

    def reached_from(self, paths: Iterable[str], through: Callable[[str], bool] = bool) -> set[str]:
        """Return all the files that `paths` import, however indirectly, following only those that `through` accepts."""
        reached: set[str] = set()
        queue = list(paths)
        for path in queue:
            new_files = set(filter(through, self.imports_of(path) - reached))
            reached |= new_files
            queue += new_files
        return reached


@lru_cache(maxsize=4096)
def _imported_names(source: bytes) -> frozenset[str]:
    """Return the dotted names that the source may import. `from a import b` gives both `a` and `a.b`."""
    names = []
    for listing in (*_IMPORT.findall(source), *_PYTEST_PLUGINS.findall(source)):
        names += _names_in(listing)
    for module, members in _FROM_IMPORT.findall(source):
        prefix = module.decode() if module.endswith(b".") else f"{module.decode()}."
        names += [module.decode(), *(prefix + member for member in _names_in(members))]
    return frozenset(name for name in names if name.strip("."))


def _names_in(listing: bytes) -> list[str]:
    """Return the dotted names in the list of an import statement, without aliases and comments."""
    return [name.decode() for name in re.findall(rb"\w[\w.]*", re.sub(rb"#.*|\bas +\w+", b"", listing))]
