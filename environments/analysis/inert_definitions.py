"""Finds the definitions that one version of a file has and another lacks, and that only edited functions can use.

Two right fixes seldom have the same helpers, constants and imports. Such a definition is *inert* if making it has no
effect, and nothing in the other tree could refer to it. Leaving those out lets the two files be compared by function.
"""

import ast
import copy
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from swe_flywheel.environments.analysis.syntax import Function, is_bare_constant, top_level_statements
from swe_flywheel.environments.files.trees import Tree

_PURE = """abc base64 binascii bisect cmath collections contextlib copy dataclasses datetime enum fractions
functools heapq itertools json math numbers operator re statistics string struct textwrap types typing unicodedata"""
PURE_MODULES = frozenset(_PURE.split())
"""The standard modules that change neither the process nor its files."""
_PURE_BUILTINS = {"dict", "frozenset", "list", "object", "set", "tuple"}
_PRIVATE = re.compile(r"_[^\W_](\w*[^\W_])?")
"""A name that ends in an underscore, such as `_missing_`, is often a hook that another package looks for."""
_READS_OWN_NAMES = re.compile(rb"\b(globals|vars|dir)\(\)|sys\.modules\[__name__]")
_UNDERSCORE_AND_MORE = re.compile(rb"""attr\([^\n]*["']_(\{|%s|["'] *\+)""")
_MOST_NAMES = 50
"""Each is looked for in all of the code, so any further ones count as not inert."""


class InertDefinitions:
    """Removes from a version of the file at `path` what the `other` tree cannot know of.

    `inherited` are the private names that the project's classes get from other packages, whose code may call them.
    """

    def __init__(self, path: str, other: Tree, inherited: Collection[str]) -> None:
        self._path = path
        self._other = other
        self._other_file = other[path].data
        self._inherited = inherited
        self._searches = 0
        self.removed: list[ast.stmt] = []

    def remove_from(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Return a module's statements without the inert ones, which are added to `removed`."""
        statements = list(_one_import_each(body))
        for index, statement in enumerate(statements):
            if isinstance(statement, ast.ClassDef):
                statements[index] = statement = copy.copy(statement)
                statement.body = self._without(statement.body, self._is_inert_method)
        return statements if _READS_OWN_NAMES.search(self._other_file) else self._without(statements, self._is_inert)

    def _without(self, body: list[ast.stmt], is_inert: Callable[[ast.stmt], bool]) -> list[ast.stmt]:
        """Leave out the inert statements, unless they are what keeps a string from being the docstring."""
        inert = list(filter(is_inert, body))
        kept = [statement for statement in body if statement not in inert]
        if kept and kept[0] is not body[0] and is_bare_constant(kept[0]):
            return body
        self.removed += inert
        return kept

    def _is_inert(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
                return self._is_unknown(statement.name) and _is_plain(statement)
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                return self._is_unknown(name) and _has_no_effect(statement)
            case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
                return self._is_unused_import(alias.asname or alias.name) and self._loads_nothing_new(statement)
        return False

    def _is_inert_method(self, statement: ast.stmt) -> bool:
        return (
            isinstance(statement, Function)
            and statement.name not in self._inherited
            and {*map(ast.unparse, statement.decorator_list)} <= {"staticmethod", "classmethod"}
            and self._is_unknown(statement.name)
            and _is_plain(statement)
        )

    def _is_unknown(self, name: str) -> bool:
        """Tell whether a name is private, and the other tree neither spells it nor may put it together."""
        if not _PRIVATE.fullmatch(name) or _spells(self._other_file, name) or not self._may_search():
            return False
        return not any(_spells(source, name) or name.encode().startswith(_prefixes(source)) for source in self._sources)

    def _is_unused_import(self, name: str) -> bool:
        """Tell whether the other tree neither uses a name in this file, nor may take it from this module."""
        module = PurePosixPath(self._path).stem
        if module == "__init__" or not name.isidentifier() or _spells(self._other_file, name) or not self._may_search():
            return False
        users = (source for source in self._sources if _spells(source, module))
        return not any(_spells(source, name) or f"{module} import *".encode() in source for source in users)

    def _loads_nothing_new(self, statement: ast.Import | ast.ImportFrom) -> bool:
        """Tell whether an import is of a pure module, or from one of the project's that both versions import from."""
        name = statement.names[0].name
        if isinstance(statement, ast.Import):
            return name in PURE_MODULES
        top_level = (statement.module or "").partition(".")[0]
        if not statement.level and top_level in PURE_MODULES:
            return True
        modules = {part for path in self._other for part in path.removesuffix(".py").split("/")}
        imports = (other for other in top_level_statements(self._other_file) if isinstance(other, ast.ImportFrom))
        is_loaded = any((other.level, other.module) == (statement.level, statement.module) for other in imports)
        return is_loaded and name not in modules and (statement.level > 0 or top_level in modules)

    def _may_search(self) -> bool:
        self._searches += 1
        return self._searches <= _MOST_NAMES

    @cached_property
    def _sources(self) -> list[bytes]:
        return [file.data for path, file in self._other.items() if path.endswith(".py")]


def _one_import_each(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements, with an import of several names as one statement for each."""
    for statement in body:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        else:
            yield statement


def _is_plain(function: Function) -> bool:
    """Tell whether defining a function neither has an effect nor adds a doctest."""
    return _has_no_effect(function.args) and ">>>" not in (ast.get_docstring(function, clean=False) or "")


def _has_no_effect(code: ast.AST) -> bool:
    """Tell whether code calls only constructors of containers and `re.compile`, and binds no name on the way."""
    calls = {ast.unparse(node.func) for node in ast.walk(code) if isinstance(node, ast.Call)}
    binds = any(isinstance(node, ast.NamedExpr) for node in ast.walk(code))
    return not binds and calls <= {*_PURE_BUILTINS, "re.compile"}


def _spells(source: bytes, name: str) -> bool:
    word = name.encode()
    return word in source and re.search(rb"(?<!\w)%b(?!\w)" % re.escape(word), source) is not None


@lru_cache(maxsize=4096)
def _prefixes(source: bytes) -> tuple[bytes, ...]:
    """Return the starts of the private names that the source may put together at run time, as in `"_on_" + event`."""
    if _UNDERSCORE_AND_MORE.search(source):
        return (b"_",)
    return tuple(re.findall(rb"""["'](_[^\W_]\w*)""", source))
