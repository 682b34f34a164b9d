"""Cutting a commit's tests of its own private helpers, which a right patch need not have.

A statement can give such a helper's name, but not what it takes and returns. So a fix that behaves as described would
fail its tests.
"""

import ast
import re
from collections.abc import Collection, Iterable

from swe_flywheel.environments.analysis.slicing import names_bound_in
from swe_flywheel.environments.analysis.syntax import (
    Definition,
    definitions,
    nodes,
    replace_nodes,
    top_level_statements,
)
from swe_flywheel.environments.candidates.hidden_tests import without_functions
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content, with_changes
from swe_flywheel.environments.roles.recipe_roles import Roles

_PRIVATE_NAME = re.compile(r"_[A-Za-z]\w*")


def without_tests_of_new_helpers(start: Tree, gold: Tree, roles: Roles) -> Tree:
    """Cut the new tests that use a private name which gold adds to a module, and the imports that only they need.

    If the commit wrote no other test, gold stays as it is, and the statement gives the names.
    """
    changed = [path for path, file in changes_between(start, gold).items() if file and path.endswith(".py")]
    helpers = _new_private_names(start, gold, list(filter(roles.is_source, changed)))
    if not helpers:
        return gold
    cut: dict[str, list[Definition]] = {}
    wrote_others = False
    for path in filter(roles.is_test, changed):
        old = {test.name: ast.dump(test.node) for test in _tests_in(content(start, path))}
        written = [test for test in _tests_in(content(gold, path)) if old.get(test.name) != ast.dump(test.node)]
        cut[path] = [test for test in written if test.name not in old and helpers & _words_in(ast.walk(test.node))]
        wrote_others |= len(written) > len(cut[path])
    if not wrote_others:
        return gold
    sources = {path: without_functions(gold[path].data, tests) for path, tests in cut.items() if tests}
    files = {path: gold[path]._replace(data=_without_unused_imports(data, helpers)) for path, data in sources.items()}
    return with_changes(gold, files)


def _new_private_names(start: Tree, gold: Tree, paths: Collection[str]) -> set[str]:
    """Return the private names that these modules define at their top level, and that none of them had before."""
    statements = (statement for path in paths for statement in top_level_statements(content(gold, path)))
    bound = names_bound_in(node for node in statements if not isinstance(node, ast.Import | ast.ImportFrom))
    old_words = {word for path in paths for word in re.findall(r"\w+", content(start, path).decode(errors="replace"))}
    return set(filter(_PRIVATE_NAME.fullmatch, bound)) - old_words


def _tests_in(source: bytes) -> list[Definition]:
    return [function for function in definitions(source) if function.node.name.startswith("test")]


def _words_in(code: Iterable[ast.AST]) -> set[str]:
    """Return the variables, attributes and imported names of some nodes, and the last parts of their dotted strings."""
    values = (getattr(node, field, None) for node in code for field in ("id", "attr", "name", "value"))
    return {value.rpartition(".")[2] for value in values if isinstance(value, str)}


def _without_unused_imports(source: bytes, names: Collection[str]) -> bytes:
    """Remove the imports of those `names` that a module does not use."""
    used = _words_in(node for node in nodes(source) if not isinstance(node, ast.alias))
    edits = []
    for node in top_level_statements(source):
        if isinstance(node, ast.ImportFrom):
            kept = [alias for alias in node.names if alias.name not in names or (alias.asname or alias.name) in used]
            if len(kept) < len(node.names):
                edits.append((node, ast.unparse(ast.ImportFrom(node.module, kept, node.level)) if kept else "pass"))
    return replace_nodes(source, edits)
