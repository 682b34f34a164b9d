"""Varying a script in place: its values, its calls and its statements."""

import ast
import builtins
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.slicing import names_bound_in, names_used
from swe_flywheel.environments.analysis.syntax import Function, parse_code
from swe_flywheel.environments.guest.observing.transcript import NAME
from swe_flywheel.environments.guest.rules.assertions import callee_name
from swe_flywheel.environments.observing.scripts import line_of, original_of
from swe_flywheel.verifiers.oracle.amplification.literals import (
    Kind,
    Replacement,
    other_containers,
    other_numbers,
    other_texts,
)
from swe_flywheel.verifiers.oracle.amplification.seeds import Seed
from swe_flywheel.verifiers.oracle.amplification.vocabulary import Slot, Vocabulary

_MOST_BORROWED = 8
_MOST_OPTIONS = 8
_NOT_INPUTS = ("annotation", "returns")
_PLUMBING = {
    "see",
    "bool",
    "isinstance",
    "len",
    "type",
    "__import__",
    "getattr",
    "hasattr",
    "patch",
    "object",
    "setattr",
    "range",
}
_MOCKING = {"patch", "object", "setattr", "delattr"}
_EXCEPTIONS = ("KeyError", "BaseException", "AttributeError", "TypeError", "StopIteration", "OSError")
_HAS_EVERY_ATTRIBUTE = "type('Proxy', (), {'__getattr__': lambda self, name: ()})()"
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class Variant(NamedTuple):
    """A seed's script after some variations."""

    script: str
    seed: Seed
    origins: tuple[int, ...]
    """For each line, the seed's line that it comes from, or 0."""
    kinds: tuple[Kind, ...] = ()
    places: tuple[tuple[int, int], ...] = ()
    """For each variation, the seed's line and the column at which it was made."""

    @classmethod
    def of(cls, seed: Seed) -> "Variant":
        """Return the seed as it is."""
        return cls(seed.script, seed, tuple(range(1, seed.script.count("\n") + 2)))

    def place_of(self, key: str) -> str:
        """Return the key that one of its reports has in its seed."""
        line = line_of(key)
        return f"{self.origins[line - 1]}{key.removeprefix(str(line))}"

    def with_lines(self, first: int, last: int, new: Sequence[str], origins: Sequence[int] = ()) -> "Variant":
        """Replace the lines from `first` to before `last`, counted from 1."""
        lines = self.script.split("\n")
        lines[first - 1 : last - 1] = new
        all_origins = (*self.origins[: first - 1], *(origins or [0] * len(new)), *self.origins[last - 1 :])
        return self._replace(script="\n".join(lines), origins=all_origins)


class Edit(NamedTuple):
    """One variation, which is cheap to make and is applied only if it is chosen."""

    kind: Kind
    node: ast.expr | None
    text: str
    """What replaces the node. Without a node, the lines that replace those of `lines`."""
    lines: range = range(0)
    imports: str = ""

    def apply(self, variant: Variant) -> Variant:
        """Return the variant with this edit."""
        if node := self.node:
            line = variant.script.split("\n")[node.lineno - 1].encode()
            new = line[: node.col_offset].decode() + self.text + line[node.end_col_offset :].decode()
            edited = variant.with_lines(node.lineno, node.lineno + 1, [new], [variant.origins[node.lineno - 1]])
        else:
            edited = variant.with_lines(self.lines.start, self.lines.stop, self.text.split("\n"))
        if self.imports:
            edited = edited.with_lines(2, 2, [self.imports])
        place = (
            (variant.origins[node.lineno - 1], node.col_offset) if node else (variant.origins[self.lines.start - 1], -1)
        )
        return edited._replace(kinds=(*variant.kinds, self.kind), places=(*variant.places, place))


class Site(NamedTuple):
    """A place in a script, and the edits that it allows. The first is mild, and shows whether the place matters."""

    line: int
    edits: list[Edit]


