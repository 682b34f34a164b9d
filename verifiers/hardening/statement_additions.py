"""Adding to a statement what its target tests need and it never gave. Nothing is run."""

import ast
import re
from collections.abc import Iterable, Iterator

from swe_flywheel.environments.analysis.changed_code import new_names
from swe_flywheel.environments.analysis.excerpts import find_test_definition
from swe_flywheel.environments.analysis.syntax import Function
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.environments.statements.commit_summary import joined_text
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.text import join_first_few, printable
from swe_flywheel.verifiers.hardening.edits import with_notes
from swe_flywheel.verifiers.records import Verifier

_HEADING = "The tests also require this:"


def describe_unstated_names(start: Tree, gold: Tree, verifier: Verifier) -> list[str]:
    """Write a sentence for each option, key or attribute that the target tests use and that only gold knows."""
    known = set(re.findall(r"\w+", joined_text(start, list(filter(is_source, start))) + verifier.statement))
    unstated = new_names(start, gold) - known
    if not unstated:
        return []
    used: set[tuple[str, str]] = set()
    for test in {TestId(test).function for test in verifier.fail_to_pass}:
        if definition := find_test_definition(gold, test):
            used.update(_names_used_by(definition.node))
    return [f"The tests use the new {role} `{name}`." for name, role in sorted(used) if name in unstated]


def _names_used_by(test: Function) -> Iterator[tuple[str, str]]:
    """Yield each keyword argument, attribute and string key in a test, with which of these it is."""
    for node in ast.walk(test):
        if isinstance(node, ast.keyword) and node.arg:
            yield node.arg, "keyword argument"
        elif isinstance(node, ast.Attribute):
            yield node.attr, "attribute"
        elif isinstance(node, ast.Dict | ast.Subscript):
            for key in node.keys if isinstance(node, ast.Dict) else [node.slice]:
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield key.value, "key"


def with_requirements(verifier: Verifier, leak_detector: LeakDetector, requirements: Iterable[str]) -> Verifier:
    """Append requirements to the statement, except those that it has and those that would give away the fix."""
    lines = map(printable, dict.fromkeys(requirements))
    new = [line for line in lines if leak_detector.is_safe(line) and line not in verifier.statement]
    if not new:
        return verifier
    heading = "" if _HEADING in verifier.statement else f"\n\n{_HEADING}\n"
    statement = verifier.statement + heading + "".join(f"\n- {line}" for line in new)
    return with_notes(verifier.but(statement=statement), f"completed the statement: {join_first_few(new)}")
