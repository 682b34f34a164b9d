"""Other private names and other messages, where the statement has not asked for gold's. Pure."""

import ast
import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from swe_flywheel.environments.analysis.changed_code import messages
from swe_flywheel.environments.analysis.syntax import Definition, Function, nodes, spliced
from swe_flywheel.environments.files.trees import Changes, Tree, content
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.infra.sandbox.protocol import File

_PRIVATE = re.compile(r"_[^\W_](\w*[^\W_])?")
_COMPUTES_NAMES = re.compile(rb"""\.__slots__|in __slots__|__dict__|\bvars\(|attr\([\w.]+, *f?["']\w*_(["']|%s|\{)""")


@lru_cache(maxsize=32)
def private_names(source: bytes) -> frozenset[str]:
    """Those that the file defines."""
    found = set()
    for node in nodes(source):
        if isinstance(node, Function | ast.ClassDef):
            found.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.add(node.id if isinstance(node, ast.Name) else node.attr)
    return frozenset(filter(_PRIVATE.fullmatch, found))


def renamed_privates(tree: Tree, functions: Sequence[tuple[str, Definition]], statement: str, suffix: str) -> Changes:
    """Those that the functions have or use, throughout the source."""
    used = {word for _, one in functions for word in re.findall(r"\w+", ast.unparse(one.node))}
    sources = {content(tree, path) for path, _ in functions}
    names = {name for source in sources for name in private_names(source)} & used
    # Code that computes with its attributes' names would break.
    for source in filter(_COMPUTES_NAMES.search, sources):
        names -= {node.attr for node in nodes(source) if isinstance(node, ast.Attribute)}
    names -= set(re.findall(r"\w+", statement)) | {path.rpartition("/")[2].partition(".")[0] for path in tree}
    return renamed(tree, names, suffix)


def renamed(tree: Tree, names: Collection[str], suffix: str) -> Changes:
    pattern = re.compile(rb"\b(?:%b)\b" % "|".join(sorted(names)).encode())
    sources = {path: file for path, file in tree.items() if names and is_source(path) and pattern.search(file.data)}
    ending = f"_{suffix}".encode()
    return {path: File(pattern.sub(lambda m: m[0] + ending, file.data), file.mode) for path, file in sources.items()}


def reworded(source: bytes, function: Definition, is_asked: Callable[[str], bool]) -> bytes:
    """Each message keeps its blanks, so the values that it shows stay."""
    texts = []
    for raising in (node for node in ast.walk(function.node) if isinstance(node, ast.Raise)):
        pieces = messages(ast.unparse(raising).encode())
        if isinstance(call := raising.exc, ast.Call) and pieces and not any(map(is_asked, pieces)):
            texts += [one for one in call.args[:1] if isinstance(one, ast.Constant | ast.JoinedStr | ast.BinOp)]
    return spliced(source, [(text, f"{ast.unparse(_in_other_words(text))}") for text in texts])


def _in_other_words(message: ast.expr) -> ast.expr:
    copy: ast.expr = ast.parse(f"({ast.unparse(message)})", mode="eval").body
    for part in [copy.left] if isinstance(copy, ast.BinOp) else getattr(copy, "values", [copy]):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            part.value = re.sub(r"(?<![%({\w!:])[A-Za-z]{3,}\b", lambda word: word[0][::-1], part.value)
    return copy
