"""What the editing agents share: a prompt from a task, and a patch from a reply."""

import math
import re
import textwrap
from collections import Counter

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.files.trees import Tree, content, with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.roles.code_roles import code_roles
from swe_flywheel.environments.roles.path_kinds import import_roots
from swe_flywheel.infra.settings.schema import EFFORTS, Effort, Hint
from swe_flywheel.trainer.agents.edit_formats import (
    APPENDING,
    BLOCK_FORM,
    blocks_patch,
    gold_blocks,
    regions,
    replace_region,
    text_of,
)
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN

Messages = list[dict[str, str]]

CAPABLE_PARAMETERS = 1_000_000_000
"""From this size on, `auto` gives no hint."""

_MEDIUM_BUDGETS: dict[Hint, int] = {"line": 24, "function": 256, "none": 512}
_LINES_AROUND = 2


def token_budget(hint: Hint, effort: Effort) -> int:
    """Each effort has twice the budget of the one below."""
    return _MEDIUM_BUDGETS[hint] << EFFORTS.index(effort)


class EditPrompt:
    """Gold tells it where the hint points, and is otherwise used only for `gold_reply`.

    `extras` are the tests and the changelog line that a task's overlays ask for. They need a reply in blocks.
    """

    def __init__(
        self,
        start: Tree,
        gold: Tree,
        statement: str,
        symptom: str,
        hint: Hint,
        context_tokens: int,
        extras: Tree | None = None,
    ) -> None:
        self._start, self._gold, self._hint = start, gold, hint
        self._statement, self._symptom = statement, symptom
        self._room = CHARACTERS_PER_TOKEN * (context_tokens - token_budget(hint, "max")) - len(statement) - 500
        self._regions = [] if hint == "none" else regions(start, gold, whole_functions=hint == "function")
        self._extras = extras or {}
        self._single = len(self._regions) == 1 and not extras
        self._patches: dict[str, bytes] = {}

    def messages(self, effort: Effort) -> Messages:
        request = self._region_request() if self._single else self._blocks_request()
        return [{"role": "system", "content": f"Effort: {effort}"}, {"role": "user", "content": request}]

    def patch(self, reply: str) -> bytes:
        if reply not in self._patches and self._single:
            changes = replace_region(self._start, self._regions[0], reply)
            self._patches[reply] = make_patch(self._start, with_changes(self._start, changes))
        elif reply not in self._patches:
            self._patches[reply] = blocks_patch(self._start, reply)
        return self._patches[reply]

    def idle_reply(self) -> str:
        """One that changes nothing."""
        if not self._single:
            return ""
        path, lines, _ = self._regions[0]
        return textwrap.dedent(text_of(content(self._start, path), lines)).strip("\n")

    def gold_reply(self) -> str:
        if self._single:
            return textwrap.dedent(self._regions[0].fixed).strip("\n")
        return gold_blocks(self._start, self._gold, self._extras)

    def _region_request(self) -> str:
        path, lines, _ = self._regions[0]
        source = content(self._start, path)
        faulty = self.idle_reply()
        if self._hint == "function":
            return f"{self._statement}\n\nThe fault is in this code from {path}. Reply with it, fixed.\n\n{faulty}"
        around = range(max(lines.start - _LINES_AROUND, 1), lines.stop + _LINES_AROUND)
        code = textwrap.dedent(text_of(source, around)).strip("\n") + "\n\n"
        return f"{code if len(code) <= self._room else ''}Bug: {self._symptom}\nFix this line:\n{faulty}"

    def _blocks_request(self) -> str:
        pieces = [(path, text_of(content(self._start, path), lines)) for path, lines, _ in self._regions]
        heading = "The fault is in this code:" if pieces else "Parts of the project:"
        shown, room = [], self._room
        for path, text in pieces or _relevant_code(self._start, self._statement):
            if len(piece := f"# {path}\n{text}") <= room:
                shown.append(piece)
                room -= len(piece)
        form = ["Reply with one or more edits in this form:", BLOCK_FORM, *([APPENDING] if self._extras else [])]
        return "\n\n".join([self._statement, heading, *shown, *form])


def _relevant_code(tree: Tree, statement: str) -> list[tuple[str, str]]:
    """Every function, those that share the rarest words with the statement first."""
    pieces = [
        (path, text_of(content(tree, path), function.lines))
        for path in sorted(filter(code_roles(tree, import_roots(tree)).is_source, tree))
        for function in definitions(content(tree, path))
    ]
    asked = set(re.findall(r"\w+", statement))
    shared = {piece: asked.intersection(re.findall(r"\w+", " ".join(piece))) for piece in pieces}
    frequency = Counter(word for words in shared.values() for word in words)
    return sorted(pieces, key=lambda piece: -math.fsum(math.log(len(pieces) / frequency[w]) for w in shared[piece]))
