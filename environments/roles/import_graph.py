"""Finds which of a tree's Python and JavaScript files import which, from their text alone."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.path_kinds import JAVASCRIPT_SUFFIXES

# These start with a line break, since a pattern that starts with a literal is found several times faster.
_FROM_IMPORT = re.compile(rb"\n[ \t]*from +([\w.]+) +import *(\([^()]*\)|.*)")
_IMPORT = re.compile(rb"\n[ \t]*import +([\w., ]+)")
_PYTEST_PLUGINS = re.compile(rb"\npytest_plugins\b[^=\n]*= *([\[(][^\[\]()]*|.*)")
_RELATIVE_JAVASCRIPT_IMPORT = re.compile(rb"""(?:from|import|require)[ (]*["'](\.[^"'\n]*)["']""")
_JAVASCRIPT_ENDINGS = ("", *JAVASCRIPT_SUFFIXES, *(f"/index{suffix}" for suffix in JAVASCRIPT_SUFFIXES))
"""What Node may add to an imported path."""
_Stems = dict[int, set[str]]
"""Modules as paths such as `a/b`, by the number of dots that their names start with."""


class ImportGraph:
    """The imports between the files of one tree. `roots` are the folders on Python's import path."""

    def __init__(self, tree: Tree, roots: Sequence[str]) -> None:
        self._tree = tree
        self._roots = roots

    def imports_of(self, path: str) -> set[str]:
        """Return the files that `path` imports directly, with the `__init__.py` of each package above them."""
        source, folder = content(self._tree, path), posixpath.dirname(path)
        if path.endswith(".py"):
            return self._files_of_all(_imported_modules(source), folder) - {path}
        if not path.endswith(JAVASCRIPT_SUFFIXES):
            return set()
        names = (name.decode(errors="replace") for name in _RELATIVE_JAVASCRIPT_IMPORT.findall(source))
        stems = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        return {stem + ending for stem in stems for ending in _JAVASCRIPT_ENDINGS if stem + ending in self._tree}

    def files_of(self, module: str, folder: str = "") -> list[str]:
        """List the files that Python may run when code in `folder` imports this dotted name, which can be relative."""
        return sorted(self._files_of_all(_with_parents([module]), folder))

    def _files_of_all(self, stems: _Stems, folder: str) -> set[str]:
        """Return the files of these modules, for code in `folder`."""
        is_in_package = f"{folder}/__init__.py" in self._tree
        files: set[str] = set()
        for level, paths in stems.items():
            if level:
                bases = [posixpath.normpath(posixpath.join(folder, "../" * (level - 1)))]
            else:  # Outside a package, a file can import its neighbours.
                bases = [*self._roots] if is_in_package else [*self._roots, folder]
            for base in bases:
                prefix = "" if base in ("", ".") else f"{base}/"
                for path in paths:
                    files.update(self._modules.get(prefix + path, ()))
        return files

    @cached_property
    def _modules(self) -> dict[str, list[str]]:
        """The Python files of the tree, by their paths without `.py` or `/__init__.py`."""
        modules = defaultdict(list)
        for path in self._tree:
            if path.endswith(".py"):
                modules[path.removesuffix(".py").removesuffix("/__init__")].append(path)
        return modules

    def reached_from(self, paths: Iterable[str], through: Callable[[str], bool] = bool) -> set[str]:
        """Return all the files that `paths` import, however indirectly, following only those that `through` accepts."""
        reached: set[str] = set()
        queue = list(paths)
        for path in queue:
            new_files = set(filter(through, self.imports_of(path) - reached))
            reached |= new_files
            queue += new_files
        return reached


@lru_cache(maxsize=8192)
def _imported_modules(source: bytes) -> _Stems:
    """Return the modules that the source may import. `from a import b` gives both `a` and `a.b`."""
    source = b"\n" + source
    names = []
    for listing in (*_IMPORT.findall(source), *_PYTEST_PLUGINS.findall(source)):
        names += _names_in(listing)
    for module, members in _FROM_IMPORT.findall(source):
        prefix = module.decode() if module.endswith(b".") else f"{module.decode()}."
        names += [module.decode(), *(prefix + member for member in _names_in(members))]
    return _with_parents(set(names))


def _with_parents(names: Iterable[str]) -> _Stems:
    """Turn dotted names into paths, and add the packages above each."""
    stems: _Stems = {}
    for name in names:
        bare = name.lstrip(".")
        paths, path = stems.setdefault(len(name) - len(bare), set()), bare.replace(".", "/")
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return stems


def _names_in(listing: bytes) -> list[str]:
    """Return the dotted names in the list of an import statement, without aliases and comments."""
    return [name.decode() for name in re.findall(rb"\w[\w.]*", re.sub(rb"#.*|\bas +\w+", b"", listing))]
