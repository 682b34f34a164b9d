"""Which of a tree's files import which, read from their text. Pure."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from swe_flywheel.environments.files.trees import Tree, content

_FROM = re.compile(rb"^[ \t]*from +([\w.]+) +import *(\([^()]*\)|.*)", re.M)
_IMPORT = re.compile(rb"^[ \t]*import +([\w., ]+)", re.M)
_PLUGINS = re.compile(rb"^pytest_plugins\b[^=\n]*= *([\[(][^\[\]()]*|.*)", re.M)
_RELATIVE_SCRIPT = re.compile(rb"""(?:from|import|require)[ (]*["'](\.[^"'\n]*)["']""")
_SCRIPT_SUFFIXES = (".js", ".ts", ".jsx", ".tsx", ".mjs", ".cjs")


class ImportGraph:
    def __init__(self, tree: Tree, roots: Sequence[str]) -> None:
        self._tree, self._roots = tree, roots

    def imports_of(self, path: str) -> set[str]:
        """The files that `path` imports directly, with the packages above them."""
        data, folder = content(self._tree, path), posixpath.dirname(path)
        if path.endswith(".py"):
            return {found for name in _imported_names(data) for found in self.files_of(name, folder)} - {path}
        names = _RELATIVE_SCRIPT.findall(data) if path.endswith(_SCRIPT_SUFFIXES) else []
        stems = [posixpath.normpath(posixpath.join(folder, name.decode(errors="replace"))) for name in names]
        endings = ["", *_SCRIPT_SUFFIXES, *(f"/index{suffix}" for suffix in _SCRIPT_SUFFIXES)]
        return {stem + ending for stem in stems for ending in endings if stem + ending in self._tree}

    def files_of(self, module: str, folder: str = "") -> Iterator[str]:
        """The files that importing a dotted name from within `folder` would run."""
        parts, dots = module.lstrip(".").split("."), len(module) - len(module.lstrip("."))
        beside = [] if f"{folder}/__init__.py" in self._tree else [folder]
        bases = [posixpath.normpath(posixpath.join(folder, "../" * (dots - 1)))] if dots else [*self._roots, *beside]
        for base in bases:
            for end in range(1, len(parts) + 1):
                stem = posixpath.join(base, *parts[:end]).removeprefix("./")
                yield from (path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in self._tree)

    def reached_from(self, paths: Iterable[str], through: Callable[[str], bool] = bool) -> set[str]:
        """All that `paths` import, however indirectly, of the files that `through` accepts."""
        found, queue = set[str](), list(paths)
        for path in queue:
            fresh = set(filter(through, self.imports_of(path) - found))
            found |= fresh
            queue += fresh
        return found


@lru_cache(maxsize=4096)
def _imported_names(source: bytes) -> frozenset[str]:
    names = [name for listed in (*_IMPORT.findall(source), *_PLUGINS.findall(source)) for name in _words(listed)]
    for module, members in _FROM.findall(source):
        prefix = module.decode() if module.endswith(b".") else f"{module.decode()}."
        names += [module.decode(), *(prefix + member for member in _words(members))]
    return frozenset(name for name in names if name.strip("."))


def _words(text: bytes) -> list[str]:
    return [word.decode() for word in re.findall(rb"\w[\w.]*", re.sub(rb"#.*|\bas +\w+", b"", text))]
