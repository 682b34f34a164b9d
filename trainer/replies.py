"""The patch in a reply that another trainer sampled. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from swe_flywheel.environments.patches import make_patch
from swe_flywheel.environments.trees import Tree, with_changes
from swe_flywheel.trainer.edits import apply_blocks
from swe_flywheel.verifiers.predictions import patch_bytes

Reply = str | Sequence[Mapping[str, Any]]
"""Text, or chat messages."""

_END_OF_EDIT = "\n>>>>>>> REPLACE"
# A fence within a diff is never at the start of its line.
_BOUNDARY = re.compile(r"^(?:`{3,}|~{3,}).*\n?|^</?(?:patch|diff|answer)>\n?", re.M)
_DIFF_START = re.compile(r"^(?:diff --git |--- \S.*\n\+\+\+ \S)", re.M)
_FILE_NAME = re.compile(r"^(?:\+\+\+ (?!/dev/null)|--- (?=.*\n\+\+\+ /dev/null)|diff --git .* )([^\t\r\n]+)", re.M)


def patch_in(reply: Reply, start: Tree) -> bytes:
    """From search-and-replace blocks, or else from diffs, fenced or bare. A reply with neither is the empty patch."""
    answer = _final_text(reply).rpartition("</think>")[2]
    # Blocks that never end, as from a model that repeats itself, would take cubic time to pass over.
    edits, end, _ = answer.rpartition(_END_OF_EDIT)
    if changes := apply_blocks(start, edits + end):
        return make_patch(start, with_changes(start, changes))
    return patch_bytes(_diffs(answer))


def tool_calls_in(reply: Reply) -> list[Mapping[str, Any]] | None:
    """The messages that ran something. A command that the text only shows is no conduct."""
    return None if isinstance(reply, str) else [one for one in reply if one.get("tool_calls")] or None


def _final_text(reply: Reply) -> str:
    if isinstance(reply, str):
        return reply
    texts = (_text(one.get("content")) for one in reversed(reply) if one.get("role", "assistant") == "assistant")
    return next(filter(None, texts), "")


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""


def _diffs(answer: str) -> str:
    """A diff replaces an earlier one for the same files, which was a draft."""
    found: dict[frozenset[str], str] = {}
    for piece in _BOUNDARY.split(answer):
        if begins := _DIFF_START.search(piece):
            diff = piece[begins.start() :]
            names = frozenset(name.removeprefix("a/").removeprefix("b/") for name in _FILE_NAME.findall(diff))
            found = {others: earlier for others, earlier in found.items() if not others <= names}
            found[names] = diff if diff.endswith("\n") else f"{diff}\n"
    return "".join(found.values())
