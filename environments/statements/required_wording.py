"""Listing the wording of new messages that the hidden tests check, which nobody could guess."""

import ast
import re
from collections.abc import Callable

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
_ESCAPE = re.compile(r"\\(\W)")
_SHORTEST_PIECE = 12


def required_wording(start: Tree, gold: Tree, roles: Roles, tests: Tree, is_safe: Callable[[str], bool]) -> list[str]:
    """Quote each string of `tests` that comes from a message which gold adds to the source.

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
    test_strings = {text for path in tests for text in _strings(tests, path)}
    new_patterns = {pattern for path in tests for pattern in _patterns(tests, path) - _patterns(start, path)}
    # One way of filling a message's placeholders shows its form. More would give away the tests' inputs.
    by_origin = {_origin(text, new_messages, old_code): text for text in sorted(test_strings, reverse=True)}
    quoted = sorted(text for origin, text in by_origin.items() if origin)
    matched = [pattern for pattern in sorted(new_patterns) if any(_unescaped(pattern) in text for text in new_messages)]
    plain = (_ESCAPE.sub(r"\1", text).strip("^$") if text in matched else text for text in (*quoted, *matched))
    return [_quote(wording, is_safe) for wording in plain]


def _quote(wording: str, is_safe: Callable[[str], bool]) -> str:
    """Put wording in quotes, or in backticks if that would make it a whole line of the fix."""
    for quotation in (repr(wording), f"`{wording}`"):
        if is_safe(f"- {quotation}"):
            return quotation
    raise Rejected(RejectionReason.NO_SAFE_SYMPTOM, f"the tests require a line of the fix as wording: {wording!r}")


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


def _origin(test_string: str, new_messages: list[str], old_code: str) -> str | None:
    """Return a test's string if it is part of a new message, or the message that it is with its placeholders filled."""
    phrase = _unescaped(test_string)
    if " " not in phrase.strip():
        return None
    if any(phrase in message for message in new_messages) and phrase not in old_code:
        return None if test_string in old_code else test_string
    for message in sorted(new_messages):
        pieces = (piece for piece in _PLACEHOLDER.split(message) if len(piece) >= _SHORTEST_PIECE)
        if any(piece in phrase and piece not in old_code for piece in pieces):
            return None if test_string in old_code else message
    return None
