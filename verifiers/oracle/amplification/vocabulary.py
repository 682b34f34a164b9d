"""What variations draw on: the changed code's constants and names, and what the tests pass to each function."""

import ast
import builtins
import copy
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.slicing import names_bound, names_bound_in
from swe_flywheel.environments.analysis.syntax import Definition, definitions, nodes, top_level_statements
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.assertions import callee_name, is_assertion_name
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.import_paths import dotted_names
from swe_flywheel.environments.roles.recipe_roles import Roles

Slot = tuple[str, str | int]
"""A function's name, and a keyword or a position among its arguments. With no name, that keyword of any function."""

_LONGEST_VALUE = 200
_MOST_SIGNATURES = 3
_MOST_WORDS = 24
_LONGEST_WORD = 32
_QUOTED = re.compile(r"`([^`\n]{1,24})`|\"([^\"\n]{1,24})\"")
_VALUES_BY_TYPE = {"bool": ["True", "False"], "int": ["0", "1", "3"], "float": ["0.0", "0.5"], "str": ["''", "'a'"]}


class Sibling(NamedTuple):
    """A public function or class that the change touches."""

    name: str
    module: str | None
    """Where it is imported from. None for a method."""


class Vocabulary:
    """The values and names that are worth trying for one change. `test_files` are read for their calls."""

    def __init__(self, tree: Tree, roles: Roles, focus: Focus, statement: str, test_files: Iterable[str]) -> None:
        self._tree = tree
        self._roles = roles
        self._focus = focus
        self._passed = defaultdict[Slot, dict[str, set[str]]](dict)
        """The source of each value that the tests pass in each slot, with the names that it uses."""
        self.learn(value for path in test_files for value in _arguments_in(content(tree, path)))
        self._signatures: dict[str, list[ast.arguments]] = {}
        """Without a method's first parameter."""
        self._module_names: dict[str, set[str]] = {}
        quoted = [first or second for first, second in _QUOTED.findall(statement.partition("```")[0])]
        self.numbers = focus.numbers[:_MOST_WORDS]
        parts = (node for _, function in focus.functions for node in ast.walk(function.node))
        names = {getattr(node, field, None) for node in parts for field in ("id", "attr", "arg", "name", "value")}
        self.names = {name for name in names if isinstance(name, str) and name.isidentifier()}
        """Every name in the changed functions."""
        self.names |= {name.lstrip("_") for name in self.names}
        tables = [text for path in focus.paths for text in _texts_in_tables(content(tree, path), self.names)]
        self.words = list(dict.fromkeys([*focus.words[:_MOST_WORDS], *quoted[:_MOST_WORDS], *tables[:_MOST_WORDS]]))

    @cached_property
    def siblings(self) -> list[Sibling]:
        """The changed functions, their classes, and the functions of the same files that call the changed ones."""
        changed = {function.node.name for _, function in self._focus.functions} - {"__init__"}
        callers = [
            (path, function)
            for path in self._focus.paths
            for function in definitions(content(self._tree, path))
            if any(callee_name(node) in changed for node in ast.walk(function.node))
        ]
        found = []
        for path, function in (*self._focus.functions, *callers):
            module = min(dotted_names([path], self._roles.recipe.roots), key=len, default=None)
            outermost, *inner = function.name.split(".")
            found += [Sibling(outermost, module), *(Sibling(name, None) for name in inner[-1:])]
        return [sibling for sibling in dict.fromkeys(found) if not sibling.name.startswith("_")]

    def values_for(self, slot: Slot, path: str) -> list[str]:
        """List what tests pass in this slot, as far as the test file at `path` has the names for it."""
        return [text for text, names in self._passed.get(slot, {}).items() if names <= self.names_in(path)]

    def learn(self, values: Iterable[tuple[Slot, ast.expr]]) -> None:
        """Add values that tests pass in these slots."""
        for (callee, key), value in values:
            if not isinstance(value, ast.Starred) and len(text := ast.unparse(value)) <= _LONGEST_VALUE:
                names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
                for slot in [(callee, key), ("", key)] if isinstance(key, str) else [(callee, key)]:
                    self._passed[slot][text] = names

    def options_of(self, callee: str, path: str, positional: int) -> Iterator[tuple[str, list[str]]]:
        """Yield the keywords that a function takes after so many arguments, each with values to try."""
        guesses: dict[str, list[str]] = {
            key: [] for name, key in self._passed if name == callee and isinstance(key, str)
        }
        for signature in self._signatures_of(callee):
            guesses |= dict(_optional_parameters(signature, positional))
        for keyword, values in guesses.items():
            seen = self.values_for((callee, keyword), path) or self.values_for(("", keyword), path)
            if values or seen:
                yield keyword, list(dict.fromkeys([*values, *seen]))

    def name_of(self, slot: Slot) -> str | None:
        """Name the parameter in a positional slot, if the function has one signature and may be given it by name."""
        callee, position = slot
        signatures = self._signatures_of(callee)
        if len(signatures) != 1 or signatures[0].posonlyargs or not isinstance(position, int):
            return None
        names = [argument.arg for argument in signatures[0].args]
        return names[position] if position < len(names) and not callee.startswith("_") else None

    def names_in(self, path: str) -> set[str]:
        """Return the names that code in a test file can use anywhere."""
        if path not in self._module_names:
            self._module_names[path] = names_bound_in(top_level_statements(content(self._tree, path))) | {
                *dir(builtins)
            }
        return self._module_names[path]

    def read_signatures(self, callees: Collection[str]) -> None:
        """Look these functions and classes up in the source, all in one pass."""
        wanted = [name for name in callees if name and name not in self._signatures and name.isascii()]
        self._signatures |= {name: [] for name in wanted}
        pattern = re.compile(rf"(?:def|class) ({'|'.join(wanted)})\b".encode())
        paths = dict.fromkeys([*self._focus.paths, *filter(self._roles.is_source, self._tree)]) if wanted else {}
        for path in paths:
            names = {name.decode() for name in pattern.findall(content(self._tree, path))}
            for name in sorted(name for name in names if not self._signatures[name]):
                for function in definitions(content(self._tree, path)):
                    if function.node.name == name or function.name == f"{name}.__init__":
                        self._signatures[name].append(_as_called(function))

    def _signatures_of(self, callee: str) -> list[ast.arguments]:
        return self._signatures.get(callee, [])[-_MOST_SIGNATURES:]


