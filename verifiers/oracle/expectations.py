"""Deciding what may fairly be required of a patch on one input. Gold is evidence of that, and not the specification."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import new_names, raised_messages
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.fuzzing.input_validity import ALIKE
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
        check = SealedCheck(call=drawn.call, expected=expected, unlike=unlike, may_refuse=drawn.distance > ALIKE)
        if restores_the_original(self.kind):
            return check
        if not agrees(expected, start):  # Only an observed test has the evidence for requiring a change.
            return None
        # A patch for a commit may lay the project's objects out in its own way.
        return check if gold.plain else check.but(expected=None)

    def _bug_changes_output(self, drawn: Input) -> bool:
        """Say whether a synthetic bug changes what the original code prints, which is then required."""
        printed = drawn.gold.printed
        if not (drawn.start and printed and restores_the_original(self.kind)):
            return False
        return drawn.start.printed != printed and not any(message in printed for message in self.open_wording)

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
    open_wording = [message for message in wording if message not in statement]
    return Spec(task.kind, statement, open_wording, frozenset(unstated))


def describe_failure(drawn: Input, result: Observation) -> str:
    """Say in a few words what it means that a patch gave this wrong result on an input."""
    if not drawn.changed_by_gold:
        return "a regression"
    if drawn.start and agrees(drawn.start, result):
        return "the fix is incomplete"
    return "it differs from the original code"
