"""The oracle's inputs, and drawing those that are calls which run alone.

Seeds are cut from the tests and the docs. The fuzzer varies them, and reports for each call which branches of gold's
change it takes and which mutants of gold it tells apart. The calls are ranked by what each adds to those before it,
and kept within a budget of count and cost. Each then runs on gold and on the starting tree. A call is dropped unless
gold answers it on purpose, and gives the same answer twice.
"""

import random
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_calls import ObservedCalls, Observer
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.fuzzing.input_validity import RECORDED
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.fuzzer import FuzzedCall, search_inputs
from swe_flywheel.verifiers.oracle.seeds import gather_seeds
from swe_flywheel.verifiers.records import SealedCheck

FuzzedCallT = TypeVar("FuzzedCallT", bound=FuzzedCall)

_COST_PER_INPUT = 2000
_KILLERS_PER_MUTANT = 2
_RANK_STEP = {"target": 1.0, "near": 2.0, "around": 3.0}
"""How much later each further input of a group is ranked."""
_RANK_OF_A_TESTED_CALL = 30.0


class Input(FuzzedCall):
    """A call, with its results on the starting tree and on gold."""

    start: Observation | None
    """None if the call did not get to run there."""
    gold: Observation
    """For an observed test, both hold only the reports in which the two differ."""
    check: SealedCheck | None = None
    seconds: float = 0
    """For an observed test: what it requires, which is settled when it is drawn, and its CPU time."""
    is_advice: bool = False
    """The advisor wrote it."""

    @property
    def changed_by_gold(self) -> bool:
        """Whether gold's result differs from the starting tree's."""
        if self.gold.kind == "reports":
            return bool(self.gold.reports or (self.check and self.check.shows_the_change))
        return self.start is not None and not agrees(self.gold, self.start)


def draw_calls(context: TaskContext, focus: Focus, chance: random.Random, budget: int) -> list[Input]:
    """Draw up to `budget` calls that run without the tests' fixtures, the most informative first."""
    # A runner that records no calls is one whose project may need its own command before any call can run.
    if not supports(context.environment.recipe, Feature.RECORDING):
        return []
    observer = context.observer()
    seeds = gather_seeds(context, focus, chance)
    calls = search_inputs(observer, context.gold, focus, seeds, budget, chance)
    chosen = within_cost(_rank(calls)[:budget], _COST_PER_INPUT * budget)
    on_gold = observer.observe_gold(context.gold, [fuzzed.call for fuzzed in chosen], alone=False)
    on_start = _observe_past_hangs(observer, context.start, on_gold)
    return [
        Input(**fuzzed.model_dump(), start=on_start.get(fuzzed.call), gold=on_gold[fuzzed.call])
        for fuzzed in chosen
        if fuzzed.call in on_gold
    ]


def observe_like_gold(observer: Observer, tree: Tree, on_gold: dict[str, Observation]) -> ObservedCalls:
    """Run the calls of `on_gold` on a tree: in one process, except for those that needed their own with gold."""
    alone = [call for call, result in on_gold.items() if result.sensitive]
    shared = [call for call, result in on_gold.items() if not result.sensitive]
    return observer.observe(tree, alone, shared)


def _observe_past_hangs(observer: Observer, tree: Tree, on_gold: dict[str, Observation]) -> dict[str, Observation]:
    """Run the calls on a tree, and give those that a hang kept from running a second sandbox."""
    results = observe_like_gold(observer, tree, on_gold).calls
    if not results:
        return results
    remaining = {call: result for call, result in on_gold.items() if call not in results}
    return results | observe_like_gold(observer, tree, remaining).calls


def _rank(calls: Sequence[FuzzedCall]) -> list[FuzzedCall]:
    """Sort calls: those that kill a mutant, take a new branch or try a constant, then each path and seed in turn."""
    kills = Counter[int]()
    uses = Counter[Hashable]()
    ranks = {}
    for fuzzed in calls:
        kills.update(fuzzed.kills)
        families = [(fuzzed.group, fuzzed.path, fuzzed.distance), (fuzzed.group, fuzzed.seed)]
        uses.update(families)
        if any(kills[mutant] <= _KILLERS_PER_MUTANT for mutant in fuzzed.kills):
            rank = 0.0
        elif fuzzed.distance == RECORDED and fuzzed.group != "target":
            rank = _RANK_OF_A_TESTED_CALL  # Unless it is a doc's example, a test already guards it.
        elif fuzzed.novel:
            rank = 0.5
        elif fuzzed.pointed:
            rank = 1.0
        else:
            counts = [uses[family] for family in families]
            rank = (min(counts) + max(counts) / 8) * _RANK_STEP[fuzzed.group]
            if not fuzzed.runs_the_change:
                rank *= 2
        ranks[fuzzed.call] = rank
    return sorted(calls, key=lambda fuzzed: ranks[fuzzed.call])


def within_cost(ranked: Sequence[FuzzedCallT], budget: float) -> list[FuzzedCallT]:
    """Take, in order, each call whose cost still fits in the budget."""
    chosen = []
    for fuzzed in ranked:
        if fuzzed.cost <= budget:
            chosen.append(fuzzed)
            budget -= fuzzed.cost
    return chosen


def store_inputs(blobs: Blobs, inputs: Sequence[Input]) -> str:
    """Store inputs as a blob, and return its name."""
    return blobs.put_json([drawn.model_dump(exclude_defaults=True) for drawn in inputs])


def load_inputs(blobs: Blobs, name: str) -> list[Input]:
    """Read the inputs that `store_inputs` wrote."""
    return [Input.model_validate(fields) for fields in blobs.get_json(name)]
