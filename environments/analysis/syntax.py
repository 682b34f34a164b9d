"""Parses Python source, finds things in it, and edits it without touching the rest of the file."""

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
from typing import NamedTuple, TypeGuard

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.infra.hashing import stable_id

Function = ast.FunctionDef | ast.AsyncFunctionDef
Documented = ast.Module | ast.ClassDef | Function
"""What can have a docstring."""
_PARSER_LOCK = threading.RLock()
# Old code is full of invalid escapes. `catch_warnings` is not safe in threads, so the filter is global.
warnings.filterwarnings("ignore", module="<unknown>")


class Definition(NamedTuple):
    """A function or method in a source file."""

    name: str
    """Dotted, for a method."""
    lines: range
    """Its line numbers, decorators included."""
    node: Function


def parse_code(source: str | bytes) -> ast.Module:
    """Parse source into a new syntax tree, as `ast.parse` does, but safely in threads.

    Some releases of CPython 3.11 raise `SystemError` if a finaliser lets another parse begin, so that is retried.
    """
    with _PARSER_LOCK:
        for _ in range(3):
            with suppress(SystemError):
                return ast.parse(source)
        return ast.parse(source)


@lru_cache(maxsize=64)
def parse(source: bytes) -> ast.Module | None:
    """Parse source, or return None if it is not valid Python. The tree is cached, so it must not be changed."""
    try:
        return parse_code(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def compiles(source: str) -> bool:
    """Say whether Python accepts the source without a warning, which many projects' tests take for an error.

    Some errors, such as a repeated keyword, show only after parsing.
    """
    try:
        with _PARSER_LOCK:
            warnings.filterwarnings("error", category=SyntaxWarning, module="<strict>")
            compile(source, "<strict>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def top_level_statements(source: bytes) -> list[ast.stmt]:
    """Return a module's statements, or none if it does not parse."""
    module = parse(source)
    return list(module.body) if module else []


def nodes(source: bytes) -> Iterator[ast.AST]:
    """Iterate over every node of the source, or over none if it does not parse."""
    return iter(_all_nodes(source))


@lru_cache(maxsize=16)
def _all_nodes(source: bytes) -> list[ast.AST]:
    """List the nodes in the order of `ast.walk`, which takes three times as long."""
    module = parse(source)
    queue: list[ast.AST] = [module] if module else []
    for node in queue:
        for field in node._fields:
            value = getattr(node, field, None)
            if isinstance(value, ast.AST):
                queue.append(value)
            elif type(value) is list:
                queue += [item for item in value if isinstance(item, ast.AST)]
    return queue


def lines_of(statement: ast.stmt) -> range:
    """Return a statement's line numbers, with those of its decorators."""
    first = min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def is_bare_constant(node: ast.AST) -> TypeGuard[ast.Expr]:
    """Tell whether a node is a statement that is only a constant, as a docstring is."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def split_docstring(node: Documented) -> tuple[str | None, list[ast.stmt]]:
    """Return a node's docstring as it is written, and the rest of its body."""
    docstring = ast.get_docstring(node, clean=False)
    return docstring, node.body if docstring is None else node.body[1:]


def with_every_docstring(source: bytes, docstring: str) -> bytes:
    """Return valid source with this docstring and a number on the module and on each class and function."""
    module = parse_code(source)
    for number, node in enumerate(ast.walk(module)):
        if isinstance(node, Documented):
            node.body = [ast.Expr(ast.Constant(f"{docstring}{number}")), *split_docstring(node)[1]]
    return ast.unparse(module).encode()


def unparse_without_docstrings(module: ast.Module) -> str:
    """Return a module's code with no comments and no docstrings. The docstrings are removed from `module` itself."""
    for node in ast.walk(module):
        if isinstance(node, Documented):
            node.body = [statement for statement in node.body if not is_bare_constant(statement)] or [ast.Pass()]
    return ast.unparse(module)


def encoding_of(source: bytes) -> str:
    """Return the encoding that the source declares, or Latin-1, which decodes anything, if that is unusable."""
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
        "a".encode(encoding, "replace").decode(encoding, "replace")  # A file can name a codec that is not for text.
        return encoding
    except (SyntaxError, LookupError, UnicodeError):
        return "latin-1"


def definitions(source: bytes) -> list[Definition]:
    """Return the source's functions and methods in order. A nested function is part of the one around it."""
    module = parse(source)
    functions = []
    # This does not recurse, since each `elif` nests one level deeper.
    stack: list[tuple[ast.AST, str]] = [(module, "")] if module else []
    while stack:
        node, prefix = stack.pop()
        if isinstance(node, Function):
            functions.append(Definition(prefix + node.name, lines_of(node), node))
        elif isinstance(node, ast.Module | ast.stmt | ast.ExceptHandler):
            inner_prefix = f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
            stack += reversed([(child, inner_prefix) for child in ast.iter_child_nodes(node)])
    return functions


def changed_functions(start: Tree, gold: Tree, paths: Sequence[str] | None = None) -> list[tuple[str, Definition]]:
    """Return the path and definition of each function of `gold` that differs from `start`.

    It looks in `paths` if those are given, and otherwise in all of the source.
    """
    functions = []
    for path in source_changes(start, gold) if paths is None else paths:
        source = content(gold, path)
        # Where lines were only deleted, the line before the gap stands for them.
        touched = {
            line for _, new in changed_line_ranges(content(start, path), source) for line in new or [new.start - 1]
        }
        functions += [(path, function) for function in definitions(source) if not touched.isdisjoint(function.lines)]
    return functions


def imported_modules(source: bytes) -> set[str]:
    """Return the top-level name of each module that the source imports, except by a relative import."""
    names = set()
    for node in nodes(source):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def code_hash(node: ast.AST) -> str:
    """Return a hash that is the same for the same code, wherever it stands and however it is laid out."""
    return stable_id(ast.dump(node))


@lru_cache(maxsize=256)
def string_constants(source: bytes) -> frozenset[str]:
    """Return every string constant in the source."""
    constants = (node.value for node in nodes(source) if isinstance(node, ast.Constant))
    return frozenset(value for value in constants if isinstance(value, str))


def same_code(first: bytes, second: bytes) -> bool:
    """Tell whether two sources parse, and differ only in comments and layout."""
    first_module, second_module = parse(first), parse(second)
    if first_module is None or second_module is None:
        return False
    try:
        return ast.dump(first_module) == ast.dump(second_module)
    except RecursionError:
        return False


def prepend_to_body(source: bytes, function: Definition, code: str) -> bytes | None:
    """Insert `code` at the top of a function's body. Return None if the body shares a line with the header."""
    lines = source.splitlines(keepends=True)
    first_statement = function.node.body[0]
    index = lines_of(first_statement).start - 1
    indent = lines[index][: first_statement.col_offset]
    if indent.strip():
        return None
    encoded = code.encode(encoding_of(source).removesuffix("-sig"), "replace")
    lines[index:index] = [indent + line + b"\n" for line in encoded.splitlines()]
    return b"".join(lines)


def replace_nodes(source: bytes, edits: Sequence[tuple[ast.stmt | ast.expr, str]]) -> bytes:
    """Replace some nodes of the source, which must not overlap, by other text.

    A node's offsets count bytes of UTF-8, so source that needs another encoding is returned unchanged.
    """
    if source.startswith(codecs.BOM_UTF8):
        return codecs.BOM_UTF8 + replace_nodes(source.removeprefix(codecs.BOM_UTF8), edits)
    if not edits or not (source.isascii() or encoding_of(source) == "utf-8"):
        return source
    line_starts = [0, 0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]  # Lines count from 1.
    for node, text in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        start = line_starts[node.lineno] + node.col_offset
        end = line_starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        source = source[:start] + text.encode(errors="replace") + source[end:]
    return source
