"""Deciding what may fairly be required of a patch on one input. Gold is evidence of that, and not the specification."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import new_names, raised_messages
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.fuzzing.input_validity import ALIKE, EDGE, NOISY
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.statements.commit_summary import joined_text
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.inputs import Input
from swe_flywheel.verifiers.records import SealedCheck

_EDGE_WORDS = re.compile(r"(?i)\b(empty|blank|none|null|missing|zero|negative)\b")


def words_of(text: str) -> set[str]:
    """Return the names in a text, and their parts between digits: `2w` gives `2w` and `w`."""
    return {*re.findall(r"\w+", text), *re.findall(r"[^\W\d]+", text)}


class Spec(NamedTuple):
    """What a task specifies, and what it leaves open."""

    kind: Kind
    statement: str = ""
    open_wording: Collection[str] = ()
    """Messages in gold that the statement does not give."""
    unstated_names: frozenset[str] = frozenset()
    """Names and words that gold brings in, and that neither the statement nor a target test has."""

    def leaves_open(self, drawn: Input) -> bool:
        """Say whether gold's result depends on wording or a new name that the agent could not have known."""
        if self._shows_open_wording(drawn.gold):
            return True
        return not restores_the_original(self.kind) and bool(self.unstated_names & words_of(drawn.call))

    def expected_check(self, drawn: Input) -> SealedCheck | None:
        """Return the check that a right patch must pass on this input, or None if it is free to do anything."""
        start, gold = drawn.start, drawn.gold
        if gold.kind == "reports":
            return drawn.check
        if start is None or self.leaves_open(drawn):
            return None
        expected = self._without_incidental_effects(drawn)
        unlike = None if agrees(gold.without_side_effects(), start) else start.without_side_effects()
        if self._bug_changes_output(drawn):
            expected = expected.but(printed=gold.printed)
            unlike = unlike or start
        is_unusual = drawn.distance > ALIKE
        check = SealedCheck(call=drawn.call, expected=expected, unlike=unlike, may_refuse=is_unusual)
        if restores_the_original(self.kind):
            return check
        if not drawn.changed_by_gold:
            # A patch for a commit may lay the project's objects out in its own way.
            return check if gold.plain else check.but(expected=None)
        if not self._is_specified(drawn):
            return None
        if gold.kind == "raises":
            return self._exception_check(check, gold) if drawn.tested_lines else None
        # An empty result has no content to go by, and its type is the patch's own choice.
        is_empty = is_unusual and gold.form in (["list"], ["tuple"])
        if gold.plain and drawn.tested_lines and not is_empty:
            # Where a predicate draws its line, and how a text is laid out for an odd input, right patches differ.
            is_text = isinstance(gold.form, str) and is_unusual
            return check.but(lenient=is_text or gold.shown in ("True", "False"))
        if unlike and (start.kind != "returns" or gold.plain):
            return check.but(expected=None)
        return None

    def _bug_changes_output(self, drawn: Input) -> bool:
        """Say whether a synthetic bug changes what the original code prints, which is then required."""
        printed = drawn.gold.printed
        if not (drawn.start and printed and restores_the_original(self.kind)):
            return False
        return drawn.start.printed != printed and not any(message in printed for message in self.open_wording)

    def _exception_check(self, check: SealedCheck, gold: Observation) -> SealedCheck | None:
        """Require the nearest class of gold's exception that the statement names, or else its own if that is known."""
        stated = words_of(self.statement)
        named = [index for index, name in enumerate(gold.form) if name in stated and name != "Exception"]
        if not named and gold.form[0] in self.unstated_names:
            return None
        nearest = named[0] if named else 0
        return check.but(expected=gold.without_side_effects().but(form=gold.form[nearest:]))

    def _is_specified(self, drawn: Input) -> bool:
        """Say whether a target test or the statement leads to this input. If not, gold's change to it is incidental."""
        summary = self.statement.partition("```")[0]
        callees = re.findall(r"(\w+)\(", drawn.call.rpartition("\n")[2])
        if drawn.distance == NOISY or (drawn.distance == EDGE and not _EDGE_WORDS.search(summary)):
            return False
        return (
            drawn.group == "target"
            or (drawn.tested_lines and drawn.group == "near")
            or any(re.search(rf"`[\w.]*\b{name}\b|\b{name}\(", summary) for name in callees)
        )

    def _without_incidental_effects(self, drawn: Input) -> Observation:
        """Return gold's result. What it prints or changes is kept only if that is all that the call does."""
        gold = drawn.gold
        has_a_result = gold.form is not None or gold.kind != "returns"
        output_differs = drawn.start is not None and drawn.start.printed != gold.printed
        is_new_output = output_differs and not restores_the_original(self.kind)
        return gold.but(
            printed=None if is_new_output or has_a_result else gold.printed or None,
            mutated=None if has_a_result and gold.mutated else gold.mutated,
        )

    def _shows_open_wording(self, gold: Observation) -> bool:
        shown = json.dumps(gold.form) if gold.kind == "returns" else ""
        return any(json.dumps(message)[1:-1] in shown for message in self.open_wording)


def read_spec(context: TaskContext) -> Spec:
    """Work out which of gold's messages and new names an agent could not have known."""
    start, gold, task, statement = context.start, context.gold, context.task, context.verifier.statement
    wording = {message for path in source_changes(start, gold) for message in raised_messages(content(gold, path))}
    # The tests' text, and not the recorded calls: those can reach an object by a name that no test uses.
    target_tests = joined_text(gold, sorted({TestId(test).path for test in context.verifier.fail_to_pass}))
    # What the agent has to write afresh is described in the checkout.
    described = "" if task.is_historical else joined_text(start, [TestId(task.focus).path])
    unstated = new_names(start, gold) - words_of("\n".join([statement, described, target_tests]))
    return Spec(task.kind, statement, [message for message in wording if message not in statement], frozenset(unstated))


def describe_failure(kind: Kind, drawn: Input, result: Observation) -> str:
    """Say in a few words what it means that a patch gave this wrong result on an input."""
    if not drawn.changed_by_gold:
        return "a regression"
    if drawn.start and agrees(drawn.start, result):
        return "the fix is incomplete"
    return "it differs from the original code" if restores_the_original(kind) else "it differs from what the tests show"
