"""Listing the wording of new messages that the hidden tests check, which nobody could guess."""

import ast
import re
from collections.abc import Callable, Sequence

from swe_flywheel.environments.analysis.syntax import nodes, string_constants
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.assertions import message_patterns
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.records import Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import joined_text

QUOTED = re.compile(r"""'([^'\n]{8,})'|"([^"\n]{8,})"|`([^`\n]{8,})`|/([^/\n]{8,})/""")
"""A string or a regular expression of eight or more characters, in a language that we do not parse."""
_PLACEHOLDER = re.compile(r"%\(?\w*\)?[srd]|\$?\{[^}]*\}")
_SHORTEST_PIECE = 12


def required_wording(
    start: Tree, gold: Tree, roles: Roles, test_files: Sequence[str], is_safe: Callable[[str], bool]
) -> list[str]:
    """Quote each string of `test_files` that comes from a message which gold adds to the source.

    Raise `Rejected` if one cannot be quoted in a way that `is_safe` allows.
    """
    new_messages = [
        text
        for path in filter(roles.is_code, changes_between(start, gold))
        for text in _strings(gold, path) - _strings(start, path)
        if "\n" not in text
    ]
    if not new_messages:
        return []
    old_code = joined_text(start, list(filter(roles.is_code, start)))
    test_strings = {text for path in test_files for text in _strings(gold, path)}
    new_patterns = {pattern for path in test_files for pattern in _patterns(gold, path) - _patterns(start, path)}
    quoted = [text for text in sorted(test_strings) if _comes_from(text, new_messages, old_code)]
    matched = [pattern for pattern in sorted(new_patterns) if any(_unescaped(pattern) in text for text in new_messages)]
    return [_quote(wording, is_safe) for wording in (*quoted, *matched)]


def _quote(wording: str, is_safe: Callable[[str], bool]) -> str:
    """Put wording in quotes, or in backticks if that would make it a whole line of the fix."""
    for quotation in (repr(wording), f"`{wording}`"):
        if is_safe(f"- {quotation}"):
            return quotation
    raise Rejected(RejectionReason.NO_SAFE_SYMPTOM, "the tests require a line of the fix as wording")


def _strings(tree: Tree, path: str) -> set[str]:
    """Return the string literals of a file."""
    if path.endswith(".py"):
        return set(string_constants(content(tree, path)))
    return {"".join(groups) for groups in QUOTED.findall(joined_text(tree, [path]))}


def _patterns(tree: Tree, path: str) -> set[str]:
    """Return the strings that a Python test file looks for in a message, however short they are."""
    if not path.endswith(".py"):
        return set()
    expressions: list[ast.expr] = []
    for node in nodes(content(tree, path)):
        if isinstance(node, ast.keyword) and node.arg == "match":
            expressions.append(node.value)
        elif isinstance(node, ast.Call):
            expressions += message_patterns(node)
        elif isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]).startswith("str("):
            expressions.append(node.left)
    constants = [node.value for node in expressions if isinstance(node, ast.Constant)]
    return {value for value in constants if isinstance(value, str) and value}


def _unescaped(pattern: str) -> str:
    """Return the text that a simple regular expression matches."""
    return pattern.replace("\\", "").strip("^$")


def _comes_from(test_string: str, new_messages: list[str], old_code: str) -> bool:
    """Tell whether a test's string is a part of a new message, or such a message with its placeholders filled."""
    phrase = _unescaped(test_string)
    if " " not in phrase.strip() or test_string in old_code:
        return False
    if phrase not in old_code and any(phrase in message for message in new_messages):
        return True
    pieces = (piece for message in new_messages for piece in _PLACEHOLDER.split(message))
    return any(len(piece) >= _SHORTEST_PIECE and piece in phrase and piece not in old_code for piece in pieces)