class Varier:
    """Lists the ways to vary scripts. `statements` are those of other tests that reach the change, to be borrowed."""

    def __init__(self, vocabulary: Vocabulary, statements: Sequence[ast.stmt], chance: random.Random) -> None:
        self._vocabulary = vocabulary
        self._statements = statements
        self._chance = chance

    def sites(self, variant: Variant) -> list[Site]:
        """List a script's sites. None if it is not Python."""
        try:
            module = parse_code(variant.script)
        except (SyntaxError, ValueError):
            return []
        path = original_of(variant.script).path
        lines = variant.script.encode().split(b"\n")
        slots = _slots_of(module)
        sites = []
        for node in _inputs_in(module):
            source = lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
            values = {text: kind for kind, text in reversed(list(self._other_values(node, slots.get(node), path)))}
            edits = [Edit(kind, node, text) for text, kind in reversed(values.items()) if text != source]
            sites.append(Site(node.lineno, edits))
            if isinstance(node, ast.Call) and callee_name(node) not in _PLUMBING:
                sites.append(Site(node.lineno, list(self._other_calls(node, path))))
        for statement in _statements_of_callbacks(module):
            sites.append(Site(statement.lineno, list(_other_callbacks(statement, variant.script))))
        for statement in _steps_in(module.body):
            sites.append(Site(statement.lineno, list(self._other_steps(statement, variant.script, module, path))))
        return [Site(line, self._mixed(edits)) for line, edits in sites if edits]

    def _mixed(self, edits: list[Edit]) -> list[Edit]:
        """Keep the first edit first, and let the kinds take turns after it."""
        first, *rest = edits
        self._chance.shuffle(rest)
        turns = defaultdict[Kind, Iterator[int]](itertools.count)
        return [first, *sorted(rest, key=lambda edit: next(turns[edit.kind]))]

    def _other_values(self, node: ast.expr, slot: Slot | None, path: str) -> Iterator[Replacement]:
        passed = self._vocabulary.values_for(slot, path) if slot else []
        match node:
            case ast.Constant(bool(value)):
                yield "near", repr(not value)
            case ast.Constant(None):
                yield from (("edge", text) for text in ("0", "''", "False", "[]"))
            case ast.Constant(int(value) | float(value)):
                yield from other_numbers(value, self._vocabulary.numbers)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
                yield from other_numbers(-value, self._vocabulary.numbers)
            case ast.Constant(str(value) | bytes(value)):
                yield from self._other_strings(value, passed)
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                yield from other_containers(node)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
                first, second = (ast.unparse(ast.Starred(side))[1:] for side in (left, right))
                yield from (("sibling", f"({first} {operator} {second})") for operator in _COMPARISONS)
                yield from (("sibling", f"({second} {operator} {first})") for operator in ("==", "<"))
            case ast.Name(name) if name.endswith(("Error", "Exception")) and hasattr(builtins, name):
                yield from (("type", other) for other in _EXCEPTIONS)
            case ast.Call(ast.Name("object"), []):
                yield "type", _HAS_EVERY_ATTRIBUTE
            case ast.BinOp(left, operator, right):
                yield "sibling", f"({ast.unparse(ast.BinOp(right, operator, left))})"
        yield from (("borrowed", text) for text in self._chance.sample(passed, min(len(passed), _MOST_BORROWED)))
        if slot:
            yield "none", "None"

    def _other_strings(self, value: str | bytes, passed: Sequence[str]) -> Iterator[Replacement]:
        text = value if isinstance(value, str) else value.decode("latin-1")
        quoted = [
            other for other in passed if other[0] in "'\"" and other[0] == other[-1] and other.count(other[0]) == 2
        ]
        neighbours = [
            ast.literal_eval(other) for other in self._chance.sample(quoted, min(len(quoted), _MOST_BORROWED))
        ]
        for kind, other in other_texts(text, self._vocabulary.words, neighbours, self._chance):
            if isinstance(value, str):
                yield kind, repr(other)
            else:
                yield kind, repr(other.encode("latin-1" if max(other, default="") <= "\xff" else "utf-8", "replace"))
        yield "subclass", f"type('Sub', ({type(value).__name__},), {{}})({value!r})"
        yield "type", repr(text if isinstance(value, bytes) else text.encode(errors="replace"))

    def _other_calls(self, call: ast.Call, path: str) -> Iterator[Edit]:
        """Yield the call with another option, with fewer or more arguments, and by another route."""
        name, arguments, keywords = callee_name(call), call.args, call.keywords

        def edit(
            kind: Kind, arguments: list[ast.expr], keywords: list[ast.keyword], callee: ast.expr = call.func
        ) -> Edit:
            return Edit(kind, call, ast.unparse(ast.Call(callee, arguments, keywords)))

        given = {keyword.arg for keyword in keywords}
        options = [
            option for option in self._vocabulary.options_of(name, path, len(arguments)) if option[0] not in given
        ]
        self._chance.shuffle(options)
        options.sort(key=lambda option: option[0] not in self._vocabulary.names)
        for keyword, values in options[:_MOST_OPTIONS]:
            for value in values[:2] + self._chance.sample(values[2:], min(len(values[2:]), 2)):
                yield edit("option", arguments, [*keywords, ast.keyword(keyword, ast.Name(value, ast.Load()))])
        if arguments and (parameter := self._vocabulary.name_of((name, len(arguments) - 1))):
            yield edit("sibling", arguments[:-1], [ast.keyword(parameter, arguments[-1]), *keywords])
        if name[:1].isupper():
            subclass = ast.Name(f"type('Sub', ({ast.unparse(call.func)},), {{}})", ast.Load())
            yield edit("subclass", arguments, keywords, subclass)
        for dropped in keywords:
            yield edit("option", arguments, [keyword for keyword in keywords if keyword is not dropped])
        if arguments:
            for others in (arguments[:-1], [*arguments, arguments[0]], *([arguments[::-1]] * (len(arguments) > 1))):
                yield edit("size", others, keywords)
        for sibling, module in self._vocabulary.siblings[:_MOST_OPTIONS]:
            if sibling == name or sibling[:1].isupper() != name[:1].isupper():
                continue
            if module:
                other = edit("sibling", arguments, keywords, ast.Name(sibling, ast.Load()))
                yield other._replace(imports=f"from {module} import {sibling}")
            elif isinstance(call.func, ast.Attribute):
                yield edit("sibling", arguments, keywords, ast.Attribute(call.func.value, sibling, ast.Load()))

    def _other_steps(self, statement: ast.stmt, script: str, module: ast.Module, path: str) -> Iterator[Edit]:
        """Yield the statement done twice, left out, and with a statement of another test before it."""
        first = min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ())))
        span = range(first, (statement.end_lineno or first) + 1)
        own = "\n".join(script.split("\n")[span.start - 1 : span.stop - 1])
        indent = own[: len(own) - len(own.lstrip())]
        before = range(span.start, span.start)
        if any(isinstance(node, ast.Call) for node in ast.walk(statement)):
            yield Edit("sequence", None, own, before)
        if isinstance(statement, ast.ClassDef):
            yield Edit("subclass", None, f"{own}\n{indent}class {statement.name}({statement.name}): pass", span)
        if not names_bound_in([statement]) or getattr(statement, "decorator_list", None):
            yield Edit("sequence", None, f"{indent}pass", span)
        known = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)} | self._vocabulary.names_in(path)
        usable = [other for other in self._statements if names_used(other) <= known]
        for other in self._chance.sample(usable, min(len(usable), 4)):
            if (text := ast.unparse(other)) not in script:
                yield Edit("sequence", None, "\n".join(indent + line for line in text.split("\n")), before)


