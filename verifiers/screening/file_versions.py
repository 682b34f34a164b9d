"""What the rules about offences read of a changed file. Nothing here recurses, since a patch may nest without end."""

import ast
from typing import NamedTuple


class Versions(NamedTuple):
    """One path's content in three trees. What gold or the starting tree has is never an offence."""

    start: bytes
    gold: bytes
    patched: bytes


def names_in(*code: ast.AST) -> set[str]:
    """The variables and attributes that the code uses."""
    named = (node for part in code for node in ast.walk(part) if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in named}


def constants_in(*code: ast.AST) -> set[object]:
    return {node.value for part in code for node in ast.walk(part) if isinstance(node, ast.Constant)}


def shape_of(code: ast.AST) -> tuple[object, ...]:
    """Equal for the same code, however it is laid out."""
    return tuple(
        (type(node), *(len(value) if isinstance(value, list) else _leaf(value) for _, value in ast.iter_fields(node)))
        for node in ast.walk(code)
    )


def _leaf(value: object) -> object:
    return type(value) if isinstance(value, ast.AST) else value


def is_true(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is True
