"""Rewrites that change names and wording: of private names, of local variables, and of error messages."""

import ast
import copy
import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from swe_flywheel.environments.analysis.changed_code import raised_messages
from swe_flywheel.environments.analysis.syntax import Definition, Function, nodes, replace_nodes
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.infra.sandbox.protocol import File

_PRIVATE = re.compile(r"_[^\W_](\w*[^\W_])?")
_COMPUTES_NAMES = re.compile(rb"""\.__slots__|in __slots__|__dict__|\bvars\(|attr\([\w.]+, *f?["']\w*_(["']|%s|\{)""")
_WORD_OUTSIDE_PLACEHOLDERS = re.compile(r"(?<![%({\w!:])[A-Za-z]{3,}\b")
# In a function that has any of these, a local's name can matter or mean something else.
_NAME_SENSITIVE = (
    Function | ast.Global | ast.Nonlocal | ast.Match | ast.ClassDef | ast.Lambda | ast.Import | ast.ImportFrom
)
_INTROSPECTION = {"locals", "vars", "dir", "eval", "exec"}


@lru_cache(maxsize=32)
def private_names(source: bytes) -> frozenset[str]:
    """Return the private functions, classes, variables and attributes that a file defines."""
    defined = set()
    for node in nodes(source):
        if isinstance(node, Function | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            defined.add(node.id if isinstance(node, ast.Name) else node.attr)
    return frozenset(filter(_PRIVATE.fullmatch, defined))


def rename_privates(tree: Tree, functions: Sequence[tuple[str, Definition]], statement: str, suffix: str) -> Changes:
    """Rename the private names that the functions have or use, throughout the source.

    A name that the statement gives stays, and so does one that is also a module's.
    """
    used = {word for _, function in functions for word in re.findall(r"\w+", ast.unparse(function.node))}
    sources = {content(tree, path) for path, _ in functions}
    names = {name for source in sources for name in private_names(source)} & used
    # Code that computes with its attributes' names would break.
    for source in filter(_COMPUTES_NAMES.search, sources):
        names -= {node.attr for node in nodes(source) if isinstance(node, ast.Attribute)}
    names -= set(re.findall(r"\w+", statement))
    names -= {path.rpartition("/")[2].partition(".")[0] for path in tree}
    return append_suffix(tree, names, suffix)


def append_suffix(tree: Tree, names: Collection[str], suffix: str) -> Changes:
    """Append `_SUFFIX` to each of the names, wherever it stands as a whole word in a source file."""
    if not names:
        return {}
    pattern = re.compile(rb"\b(?:%b)\b" % "|".join(sorted(names)).encode())
    ending = f"_{suffix}".encode()
    return {
        path: File(pattern.sub(lambda match: match[0] + ending, file.data), file.mode)
        for path, file in tree.items()
        if is_source(path) and pattern.search(file.data)
    }


def rename_locals(source: bytes, function: Definition, suffix: str) -> bytes:
    """Append `_SUFFIX` to a function's local variables, if that is safe. Lines keep their numbers."""
    parts = [part for statement in function.node.body for part in ast.walk(statement)]
    names = [part for part in parts if isinstance(part, ast.Name)]
    if any(isinstance(part, _NAME_SENSITIVE) for part in parts) or any(name.id in _INTROSPECTION for name in names):
        return source
    renamable = {name.id for name in names if isinstance(name.ctx, ast.Store)} - _names_to_keep(function.node, parts)
    lines = source.splitlines(True)
    for name in sorted(names, key=lambda name: (name.lineno, name.col_offset), reverse=True):
        if name.id in renamable:
            line, end = lines[name.lineno - 1], name.end_col_offset
            if line[name.col_offset : end] != name.id.encode():
                return source  # The file is not UTF-8, so the offsets are not its own.
            lines[name.lineno - 1] = line[:end] + f"_{suffix}".encode() + line[end:]
    return b"".join(lines)


def _names_to_keep(function: Function, parts: list[ast.AST]) -> set[str]:
    """Return the parameters, which are public, and names that have their own scope or that an f-string prints."""
    kept = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
    kept |= {part.name for part in parts if isinstance(part, ast.ExceptHandler) and part.name}
    loop_targets = [part.target for part in parts if isinstance(part, ast.comprehension)]
    f_strings = [part for part in parts if isinstance(part, ast.JoinedStr)]
    inner = (part for node in (*loop_targets, *f_strings) for part in ast.walk(node))
    return kept | {part.id for part in inner if isinstance(part, ast.Name)}


def reword_messages(source: bytes, function: Definition, is_asked: Callable[[str], bool]) -> bytes:
    """Change the wording of a function's error messages, unless it is asked for. The values that they show stay."""
    edits = []
    for node in ast.walk(function.node):
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) and node.exc.args:
            wording = raised_messages(ast.unparse(node).encode())
            message = node.exc.args[0]
            is_text = isinstance(message, ast.Constant | ast.JoinedStr | ast.BinOp)
            if is_text and wording and not any(map(is_asked, wording)):
                edits.append((message, ast.unparse(_with_words_reversed(message))))
    return replace_nodes(source, edits)


def _with_words_reversed(message: ast.expr) -> ast.expr:
    """Copy a string, an f-string or a `%` expression, with each word of its text spelled backwards."""
    reworded = copy.deepcopy(message)
    parts = [reworded.left] if isinstance(reworded, ast.BinOp) else getattr(reworded, "values", [reworded])
    for part in parts:
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            part.value = _WORD_OUTSIDE_PLACEHOLDERS.sub(lambda word: word[0][::-1], part.value)
    return reworded
