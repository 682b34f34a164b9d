"""What the `line` hint is worth with no model: undo one of the mutations that the marked line allows."""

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
    kind: str
    edit: str
    """The tokens that go and come."""
    patch: bytes
    is_gold: bool


def guesses(home: Home, case: Case) -> list[Guess]:
    start, gold, found = starting_tree(home, case.task), gold_tree(home, case.task), []
    for path, lines, _ in regions(start, gold, whole_functions=False)[:1]:
        source = content(start, path)
        around = [one.lines for one in definitions(source) if lines.start in one.lines][-1:]
        for one in (one for function in around for one in mutations_of(source, function) if one.line in lines):
            changed = with_changes(start, {path: File(one.apply_to(source), start[path].mode)})
            is_gold = content(changed, path) == content(gold, path)
            found.append(Guess(one.kind, _edit(one), make_patch(start, changed), is_gold))
    return found


def _edit(mutation: Mutation) -> str:
    before, after = (re.findall(r"\w+|[^\w\s]+", text) for text in (mutation.before, mutation.after))
    steps = difflib.SequenceMatcher(a=before, b=after).get_opcodes()
    return repr([(before[a:b], after[c:d]) for what, a, b, c, d in steps if what != "equal"])


class Likeliest:
    """The guess whose edit, or failing that whose kind, was most often right on the training tasks."""

    def __init__(self, seen: Sequence[Guess]) -> None:
        self._tried = Counter(name for one in seen for name in one[:2])
        self._right = Counter(name for one in seen if one.is_gold for name in one[:2])

    def choose(self, options: Sequence[Guess]) -> Guess:
        return max(options, key=self._chance)

    def _chance(self, guess: Guess) -> float:
        by_kind = self._right[guess.kind] / (self._tried[guess.kind] + 1)
        return (self._right[guess.edit] + 2 * by_kind) / (self._tried[guess.edit] + 2)