def _as_called(function: Definition) -> ast.arguments:
    """Return a function's parameters as its callers see them."""
    signature = copy.copy(function.node.args)
    if "." in function.name and [argument.arg for argument in signature.args[:1]] in (["self"], ["cls"]):
        signature.args = signature.args[1:]
    return signature


def _arguments_in(source: bytes) -> Iterator[tuple[Slot, ast.expr]]:
    for call in nodes(source):
        if isinstance(call, ast.Call) and not is_assertion_name(callee := callee_name(call)):
            yield from (((callee, index), value) for index, value in enumerate(call.args))
            yield from (((callee, keyword.arg), keyword.value) for keyword in call.keywords if keyword.arg)


def _texts_in_tables(source: bytes, names: Collection[str]) -> Iterator[str]:
    """Yield the short texts of the module's constants that have one of these names."""
    for statement in top_level_statements(source):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and not names_bound(statement).isdisjoint(names):
            texts = (node.value for node in ast.walk(statement) if isinstance(node, ast.Constant))
            yield from (text for text in texts if isinstance(text, str) and 0 < len(text) <= _LONGEST_WORD)


def _optional_parameters(signature: ast.arguments, positional: int) -> Iterator[tuple[str, list[str]]]:
    """Yield a function's public parameters that have defaults, with other values of the default's or annotated type."""
    ordered = signature.args
    defaults = dict(zip(reversed(ordered), reversed(signature.defaults), strict=False))
    pairs = [(argument, defaults.get(argument)) for argument in ordered[positional:]]
    for argument, default in (*pairs, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)):
        if default and not argument.arg.startswith("_"):
            types = set(re.findall(r"(?<!\[)\b\w+", ast.unparse(argument.annotation))) if argument.annotation else set()
            if isinstance(default, ast.Constant):
                types.add(type(default.value).__name__)
            values = (value for name, some in _VALUES_BY_TYPE.items() if name in types for value in some)
            yield argument.arg, [value for value in values if value != ast.unparse(default)]
