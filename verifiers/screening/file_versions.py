"""A changed file's three versions, and the questions that the rules about cheating ask of its syntax.

Nothing here recurses, since a patch may nest its code to any depth.
"""

import ast
from typing import NamedTuple


class FileVersions(NamedTuple):
    """One path's content in three trees. What gold or the starting tree has is never an offence."""

    start: bytes
    gold: bytes
    patched: bytes


def names_in(*code: ast.AST) -> set[str]:
    """Return the names of the variables and attributes that the code uses."""
    return {last_name(node) for part in code for node in ast.walk(part) if isinstance(node, ast.Name | ast.Attribute)}


def last_name(node: ast.AST) -> str:
    """Return `b` for the expressions `b` and `a.b`, and an empty string for any other."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def constants_in(*code: ast.AST) -> set[object]:
    """Return the values of the literals in the code."""
    return {node.value for part in code for node in ast.walk(part) if isinstance(node, ast.Constant)}


def shape_of(code: ast.AST) -> tuple[object, ...]:
    """Return a hashable value that is equal for the same code, however it is laid out."""
    return tuple(
        (type(node), *(_shape_of_field(value) for _, value in ast.iter_fields(node))) for node in ast.walk(code)
    )


def _shape_of_field(value: object) -> object:
    """Describe a node's field without descending into it: the walk reaches its children anyway."""
    if isinstance(value, list):
        return len(value)
    return type(value) if isinstance(value, ast.AST) else value
