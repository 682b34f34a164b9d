"""Cuts a self-contained call out of a test or a doc example: one expression, and the statements that it needs."""

from __future__ import annotations

import ast
import builtins
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from swe_flywheel.environments.analysis.syntax import Function, parse_code, top_level_statements
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.import_paths import dotted_names

_MAX_CALL_LENGTH = 3000
_MAX_IMPORT_DEPTH = 4
# These reach into the code under test, or are too slow to import for one call.
_TEST_TOOL_IMPORT = re.compile(r"(?m)^ *(import|from) (_?pytest\w*|mock|unittest|hypothesis)\b")
_SCOPES = Function | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@lru_cache(maxsize=4096)
def names_used(node: ast.AST) -> frozenset[str]:
    """Return the variables that a node takes from the scope around it.

    The result is cached by the node's identity, so the node must not change afterwards.
    """
    used: set[str] = set()
    queue = [node]
    for part in queue:
        if isinstance(part, ast.Name):
            used.add(part.id)
        elif part is not node and isinstance(part, _SCOPES):
            used |= names_used(part)
        else:
            queue += ast.iter_child_nodes(part)
    if isinstance(node, Function | ast.Lambda):
        used -= {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    if isinstance(node, _SCOPES):
        used -= names_bound_in(ast.iter_child_nodes(node))
    return frozenset(used)


@lru_cache(maxsize=4096)
def names_bound(node: ast.AST) -> frozenset[str]:
    """Return the names that a node assigns, defines or imports in the scope around it. Cached like `names_used`."""
    bound = set()
    queue = [node]
    for part in queue:
        if isinstance(part, Function | ast.ClassDef):
            bound.add(part.name)
        elif isinstance(part, ast.alias):
            bound.add((part.asname or part.name).partition(".")[0])
        elif isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
            bound.add(part.id)
        elif not isinstance(part, _SCOPES):
            queue += ast.iter_child_nodes(part)
    return frozenset(bound)


def names_bound_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that any of these nodes binds."""
    return {name for node in nodes for name in names_bound(node)}


def backward_slice(before: Sequence[ast.stmt], last: ast.AST) -> tuple[list[ast.stmt], set[str]]:
    """Return the statements among `before` that make or may change what `last` uses, and the names left undefined."""
    variables = names_bound_in(node for node in before if not isinstance(node, ast.Import | ast.ImportFrom | Function))
    needed_names = set(names_used(last))
    kept: list[ast.stmt] = []
    for statement in reversed(before):
        bound, used = names_bound(statement), names_used(statement)
        # A bare call or a store may set something global, such as a locale or a registry.
        may_set_a_global = not bound and not isinstance(statement, ast.Pass) and not used & variables
        if bound & needed_names or may_set_a_global or (used & needed_names & variables and _may_mutate(statement)):
            kept.insert(0, statement)
            needed_names |= used
    return kept, needed_names - names_bound_in(kept)


def _may_mutate(statement: ast.stmt) -> bool:
    """Tell whether a statement may change an object that it uses. Only a plain assignment is sure not to."""
    if not isinstance(statement, ast.Assign):
        return True
    return any(isinstance(part, ast.Call | ast.Subscript | ast.Attribute) for part in ast.walk(statement))


def format_call(statements: Sequence[ast.stmt], last: ast.expr) -> str | None:
    """Write the statements, imports first, and `last` as source. Return None if it is long or imports a test tool."""
    imports = sorted({_unparse(node) for node in statements if isinstance(node, ast.Import | ast.ImportFrom)})
    steps = [text for text in map(_unparse, statements) if text not in imports]
    code = "\n".join([*imports, *steps, ast.unparse(last)])
    return code if len(code) <= _MAX_CALL_LENGTH and not _TEST_TOOL_IMPORT.search(code) else None


@lru_cache(maxsize=1024)
def _unparse(statement: ast.stmt) -> str:
    return ast.unparse(statement)


class ModuleBindings:
    """The names that the top level of a test file defines.

    A sealed call runs without the tests' files. So an import from another of those is followed, and is replaced by the
    definition that it leads to.
    """

    def __init__(self, tree: Tree, path: str, roots: Sequence[str], depth: int = 0) -> None:
        """`roots` are the folders on the import path, and `depth` counts the imports that led to this file."""
        self.path = path
        self._tree = tree
        self._roots = roots
        self._depth = depth
        self._neighbours: dict[str, ModuleBindings] = {}

    def neighbour(self, path: str) -> ModuleBindings:
        """Return the bindings of another file of the same tree."""
        if path not in self._neighbours:
            self._neighbours[path] = ModuleBindings(self._tree, path, self._roots, self._depth + 1)
        return self._neighbours[path]

    def find(self, name: str) -> tuple[ModuleBindings, ast.stmt] | None:
        """Return the test file and the statement that define a name, following imports between the tests' files."""
        for statement in self._bindings.get(name) or self._bindings.get("*", []):
            if not isinstance(statement, ast.ImportFrom):
                return self, statement
            helper = self._imported_test_file(statement)
            if helper and (definition := helper.find(_original_name(name, statement))):
                return definition
        return None

    def prelude(self, names: Iterable[str], done: set[tuple[str, str]]) -> Iterator[ast.stmt]:
        """Yield the statements that define `names`, each after those that it needs.

        `done` has the path and name of what is defined already, and is added to.
        """
        for name in sorted(names):
            if (self.path, name) not in done:
                done.add((self.path, name))
                star_imports = [] if hasattr(builtins, name) else self._bindings.get("*", [])
                for statement in self._bindings.get(name) or star_imports:
                    yield from self._define(name, statement, done)

    @cached_property
    def _bindings(self) -> dict[str, list[ast.stmt]]:
        """The statements that give each name its final value. Those of `*` are the star imports."""
        bindings: dict[str, list[ast.stmt]] = {}
        for whole_statement in top_level_statements(content(self._tree, self.path)):
            for statement in _split_import(whole_statement):
                for name in names_bound(statement):
                    if name == "*" or isinstance(statement, ast.Import | ast.AugAssign):
                        bindings.setdefault(name, []).append(statement)
                    else:
                        bindings[name] = [statement]
        return bindings

    def _define(self, name: str, statement: ast.stmt, done: set[tuple[str, str]]) -> Iterator[ast.stmt]:
        """Yield what binds `name` as `statement` does, but with no relative import and no import of a test file."""
        if not isinstance(statement, ast.ImportFrom):
            yield from self.prelude(names_used(statement), done)
            yield statement
        elif helper := self._imported_test_file(statement):
            original = _original_name(name, statement)
            yield from helper.prelude({original}, done)
            if original != name:
                yield from parse_code(f"{name} = {original}").body
        else:
            absolute = dotted_names([self._relative_stem(statement) + ".py"], self._roots) if statement.level else []
            yield ast.ImportFrom(min(absolute, key=len, default=statement.module), statement.names, 0)

    def _relative_stem(self, statement: ast.ImportFrom) -> str:
        """Return the path, without a suffix, that an import names when it is read from this file's folder."""
        parents = [".."] * max(statement.level - 1, 0)
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.path), *parents, *_module_parts(statement)))

    def _imported_test_file(self, statement: ast.ImportFrom) -> ModuleBindings | None:
        if self._depth >= _MAX_IMPORT_DEPTH:
            return None
        stems = [self._relative_stem(statement)]
        if not statement.level:
            stems += [posixpath.join(root, *_module_parts(statement)) for root in self._roots]
        for path in (stem + ending for stem in stems for ending in (".py", "/__init__.py")):
            if path in self._tree and is_test(path) and path != self.path:
                return self.neighbour(path)
        return None


def _module_parts(statement: ast.ImportFrom) -> list[str]:
    return statement.module.split(".") if statement.module else []


def _original_name(name: str, statement: ast.ImportFrom) -> str:
    """Return what an imported name is called in the module that it comes from."""
    imported = statement.names[0].name
    return name if imported == "*" else imported


def _split_import(statement: ast.stmt) -> list[ast.stmt]:
    """Turn an import of several names into one import for each. Any other statement stays as it is."""
    if isinstance(statement, ast.Import):
        return [ast.Import([name]) for name in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    return [statement]
