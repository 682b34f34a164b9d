"""Drawing a task's inputs from both sources."""

import itertools

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.drawing import draw_variants
from swe_flywheel.verifiers.oracle.inputs import Input, draw_calls


def draw_inputs(context: TaskContext, seed: str, against: Tree | None = None) -> list[Input]:
    """Draw a task's inputs, the most informative first. Another `seed` gives others.

    With `against`, they also aim at the places where that tree differs from gold. Where gold is the original code, all
    that it does may be required, so the quicker calls that run alone are tried first. Any other task needs the
    evidence that variants of its tests carry. The second source is used only if the first does not reach the change.
    """
    if not context.roles.language.can_call:
        return []
    chance = seeded(context.task.id, seed)
    focus = find_focus(context.start, context.gold)
    if against:
        focus = focus.merged_with(find_focus(against, context.gold))
    is_original = restores_the_original(context.task.kind)
    first, second = (draw_calls, draw_variants) if is_original else (draw_variants, draw_calls)
    inputs = first(context, focus, chance)
    if any(drawn.changed_by_gold for drawn in inputs):
        return inputs
    return [drawn for pair in itertools.zip_longest(inputs, second(context, focus, chance)) for drawn in pair if drawn]
