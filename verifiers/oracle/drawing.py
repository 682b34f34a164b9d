"""Drawing a task's inputs from both sources."""

import itertools

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.drawing import draw_variants
from swe_flywheel.verifiers.oracle.inputs import Input, draw_calls

_GUARDING_CALLS = 300


def draw_inputs(context: TaskContext, seed: str, against: Tree | None = None) -> list[Input]:
    """Draw a task's inputs, the most informative first. Another `seed` gives others.

    With `against`, they also aim at the places where that tree differs from gold. Where gold is the original code, all
    that it does may be required, and the quick calls that run alone suffice if they reach the change. Any other task
    needs the evidence that variants of its tests carry. Its calls only guard what gold leaves alone, also in the
    functions that no test reaches, so it gets fewer.
    """
    if not context.roles.language.can_call:
        return []
    chance = seeded(context.task.id, seed)
    focus = find_focus(context.start, context.gold)
    if against:
        focus = focus.merged_with(find_focus(against, context.gold))
    is_original, count = restores_the_original(context.task.kind), context.home.settings.audit.inputs
    calls = draw_calls(context, focus, chance, count if is_original or against else min(count, _GUARDING_CALLS))
    if is_original and any(drawn.changed_by_gold for drawn in calls):
        return calls
    in_turns = itertools.zip_longest(draw_variants(context, focus, chance), calls)
    return [drawn for pair in in_turns for drawn in pair if drawn]
