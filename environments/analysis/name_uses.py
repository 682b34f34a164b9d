"""Finds the ways in which test code uses names: as imports, attributes, keywords, strings and overridden methods."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable

from swe_flywheel.environments.analysis.syntax import Function, nodes, parse
from swe_flywheel.environments.guest.rules.assertions import callee_name


class NameUses:
    """What some files use. A word of a file that is not Python may be any of these things."""

    def __init__(self, sources: Iterable[bytes]) -> None:
        self.dotted: set[str] = set()
        """The full names that are reached through imports or spelled in strings, such as `os.path.join`."""
        self.star_imports: set[str] = set()
        self.variables: set[str] = set()
        self.attributes: set[str] = set()
        self.strings: set[str] = set()
        self.keywords: defaultdict[str, set[str]] = defaultdict(set)
        """By keyword, the last names of the functions that are given it."""
        self.most_arguments: defaultdict[str, int] = defaultdict(int)
        """By a function's last name, the most positional arguments that it is given, or that an override takes."""
        for source in sources:
            if parse(source):
                self._read(source)
            else:
                words = set(re.findall(r"\w+", source.decode(errors="replace")))
                self.attributes |= words
                self.strings |= words

    def _read(self, source: bytes) -> None:
        origins = self._read_imports(source)
        for node in nodes(source):
            if isinstance(node, ast.Name):
                self.variables.add(node.id)
            elif isinstance(node, ast.Attribute):
                self.attributes.add(node.attr)
                root, _, rest = _dotted_name(node).partition(".")
                self.dotted.update(f"{origin}.{rest}" for origin in origins.get(root, ()))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.strings.add(node.value)
                if re.fullmatch(r"\w+(\.\w+)+", node.value):
                    self.dotted.add(node.value)
            elif isinstance(node, ast.Call):
                self._read_call(node, origins)
            elif isinstance(node, ast.ClassDef) and node.bases:
                for method in (member for member in node.body if isinstance(member, Function)):
                    self.attributes.add(method.name)
                    self._count_arguments(method.name, len(method.args.args) - 1)

    def _read_imports(self, source: bytes) -> dict[str, set[str]]:
        """Note what a file imports, and return the full names that each of its imported variables may stand for."""
        origins = defaultdict(set)
        for node in nodes(source):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
                for alias in node.names:
                    if alias.name == "*":
                        self.star_imports.add(prefix.rstrip("."))
                        continue
                    self.dotted.add(prefix + alias.name)
                    variable = alias.asname or alias.name.partition(".")[0]
                    origins[variable].add(prefix + (alias.name if alias.asname else variable))
        return origins

    def _read_call(self, call: ast.Call, origins: dict[str, set[str]]) -> None:
        self._count_arguments(callee_name(call), len(call.args))
        for keyword in call.keywords:
            if keyword.arg:
                self.keywords[keyword.arg].add(callee_name(call))
        # As in `getattr(module, "name")` and `monkeypatch.setattr(module, "name", value)`.
        if callee_name(call).endswith(("attr", "object")) and len(call.args) > 1:
            owner, name = call.args[:2]
            if isinstance(name, ast.Constant) and isinstance(name.value, str):
                self.attributes.add(name.value)
                root, dot, rest = _dotted_name(owner).partition(".")
                self.dotted.update(f"{origin}{dot}{rest}.{name.value}" for origin in origins.get(root, ()))

    def _count_arguments(self, function: str, count: int) -> None:
        self.most_arguments[function] = max(self.most_arguments[function], count)


def _dotted_name(node: ast.expr) -> str:
    """Spell a chain of attributes. One that does not start at a variable starts with a dot."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])
