"""New inputs from recorded calls: one argument at a time, kept within the shapes that the tests use."""

import ast
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from swe_flywheel.environments.syntax import parse_code

Slot = tuple[str, str | int]
"""A callee's name, and an argument's position or keyword."""

_LONGEST_TEXT = 400
_OPTION_VALUES = 6
"""A slot that has only seen this many words takes options, and no word is invented for it."""


class Variations:
    def __init__(self, recorded: Sequence[str], constants: Sequence[float]) -> None:
        """`constants` are the numbers in the changed code, near which its behaviour turns."""
        self._constants = constants
        self._seen: dict[tuple[Slot, type], list[Any]] = defaultdict(list)
        for call in recorded:
            for slot, node in _literals(parse_code(call)):
                if isinstance(node, ast.Constant) and node.value not in self._seen[slot, type(node.value)]:
                    self._seen[slot, type(node.value)].append(node.value)

    def vary(self, call: str, chance: random.Random) -> str:
        """The call with one literal changed, or as it is if it has none."""
        module = parse_code(call)
        literals = list(_literals(module))
        if not literals:
            return call
        slot, node = chance.choice(literals)
        if isinstance(node, ast.Constant):
            seen = self._seen[slot, type(node.value)]
            node.value = chance.choice(self._neighbours(node.value, seen, chance) or [node.value])
        else:
            items = node.elts
            node.elts = chance.choice([items[1:], items[:-1], items[::-1], [*items, items[0]]])
        return ast.unparse(module)

    def _neighbours(self, value: Any, seen: list[Any], chance: random.Random) -> list[Any]:
        others = chance.sample(seen, min(len(seen), 2))
        if isinstance(value, bool):
            return [not value]
        if isinstance(value, int | float):
            turning = [number + step for number in self._constants for step in (-1, 0, 1)]
            near = [
                value + 1,
                value - 1,
                value * 2,
                value * 10 + 3,
                value // 2,
                value + chance.randint(2, 99),
            ]
            near += chance.sample(turning, min(len(turning), 4)) + ([value + 0.25] if isinstance(value, float) else [])
            # A minus sign is a node of its own, so the sign never changes. Zero only where a test used it.
            return others + [type(value)(number) for number in near if 0 < number < 1e300 and number != value]
        if isinstance(value, str | bytes) and len(value) <= _LONGEST_TEXT:
            text = value if isinstance(value, str) else value.decode("latin-1")
            is_option = len(seen) <= _OPTION_VALUES and (text.isidentifier() or bool(re.search("[%{]", text)))
            edits = [] if is_option and len(seen) > 1 else _edits(text, chance)
            return others + (edits if isinstance(value, str) else [edit.encode("latin-1", "replace") for edit in edits])
        return others


def _edits(text: str, chance: random.Random) -> list[str]:
    words = list(re.finditer(r"[A-Za-z]+|\d+", text))
    if not words:
        return [text * 2]
    word, other = chance.choice(words), chance.choice(words)[0]
    before, after = text[: word.start()], text[word.end() :]
    replacements = [word[0].swapcase(), word[0] + word[0][-1], word[0][:-1] or word[0], other]
    return [before + replacement + after for replacement in replacements]


def _literals(module: ast.Module) -> Iterator[tuple[Slot, ast.Constant | ast.List]]:
    steps = (statement for statement in module.body if isinstance(statement, ast.Assign | ast.Expr))
    for call in (node for step in steps for node in ast.walk(step) if isinstance(node, ast.Call)):
        callee = getattr(call.func, "attr", getattr(call.func, "id", ""))
        arguments: list[tuple[str | int, ast.expr]] = [
            *enumerate(call.args),
            *((k.arg or "", k.value) for k in call.keywords),
        ]
        for place, argument in arguments:
            yield from (((callee, place), node) for node in _within(argument))


def _within(node: ast.AST) -> Iterator[ast.Constant | ast.List]:
    if (isinstance(node, ast.Constant) and node.value is not None) or (
        isinstance(node, ast.List) and len(node.elts) > 1
    ):
        yield node
    if isinstance(node, ast.List | ast.Tuple | ast.UnaryOp | ast.Dict):
        for child in node.values if isinstance(node, ast.Dict) else ast.iter_child_nodes(node):
            yield from _within(child)
