"""Drawing a task's inputs from both sources."""

import itertools

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.drawing import draw_variants
from swe_flywheel.verifiers.oracle.inputs import Input, draw_calls


def draw_inputs(context: TaskContext, seed: str, against: Tree | None = None) -> list[Input]:
    """Draw a task's inputs, the most informative first. Another `seed` gives others.

    With `against`, they also aim at the places where that tree differs from gold. Calls that run alone are quick,
    and suffice for most synthetic bugs. Every other task also gets variants of its tests.
    """
    if not context.roles.language.can_call:
        return []
    chance = seeded(context.task.id, seed)
    focus = find_focus(context.start, context.gold)
    if against:
        focus = focus.merged_with(find_focus(against, context.gold))
    calls = draw_calls(context, focus, chance)
    if not context.task.is_historical and any(drawn.changed_by_gold for drawn in calls):
        return calls
    in_turns = itertools.zip_longest(calls, draw_variants(context, focus, chance))
    return [drawn for pair in in_turns for drawn in pair if drawn]
