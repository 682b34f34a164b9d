"""The prompt that asks a model to edit a task's code, and the patch that its reply stands for."""

import math
import re
import textwrap
from collections import Counter

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.roles.code_roles import code_roles
from swe_flywheel.environments.roles.import_paths import import_roots
from swe_flywheel.infra.settings.training import EFFORTS, Effort, Hint
from swe_flywheel.trainer.agents.edit_formats import (
    APPEND_INSTRUCTION,
    BLOCK_FORM,
    decode_lines,
    gold_blocks,
    patch_from_blocks,
    regions,
    replace_region,
)
from swe_flywheel.trainer.sampling.protocol import CHARACTERS_PER_TOKEN, Message

CAPABLE_PARAMETERS = 1_000_000_000
"""A model of at least this size needs no hint and no warm start, and can use a shell."""

_MEDIUM_BUDGETS: dict[Hint, int] = {"line": 24, "function": 256, "none": 512}
_LINES_AROUND = 2
_INSTRUCTION_CHARACTERS = 500


def token_budget(hint: Hint, effort: Effort) -> int:
    """Return the most tokens that an edit may have. Each effort has twice the budget of the one below."""
    return _MEDIUM_BUDGETS[hint] << EFFORTS.index(effort)


class EditPrompt:
    """One task's prompt for an editing agent, and the translation between its replies and patches.

    If the hint points to a single region, the model replies with that region's new text. Otherwise it replies with
    search-and-replace blocks. `gold` is used only to place the hint and to write `gold_reply`.

    `extras` are the test and changelog files that a task's overlays ask for. They can only be written in blocks.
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
        self._start = start
        self._gold = gold
        self._statement = statement
        self._symptom = symptom
        self._hint = hint
        self._extras = extras or {}
        prompt_characters = CHARACTERS_PER_TOKEN * (context_tokens - token_budget(hint, "max"))
        self._code_characters = prompt_characters - len(statement) - _INSTRUCTION_CHARACTERS
        self._regions = [] if hint == "none" else regions(start, gold, whole_functions=hint == "function")
        self._is_one_region = len(self._regions) == 1 and not extras
        self._patches: dict[str, bytes] = {}

    def messages(self, effort: Effort) -> list[Message]:
        """Return the system message, which names the effort, and the user's request."""
        request = self._region_request() if self._is_one_region else self._blocks_request()
        return [{"role": "system", "content": f"Effort: {effort}"}, {"role": "user", "content": request}]

    def patch_from(self, reply: str) -> bytes:
        """Return the patch that a reply stands for. A group's replies often repeat, so the result is remembered."""
        if reply not in self._patches:
            if self._is_one_region:
                changes = replace_region(self._start, self._regions[0], reply)
                self._patches[reply] = make_patch(self._start, with_changes(self._start, changes))
            else:
                self._patches[reply] = patch_from_blocks(self._start, reply)
        return self._patches[reply]

    def unchanged_reply(self) -> str:
        """Return a reply that changes nothing."""
        if not self._is_one_region:
            return ""
        path, lines, _ = self._regions[0]
        return textwrap.dedent(decode_lines(content(self._start, path), lines)).strip("\n")

    def gold_reply(self) -> str:
        """Return the reply that makes the gold fix."""
        if self._is_one_region:
            return textwrap.dedent(self._regions[0].fixed).strip("\n")
        return gold_blocks(self._start, self._gold, self._extras)

    def _region_request(self) -> str:
        """Ask for the new text of the one faulty function or line."""
        path, lines, _ = self._regions[0]
        faulty = self.unchanged_reply()
        if self._hint == "function":
            return f"{self._statement}\n\nThe fault is in this code from {path}. Reply with it, fixed.\n\n{faulty}"
        around = range(max(lines.start - _LINES_AROUND, 1), lines.stop + _LINES_AROUND)
        code = textwrap.dedent(decode_lines(content(self._start, path), around)).strip("\n") + "\n\n"
        if len(code) > self._code_characters:
            code = ""
        return f"{code}Bug: {self._symptom}\nFix this line:\n{faulty}"

    def _blocks_request(self) -> str:
        """Ask for search-and-replace blocks, showing as much of the faulty or most relevant code as fits."""
        if self._regions:
            heading = "The fault is in this code:"
            excerpts = [(path, decode_lines(content(self._start, path), lines)) for path, lines, _ in self._regions]
        else:
            heading = "Parts of the project:"
            excerpts = _functions_by_relevance(self._start, self._statement)
        parts = [self._statement, heading]
        characters_left = self._code_characters
        for path, text in excerpts:
            excerpt = f"# {path}\n{text}"
            if len(excerpt) <= characters_left:
                parts.append(excerpt)
                characters_left -= len(excerpt)
        parts += ["Reply with one or more edits in this form:", BLOCK_FORM]
        if self._extras:
            parts.append(APPEND_INSTRUCTION)
        return "\n\n".join(parts)


def _functions_by_relevance(tree: Tree, statement: str) -> list[tuple[str, str]]:
    """Return the path and text of every source function, first those that share the rarest words with the statement."""
    sources = sorted(filter(code_roles(tree, import_roots(tree)).is_source, tree))
    functions = [
        (path, decode_lines(content(tree, path), definition.lines))
        for path in sources
        for definition in definitions(content(tree, path))
    ]
    statement_words = set(re.findall(r"\w+", statement))
    shared = {function: statement_words.intersection(re.findall(r"\w+", " ".join(function))) for function in functions}
    frequency = Counter(word for words in shared.values() for word in words)

    def relevance(function: tuple[str, str]) -> float:
        return math.fsum(math.log(len(functions) / frequency[word]) for word in shared[function])

    return sorted(functions, key=relevance, reverse=True)
