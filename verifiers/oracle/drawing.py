"""Drawing a task's inputs from the source that suits it."""

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.drawing import draw_variants
from swe_flywheel.verifiers.oracle.inputs import Input, draw_calls


def draw_inputs(context: TaskContext, seed: str, against: Tree | None = None) -> list[Input]:
    """Draw a task's inputs, the most informative first. Another `seed` gives others.

    With `against`, they also aim at the places where that tree differs from gold. A real change is observed through its
    tests. A synthetic bug is in a function that can mostly be called alone, which is many times quicker. Each source
    stands in if the other does not reach the change.
    """
    if not context.roles.language.can_call:
        return []
    chance = seeded(context.task.id, seed)
    focus = find_focus(context.start, context.gold)
    if against:
        focus = focus.merged_with(find_focus(against, context.gold))
    first, second = (draw_variants, draw_calls) if context.task.is_historical else (draw_calls, draw_variants)
    inputs = first(context, focus, chance)
    if any(drawn.changed_by_gold for drawn in inputs):
        return inputs
    return [*second(context, focus, chance), *inputs]