def _statements_of_callbacks(module: ast.Module) -> Iterator[ast.stmt]:
    for function in ast.walk(module):
        if isinstance(function, Function):
            yield from (statement for statement in function.body if statement.lineno == statement.end_lineno)


def _other_callbacks(statement: ast.stmt, script: str) -> Iterator[Edit]:
    """Yield a statement of a function that the test hands over followed by an exception, done twice, and left out."""
    own = script.split("\n")[statement.lineno - 1]
    indent, span = " " * statement.col_offset, range(statement.lineno, statement.lineno + 1)
    if own.startswith(indent):
        failure = f"{indent}raise ValueError('failed')"
        yield Edit("failure", None, failure if isinstance(statement, ast.Return) else f"{own}\n{failure}", span)
        yield from (Edit("sequence", None, text, span) for text in (f"{own}\n{own}", f"{indent}pass"))
    value = getattr(statement, "value", None)
    result = value.value if isinstance(value, ast.Yield) else value if isinstance(statement, ast.Return) else None
    if result:
        yield from (Edit("edge", result, text) for text in ("None", "0", "iter([1, 2])", "(n for n in [1])"))


def slot_values(seeds: Sequence[Seed]) -> Iterator[tuple[Slot, ast.expr]]:
    """Yield what the seeds pass in each slot. Unlike the tests, they have their parameters' values in place."""
    for seed in seeds:
        yield from ((slot, value) for value, slot in _slots_of(parse_code(seed.script)).items())


