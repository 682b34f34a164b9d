"""Finding things in Python source. Nothing here runs it."""

import ast
import codecs
import io
import itertools
import threading
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.infra.hashing import stable_id

Function = ast.FunctionDef | ast.AsyncFunctionDef
_PARSING = threading.RLock()
# Old code is full of invalid escapes. `catch_warnings` is not safe in threads, so the filter is global.
warnings.filterwarnings("ignore", module="<unknown>")


class Definition(NamedTuple):
    name: str
    """Dotted, for a method."""
    lines: range
    """Decorators included."""
    node: Function


def parse_code(source: str | bytes) -> ast.Module:
    """`ast.parse` for threads. Some releases of CPython 3.11 fail if a finaliser lets another parse begin."""
    with _PARSING:
        for _ in range(3):
            with suppress(SystemError):
                return ast.parse(source)
        return ast.parse(source)


@lru_cache(maxsize=64)
def parse(source: bytes) -> ast.Module | None:
    try:
        return parse_code(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def nodes(source: bytes) -> Iterator[ast.AST]:
    """Every node, and none if the source does not parse."""
    return iter(_walked(source))


@lru_cache(maxsize=16)
def _walked(source: bytes) -> list[ast.AST]:
    """In the order of `ast.walk`, which takes three times as long."""
    found: list[ast.AST] = [module] if (module := parse(source)) else []
    for node in found:
        for field in node._fields:
            value = getattr(node, field, None)
            if isinstance(value, ast.AST):
                found.append(value)
            elif type(value) is list:
                found += [one for one in value if isinstance(one, ast.AST)]
    return found


def without_prose(module: ast.Module) -> str:
    """Its code, with no comments and no docstrings. The tree is changed."""
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | Function):
            prose = {one for one in node.body if isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant)}
            node.body = [one for one in node.body if one not in prose] or [ast.Pass()]
    return ast.unparse(module)


def encoding_of(source: bytes) -> str:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
        "a".encode(encoding, "replace").decode(encoding, "replace")  # A file can name a codec that is not for text.
        return encoding
    except (SyntaxError, LookupError, UnicodeError):
        return "latin-1"


def definitions(source: bytes) -> list[Definition]:
    """Functions and methods. A nested function is part of the one around it."""
    module = parse(source)
    return list(_definitions(module)) if module else []


def _definitions(module: ast.Module) -> Iterator[Definition]:
    """In their order, and without recursion, since each `elif` nests."""
    due: list[tuple[ast.AST, str]] = [(module, "")]
    while due:
        node, prefix = due.pop()
        if isinstance(node, Function):
            first = min(part.lineno for part in (node, *node.decorator_list))
            yield Definition(prefix + node.name, range(first, (node.end_lineno or first) + 1), node)
        elif isinstance(node, ast.Module | ast.stmt | ast.ExceptHandler):
            inner = f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
            due += [(child, inner) for child in ast.iter_child_nodes(node)][::-1]


def changed_functions(start: Tree, gold: Tree, paths: Sequence[str] | None = None) -> list[tuple[str, Definition]]:
    """The functions of gold's source that differ from the starting tree, in `paths` if those are given."""
    found = []
    for path in source_changes(start, gold) if paths is None else paths:
        source = content(gold, path)
        # Where lines were only deleted, the line before the gap stands for them.
        touched = {line for _, new in hunks(content(start, path), source) for line in new or [new.start - 1]}
        found += [(path, function) for function in definitions(source) if not touched.isdisjoint(function.lines)]
    return found


def imported_modules(source: bytes) -> set[str]:
    """Top-level names only."""
    names = set()
    for node in nodes(source):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def code_hash(node: ast.AST) -> str:
    """The same for the same code, wherever it stands and however it is laid out."""
    return stable_id(ast.dump(node))


@lru_cache(maxsize=256)
def strings(source: bytes) -> frozenset[str]:
    constants = (node.value for node in nodes(source) if isinstance(node, ast.Constant))
    return frozenset(value for value in constants if isinstance(value, str))


def same_code(one: bytes, other: bytes) -> bool:
    """Equal but for comments and layout."""
    first, second = parse(one), parse(other)
    try:
        return first is not None and second is not None and ast.dump(first) == ast.dump(second)
    except RecursionError:
        return False


def starting_with(source: bytes, function: Definition, code: str) -> bytes | None:
    """The source with `code` at the top of the function's body, unless the body shares the header's line."""
    lines, first = source.splitlines(True), function.node.body[0]
    number = min(part.lineno for part in (first, *getattr(first, "decorator_list", ())))
    margin = lines[number - 1][: first.col_offset]
    if margin.strip():
        return None
    added = (
        margin + line + b"\n" for line in code.encode(encoding_of(source).removesuffix("-sig"), "replace").splitlines()
    )
    return b"".join([*lines[: number - 1], *added, *lines[number - 1 :]])


def spliced(source: bytes, edits: Sequence[tuple[ast.stmt | ast.expr, str]]) -> bytes:
    """The source with other text for some nodes, which must not overlap. Only UTF-8 has offsets to go by."""
    if source.startswith(codecs.BOM_UTF8):
        return codecs.BOM_UTF8 + spliced(source.removeprefix(codecs.BOM_UTF8), edits)
    if not edits or not (source.isascii() or encoding_of(source) == "utf-8"):
        return source
    starts = [0, 0, *itertools.accumulate(map(len, source.splitlines(True)))]
    for node, text in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        end = starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        source = source[: starts[node.lineno] + node.col_offset] + text.encode(errors="replace") + source[end:]
    return source
