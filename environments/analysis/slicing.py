"""Cutting a self-contained call out of a test's text or a doc example: one expression, and what it needs."""

import ast
import builtins
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from swe_flywheel.environments.analysis.syntax import Function, parse, parse_code
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.roles.path_kinds import dotted_names, is_test

_LONGEST_CALL, _DEEPEST_IMPORT = 3000, 4
# These reach into the code under test, or are too slow to import for one call.
_TEST_TOOL = re.compile(r"(?m)^ *(import|from) (_?pytest\w*|mock|unittest|hypothesis)\b")
_SCOPES = Function | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@lru_cache(maxsize=4096)
def names_used(node: ast.AST) -> frozenset[str]:
    """Those that it takes from around it. Keyed by identity, so a node must not change afterwards."""
    used, queue = set[str](), [node]
    for part in queue:
        if isinstance(part, ast.Name):
            used.add(part.id)
        elif part is not node and isinstance(part, _SCOPES):
            used |= names_used(part)
        else:
            queue += ast.iter_child_nodes(part)
    if isinstance(node, Function | ast.Lambda):
        used -= {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    return frozenset(used - all_bound(ast.iter_child_nodes(node)) if isinstance(node, _SCOPES) else used)


@lru_cache(maxsize=4096)
def names_bound(node: ast.AST) -> frozenset[str]:
    bound, queue = set(), [node]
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


def all_bound(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes for name in names_bound(node)}


class Module:
    """The top level of a file of tests. What it imports from others of the tests' files is written out."""

    def __init__(self, tree: Tree, path: str, roots: Sequence[str], depth: int = 0) -> None:
        self._tree, self.path, self._roots, self._depth = tree, path, roots, depth
        self._neighbours: dict[str, Module] = {}

    @cached_property
    def _bindings(self) -> dict[str, list[ast.stmt]]:
        module, found = parse(content(self._tree, self.path)), dict[str, list[ast.stmt]]()
        for statement in (single for one in (module.body if module else ()) for single in _one_name_each(one)):
            for name in names_bound(statement):
                adds = name == "*" or isinstance(statement, ast.Import | ast.AugAssign)
                found[name] = [*(found.get(name, []) if adds else []), statement]
        return found

    def neighbour(self, path: str) -> "Module":
        if path not in self._neighbours:
            self._neighbours[path] = Module(self._tree, path, self._roots, self._depth + 1)
        return self._neighbours[path]

    def find(self, name: str) -> "tuple[Module, ast.stmt] | None":
        """Where the tests' own files define the name."""
        for statement in self._bindings.get(name) or self._bindings.get("*", []):
            if not isinstance(statement, ast.ImportFrom):
                return self, statement
            given = statement.names[0].name
            if (helper := self._helper(statement)) and (found := helper.find(name if given == "*" else given)):
                return found
        return None

    def prelude(self, names: Iterable[str], done: set[tuple[str, str]]) -> Iterator[ast.stmt]:
        """The statements that define `names`, each after those that it needs."""
        for name in sorted(names):
            if (self.path, name) not in done:
                done.add((self.path, name))
                stars = [] if hasattr(builtins, name) else self._bindings.get("*", [])
                for statement in self._bindings.get(name) or stars:
                    yield from self._defining(name, statement, done)

    def _defining(self, name: str, statement: ast.stmt, done: set[tuple[str, str]]) -> Iterator[ast.stmt]:
        if not isinstance(statement, ast.ImportFrom):
            yield from self.prelude(names_used(statement), done)
            yield statement
        elif helper := self._helper(statement):
            given = name if statement.names[0].name == "*" else statement.names[0].name
            yield from helper.prelude({given}, done)
            yield from parse_code(f"{name} = {given}").body if given != name else ()
        else:
            package = dotted_names([self._file(statement) + ".py"], self._roots) if statement.level else []
            yield ast.ImportFrom(min(package, key=len, default=statement.module), statement.names, 0)

    def _file(self, statement: ast.ImportFrom) -> str:
        up = [".."] * max(statement.level - 1, 0)
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.path), *up, *_parts(statement)))

    def _helper(self, statement: ast.ImportFrom) -> "Module | None":
        rooted = [] if statement.level else [posixpath.join(root, *_parts(statement)) for root in self._roots]
        paths = (stem + ending for stem in (self._file(statement), *rooted) for ending in (".py", "/__init__.py"))
        path = next((path for path in paths if path in self._tree and is_test(path) and path != self.path), None)
        return self.neighbour(path) if path and self._depth < _DEEPEST_IMPORT else None


def _parts(statement: ast.ImportFrom) -> list[str]:
    return statement.module.split(".") if statement.module else []


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([name]) for name in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    return [statement]


def needed(before: Sequence[ast.stmt], last: ast.AST) -> tuple[list[ast.stmt], set[str]]:
    """Of the statements before, those that make or may change what `last` uses, and the names that they leave open."""
    made = all_bound(one for one in before if _makes_a_variable(one))
    wanted, kept = set(names_used(last)), list[ast.stmt]()
    for statement in reversed(before):
        bound, used = names_bound(statement), names_used(statement)
        # A bare call or a store may set something global, such as a locale or a registry.
        acts = not bound and not isinstance(statement, ast.Pass) and not used & made
        if bound & wanted or acts or (used & wanted & made and _may_change(statement)):
            kept.insert(0, statement)
            wanted |= used
    return kept, wanted - all_bound(kept)


def _makes_a_variable(statement: ast.stmt) -> bool:
    return not isinstance(statement, ast.Import | ast.ImportFrom | Function)


def _may_change(statement: ast.stmt) -> bool:
    reaching = (isinstance(part, ast.Call | ast.Subscript | ast.Attribute) for part in ast.walk(statement))
    return not isinstance(statement, ast.Assign) or any(reaching)


def as_call(statements: Sequence[ast.stmt], last: ast.expr) -> str | None:
    """None if it is too long, or uses the tools of a test."""
    first = sorted({_text(one) for one in statements if isinstance(one, ast.Import | ast.ImportFrom)})
    code = "\n".join([*first, *(text for text in map(_text, statements) if text not in first), ast.unparse(last)])
    return code if len(code) <= _LONGEST_CALL and not _TEST_TOOL.search(code) else None


@lru_cache(maxsize=1024)
def _text(statement: ast.stmt) -> str:
    return ast.unparse(statement)