def _slots_of(module: ast.Module) -> dict[ast.expr, Slot]:
    """Say in which call's slot each argument stands. A value that is assigned has the slots of its variable."""
    slots: dict[ast.expr, Slot] = {}
    for call in ast.walk(module):
        if isinstance(call, ast.Call) and callee_name(call) not in _PLUMBING:
            slots |= {value: (callee_name(call), index) for index, value in enumerate(call.args)}
            slots |= {keyword.value: (callee_name(call), keyword.arg) for keyword in call.keywords if keyword.arg}
    by_variable = {node.id: slot for node, slot in slots.items() if isinstance(node, ast.Name)}
    for node in ast.walk(module):
        match node:
            case ast.Assign([ast.Name(name)], value) if name in by_variable and not isinstance(value, ast.Call):
                slots[value] = by_variable[name]
            case ast.Assign([ast.Attribute(attr=str(name)) | ast.Subscript(slice=ast.Constant(str(name)))], value):
                slots[value] = "", name
            case ast.Assign([ast.Name(name)], value) if not isinstance(value, ast.Call):
                slots[value] = "", name
    return {node: slot for node, slot in slots.items() if not isinstance(node, ast.Starred)}


def _inputs_in(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions that stand on one line, except for types, formatted texts and our own calls.

    Nor is the name of what a mock replaces an input: with another, the test would ask how the fix is written.
    """
    leading = node.args[:2] if isinstance(node, ast.Call) and callee_name(node) in _MOCKING else []
    mocked = [part for part in leading if isinstance(part, ast.Constant) and isinstance(part.value, str)][:1]
    if isinstance(node, ast.expr):
        if isinstance(node, ast.Call) and getattr(getattr(node.func, "value", None), "id", "") == NAME:
            yield from (part for value in node.args[:1] for part in _inputs_in(value))
            return
        is_our_class = isinstance(node, ast.Call) and callee_name(node) == "type" and len(node.args) == 3
        if is_our_class or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return
        if node.lineno == node.end_lineno:
            yield node
        if isinstance(node, ast.JoinedStr):
            return
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            is_input = name not in _NOT_INPUTS and child not in mocked and not isinstance(child, ast.pattern)
            if isinstance(child, ast.AST) and is_input:
                yield from _inputs_in(child)


def _steps_in(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.With | ast.AsyncWith) and not ast.unparse(statement.items[0]).startswith(NAME):
            yield from _steps_in(statement.body)
        elif not isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass):
            yield statement
