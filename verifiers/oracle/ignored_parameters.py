"""The unfixed code with gold's new parameters, which it accepts and ignores. Any forger can write that much."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from swe_flywheel.environments.analysis.syntax import changed_functions, definitions, parse_code
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.infra.sandbox.protocol import File


def with_ignored_parameters(start: Tree, gold: Tree) -> dict[str, File]:
    """Return the files of `start` in which a function lacks a parameter that gold's has, with those added."""
    gained: dict[str, dict[int, list[str]]] = {}
    for path, new in changed_functions(start, gold):
        for old in definitions(content(start, path)):
            known = {node.arg for node in ast.walk(old.node.args) if isinstance(node, ast.arg)}
            if old.name == new.name and (names := [name for name in _names(new.node.args) if name not in known]):
                gained.setdefault(path, {})[old.node.lineno] = names
    files = {}
    for path, by_line in gained.items():
        with suppress(RecursionError):  # A very long expression can be parsed, but not written again.
            files[path] = File(_accepting(start[path].data, by_line), start[path].mode)
    return files


def _names(arguments: ast.arguments) -> Iterator[str]:
    return (each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs))


def _accepting(source: bytes, names_by_line: dict[int, list[str]]) -> bytes:
    """Add optional parameters to the functions that begin on these lines."""
    module = parse_code(source)
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            arguments = node.args
            for name in names_by_line.get(node.lineno, ()):
                if arguments.vararg:
                    arguments.kwonlyargs.append(ast.arg(name))
                    arguments.kw_defaults.append(ast.Constant(None))
                else:
                    arguments.args.append(ast.arg(name))
                    arguments.defaults.append(ast.Constant(None))
    return ast.unparse(module).encode(errors="backslashreplace")
