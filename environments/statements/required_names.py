"""Listing the new names and signatures that the hidden tests use, which nobody could guess."""

import ast
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import Function, definitions, nodes, parse, string_constants
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import joined_text
from swe_flywheel.environments.statements.required_wording import QUOTED


class _NewName(NamedTuple):
    """Something that gold adds to the source."""

    word: str
    """The word that a test would have to write to use it."""
    descriptions: list[str]
    """Ways to describe it in a statement, the fullest first."""


def required_names(
    start: Tree, gold: Tree, roles: Roles, test_files: Sequence[str], is_safe: Callable[[str], bool]
) -> list[str]:
    """Describe each name that gold adds to the source and that `test_files` use, as fully as `is_safe` allows."""
    tested_words = set(re.findall(r"\w+", joined_text(gold, test_files)))
    old_words = set()
    if not roles.language.can_parse:
        old_words = set(re.findall(r"\w+", joined_text(start, list(filter(roles.is_code, start)))))
    required = []
    for path in filter(roles.is_code, changes_between(start, gold)):
        new_names = _new_python_names(start, gold, path) if path.endswith(".py") else _new_words(gold, path, old_words)
        for word, descriptions in new_names:
            if word in tested_words and (description := next(filter(is_safe, descriptions), None)):
                required.append(f"{description} in `{path}`")
    return required


def _new_words(gold: Tree, path: str, old_words: set[str]) -> Iterator[_NewName]:
    """Find new names in a language that we do not parse: the words that the code never had, with any parameters."""
    code = re.sub(r"/\*.*?\*/|(?<!:)//[^\n]*", "", joined_text(gold, [path]), flags=re.S)
    code = QUOTED.sub(lambda quoted: "" if " " in quoted[0] else quoted[0], code)
    for word in sorted(set(re.findall(r"[A-Za-z_]\w{2,}", code)) - old_words):
        descriptions = [f"`{word}`"]
        header = re.search(rf"\b{word}\s*(?:=\s*(?:async\s*)?(?:function\s*)?)?\(([^()]*)\)\s*(?:=>|[{{:])", code)
        if header:
            parameters = " ".join(header[1].split())
            descriptions.insert(0, f"`{word}({parameters})`")
        yield _NewName(word, descriptions)


def _new_python_names(start: Tree, gold: Tree, path: str) -> Iterator[_NewName]:
    """Find what gold adds in one Python file: the module itself, functions, parameters and other names."""
    old_source, new_source = content(start, path), content(gold, path)
    if path not in start:
        module = path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        yield _NewName(module, ["the new module"])
    old_functions = {function.name: function.node for function in definitions(old_source)}
    for function in definitions(new_source):
        yield from _new_in_function(function.name, function.node, old_functions.get(function.name))
    old_words = {name.word for name in _other_names(old_source)}
    yield from (name for name in _other_names_of_gold(new_source) if name.word not in old_words)


def _new_in_function(name: str, function: Function, old: Function | None) -> Iterator[_NewName]:
    """Yield a function that is new, or the new parameters of one that had the form `old`."""
    called = name.removesuffix(".__init__")
    word = called.rpartition(".")[2]
    if old is None:
        if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
            yield _NewName(function.name, [f"the property `{name}`"])
        else:
            yield _NewName(word, _signatures(called, function))
    elif added := [parameter for parameter in _parameters(function) if parameter not in _parameters(old)]:
        listed = "`, `".join(added)
        descriptions = [f"the parameter `{listed}` of {signature}" for signature in _signatures(called, function)]
        # A test may pass the parameter by position, and then it names only the function.
        for used in [*added, word]:
            yield _NewName(used, descriptions)


def _parameters(function: Function) -> list[str]:
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return [name for name in names if name not in ("self", "cls")]


def _signatures(name: str, function: Function) -> list[str]:
    """Describe a function with its defaults, with bare parameters, and by name. Its `def` line would be a leak."""
    arguments = copy.deepcopy(function.args)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    kind = "the coroutine " if isinstance(function, ast.AsyncFunctionDef) else ""
    with_defaults = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(arguments))
    bare = ", ".join(_parameters(function))
    return [f"{kind}`{name}({with_defaults})`", f"{kind}`{name}({bare})`", f"`{name}`"]


@lru_cache(maxsize=64)
def _other_names_of_gold(source: bytes) -> list[_NewName]:
    """Cache `_other_names`, since all synthetic tasks of a source share their gold."""
    return list(_other_names(source))


def _other_names(source: bytes) -> Iterator[_NewName]:
    """Yield what a module defines apart from functions: re-exports, attributes, classes and variables."""
    module = parse(source)
    for statement in module.body if module else ():
        if isinstance(statement, ast.ImportFrom) and statement.module not in ("typing", "__future__"):
            for alias in statement.names:
                word = alias.asname or alias.name
                if statement.level or word in string_constants(
                    source
                ):  # A relative import, or one that `__all__` lists.
                    yield _NewName(word, [f"`{word}`"])
    for node in nodes(source):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield _NewName(node.attr, [f"the attribute `{node.attr}`"])
        elif isinstance(node, ast.Module):
            yield from (_NewName(word, [f"`{word}`"]) for word in _assigned_names(node))
        elif isinstance(node, ast.ClassDef):
            bases = "`, `".join(map(ast.unparse, node.bases))
            derivation = f", derived from `{bases}`," if bases else ""
            yield _NewName(node.name, [f"the class `{node.name}`{derivation}", f"`{node.name}`"])
            yield from (_NewName(word, [f"`{node.name}.{word}`"]) for word in _assigned_names(node))


def _assigned_names(scope: ast.Module | ast.ClassDef) -> list[str]:
    """List the variables that the body of a module or a class assigns directly."""
    return [
        node.id
        for statement in scope.body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        for node in ast.iter_child_nodes(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
