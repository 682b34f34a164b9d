"""What may fairly be asked of a patch on one input. Gold is evidence of that, and not the specification. Pure."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

from swe_flywheel.environments.execution.run_calls import Observation, agrees
from swe_flywheel.environments.guest.fuzzing.input_validity import ALIKE, EDGE, NOISY
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.verifiers.oracle.inputs import Input
from swe_flywheel.verifiers.records import SealedCheck

_EDGE_WORDS = re.compile(r"(?i)\b(empty|blank|none|null|missing|zero|negative)\b")


def words_of(text: str) -> set[str]:
    """Names, and the runs of letters in them and in other text."""
    return {*re.findall(r"\w+", text), *re.findall(r"[^\W\d]+", text)}


class Spec(NamedTuple):
    """What a task has said, and what it has left open."""

    kind: Kind
    statement: str = ""
    open_wording: Collection[str] = ()
    """Messages in gold that the statement does not give."""
    untold: frozenset[str] = frozenset()
    """Names and words that gold brings in, and that neither the statement nor a target test has."""

    def leaves_open(self, one: Input) -> bool:
        """Nobody could know what gold does here."""
        if self._shows_wording(one.gold):
            return True
        return not restores_the_original(self.kind) and bool(self.untold & words_of(one.call))

    def expected_check(self, one: Input) -> SealedCheck | None:
        """None where a right patch is free to do anything."""
        if one.start is None or self.leaves_open(one):
            return None
        expected = self._effects_meant(one)
        unlike = one.start.bare() if not agrees(one.gold.bare(), one.start) else None
        if self._spoils_output(one):
            expected, unlike = expected.but(printed=one.gold.printed), unlike or one.start
        check = SealedCheck(call=one.call, expected=expected, unlike=unlike, may_refuse=one.distance > ALIKE)
        if restores_the_original(self.kind):
            return check
        if not one.changed_by_gold:
            # A commit's objects are its own.
            return check if one.gold.plain else check.but(expected=None)
        if not self._is_specified(one):
            return None
        if one.gold.kind == "raises":
            return self._raising(check, one.gold) if one.tested_lines else None
        # An empty result has no content to go by, and its type is the patch's own choice.
        is_empty = one.distance > ALIKE and one.gold.form in (["list"], ["tuple"])
        if one.gold.plain and one.tested_lines and not is_empty:
            # Where a predicate draws its line, and how a text is laid out for an odd input, right patches differ.
            is_text = isinstance(one.gold.form, str) and one.distance > ALIKE
            return check.but(lenient=is_text or one.gold.shown in ("True", "False"))
        if one.start.kind != "returns" or one.gold.plain:
            return check.but(expected=None) if unlike else None
        return None

    def _spoils_output(self, one: Input) -> bool:
        """The bug changes what the original code prints, so here that is not by the way."""
        differs = one.start and one.gold.printed and one.start.printed != one.gold.printed
        worded = any(message in (one.gold.printed or "") for message in self.open_wording)
        return bool(differs) and restores_the_original(self.kind) and not worded

    def _raising(self, check: SealedCheck, gold: Observation) -> SealedCheck | None:
        """The nearest of the exception's classes that the statement names."""
        told = words_of(self.statement)
        named = next((n for n, name in enumerate(gold.form) if name in told and name != "Exception"), None)
        if named is None and gold.form[0] in self.untold:
            return None
        return check.but(expected=gold.bare().but(form=gold.form[named or 0 :]))

    def _is_specified(self, one: Input) -> bool:
        """A change that no target test and no word of the statement leads to is gold's incidental one."""
        summary = self.statement.partition("```")[0]
        callees = re.findall(r"(\w+)\(", one.call.rpartition("\n")[2])
        if one.distance == NOISY or (one.distance == EDGE and not _EDGE_WORDS.search(summary)):
            return False
        return (
            one.group == "target"
            or (one.tested_lines and one.group == "near")
            or any(re.search(rf"`[\w.]*\b{name}\b|\b{name}\(", summary) for name in callees)
        )

    def _effects_meant(self, one: Input) -> Observation:
        """What a call that also gives a value prints or changes is by the way. A stray print is no fault."""
        gold = one.gold
        by_the_way = gold.form is not None or gold.kind != "returns"
        new_output = bool(one.start and one.start.printed != gold.printed) and not restores_the_original(self.kind)
        return gold.but(
            printed=None if new_output or by_the_way else gold.printed or None,
            mutated=None if by_the_way and gold.mutated else gold.mutated,
        )

    def _shows_wording(self, gold: Observation) -> bool:
        shown = json.dumps(gold.form) if gold.kind == "returns" else ""
        return any(json.dumps(message)[1:-1] in shown for message in self.open_wording)


def reading(kind: Kind, one: Input, candidate: Observation) -> str:
    """What it means that a candidate misses the demand."""
    if not one.changed_by_gold:
        return "a regression"
    if one.start and agrees(one.start, candidate):
        return "the fix is incomplete"
    return "it differs from the original code" if restores_the_original(kind) else "it differs from what the tests show"
