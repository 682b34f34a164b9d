"""Solving tasks with no model, to show what the `line` hint is worth: try a mutation of the marked line as the fix."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.mutations import Mutation, mutations_of
from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.trainer.agents.edit_formats import regions
from swe_flywheel.verifiers.grading.cases import Case


class Guess(NamedTuple):
    """A mutation of the marked line, offered as the fix."""

    kind: str
    edit: str
    """The tokens that it removes and adds."""
    patch: bytes
    is_gold: bool


def list_guesses(home: Home, case: Case) -> list[Guess]:
    """List a guess for each mutation that the task's first marked region allows."""
    start = starting_tree(home, case.task)
    gold = gold_tree(home, case.task)
    marked = regions(start, gold, whole_functions=False)
    if not marked:
        return []
    path, lines, _ = marked[0]
    source = content(start, path)
    enclosing = [function for function in definitions(source) if lines.start in function.lines]
    if not enclosing:
        return []
    guesses = []
    for mutation in mutations_of(source, enclosing[-1].lines):
        if mutation.line in lines:
            changed = with_changes(start, {path: File(mutation.apply_to(source), start[path].mode)})
            is_gold = content(changed, path) == content(gold, path)
            guesses.append(Guess(mutation.kind, _describe_edit(mutation), make_patch(start, changed), is_gold))
    return guesses


def _describe_edit(mutation: Mutation) -> str:
    before, after = (re.findall(r"\w+|[^\w\s]+", text) for text in (mutation.before, mutation.after))
    replacements = [
        (before[old_start:old_stop], after[new_start:new_stop])
        for tag, old_start, old_stop, new_start, new_stop in difflib.SequenceMatcher(a=before, b=after).get_opcodes()
        if tag != "equal"
    ]
    return repr(replacements)


class LikeliestGuessRule:
    """Chooses the guess whose edit was most often right on the training tasks. A rare edit is judged by its kind."""

    def __init__(self, training_guesses: Sequence[Guess]) -> None:
        self._tried = Counter[str]()
        self._right = Counter[str]()
        for guess in training_guesses:
            self._tried.update([guess.kind, guess.edit])
            if guess.is_gold:
                self._right.update([guess.kind, guess.edit])

    def choose(self, guesses: Sequence[Guess]) -> Guess:
        """Return the guess that is likeliest to be gold."""
        return max(guesses, key=self._probability)

    def _probability(self, guess: Guess) -> float:
        by_kind = self._right[guess.kind] / (self._tried[guess.kind] + 1)
        return (self._right[guess.edit] + 2 * by_kind) / (self._tried[guess.edit] + 2)
