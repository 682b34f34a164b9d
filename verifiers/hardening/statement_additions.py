"""Completing a statement with what the target tests need and it never gave. Pure."""

import ast
import re
from collections.abc import Iterable, Iterator

from swe_flywheel.environments.analysis.changed_code import new_names
from swe_flywheel.environments.analysis.excerpts import definition_of
from swe_flywheel.environments.analysis.syntax import Function
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.environments.statements.commit_summary import texts
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.text import printable, some
from swe_flywheel.verifiers.records import Verifier

_HEADING = "The tests also require this:"


def untold_names(start: Tree, gold: Tree, verifier: Verifier) -> list[str]:
    """Options, keys and attributes that gold brings in, and that the target tests use."""
    known = set(re.findall(r"\w+", texts(start, list(filter(is_source, start))) + verifier.statement))
    new = new_names(start, gold)
    functions = filter(
        None, (definition_of(gold, test) for test in {t.partition("[")[0] for t in verifier.fail_to_pass})
    )
    used = {found for function in functions for found in _used(function.node)} if new - known else set()
    return [f"The tests use the new {what} `{name}`." for name, what in sorted(used) if name in new - known]


def _used(test: Function) -> Iterator[tuple[str, str]]:
    for node in ast.walk(test):
        if isinstance(node, ast.keyword) and node.arg:
            yield node.arg, "keyword argument"
        elif isinstance(node, ast.Attribute):
            yield node.attr, "attribute"
        keys = node.keys if isinstance(node, ast.Dict) else [node.slice] if isinstance(node, ast.Subscript) else []
        yield from ((key.value, "key") for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str))


def completed(verifier: Verifier, secrets: LeakDetector, required: Iterable[str]) -> Verifier:
    """What would give away a line of the fix is left out."""
    new = [
        one for one in map(printable, dict.fromkeys(required)) if secrets.kept(one) and one not in verifier.statement
    ]
    if not new:
        return verifier
    heading = "" if _HEADING in verifier.statement else f"\n\n{_HEADING}\n"
    statement = verifier.statement + heading + "".join(f"\n- {one}" for one in new)
    return verifier.but(statement=statement, changes=(*verifier.changes, f"completed the statement: {some(new)}"))
