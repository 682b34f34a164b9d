"""The oracle's inputs: drawn from seeds, ranked by what they add, and run on gold and the starting tree."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.execution.run_calls import Observation, Observed, Observer, agrees
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.fuzzing.input_validity import RECORDED
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.oracle.fuzzer import Explored, explore
from swe_flywheel.verifiers.oracle.seeds import gather_seeds

E = TypeVar("E", bound=Explored)
_TURNS = {"target": 1.0, "near": 2.0, "around": 3.0}
"""How long each group waits between two of its inputs."""
_KILLERS, _EVENTS_PER_INPUT, _REPEAT_WAIT = 2, 2000, 30.0


class Input(Explored):
    start: Observation | None
    gold: Observation

    @property
    def changed_by_gold(self) -> bool:
        return self.start is not None and not agrees(self.gold, self.start)


def draw_inputs(grader: Grader, seed: str, against: Tree | None = None) -> list[Input]:
    """The most telling first. Another `seed` gives other inputs. They lean to where `against` is not gold."""
    if not Roles(grader.case.environment.recipe).python:
        return []
    observer, budget = grader.case.observer(grader.home), grader.home.settings.audit.inputs
    focus, chance = find_focus(grader.start, grader.gold), seeded(grader.case.task.id, seed)
    focus = focus.widened(find_focus(against, grader.gold)) if against else focus
    seeds = gather_seeds(grader, focus, chance)
    found = explore(observer, grader.gold, focus, seeds, budget, chance)
    chosen = within_cost(_ranked(found)[:budget], _EVENTS_PER_INPUT * budget)
    gold = observer.observe_gold(grader.gold, [one.call for one in chosen], alone=False)
    start = _observe_past_hangs(observer, grader.start, gold)
    return [
        Input(**one.model_dump(), start=start.get(one.call), gold=gold[one.call]) for one in chosen if one.call in gold
    ]


def observe_like_gold(observer: Observer, tree: Tree, gold: dict[str, Observation]) -> Observed:
    """In one process, but for the calls that gold showed to need their own."""
    alone = [call for call, seen in gold.items() if seen.sensitive]
    return observer.observe(tree, alone, [call for call, seen in gold.items() if not seen.sensitive])


def _observe_past_hangs(observer: Observer, tree: Tree, gold: dict[str, Observation]) -> dict[str, Observation]:
    seen = observe_like_gold(observer, tree, gold).calls
    rest = {call: one for call, one in gold.items() if call not in seen}
    return seen | (observe_like_gold(observer, tree, rest).calls if seen else {})


def _ranked(found: Sequence[Explored]) -> list[Explored]:
    """What kills a mutant or takes a new branch, and then each path, each seed and each group in turn."""
    kills, turns, waits = Counter[int](), Counter[object](), {}
    for one in found:
        kills.update(one.kills)
        kinds = [(one.group, one.path, one.distance), (one.group, one.seed)]
        turns.update(kinds)
        if any(kills[mutant] <= _KILLERS for mutant in one.kills):
            waits[one.call] = 0.0
        elif one.distance == RECORDED and one.group != "target":
            waits[one.call] = _REPEAT_WAIT  # Unless it is a doc's example, a test already guards it.
        else:
            turn = min(turns[kind] for kind in kinds) + max(turns[kind] for kind in kinds) / 8
            waits[one.call] = (
                0.5
                if one.novel
                else 1.0
                if one.pointed
                else turn * _TURNS[one.group] * (1 if one.runs_the_change else 2)
            )
    return sorted(found, key=lambda one: waits[one.call])


def within_cost(ranked: Sequence[E], events: float) -> list[E]:
    chosen = []
    for one in ranked:
        if one.cost <= events:
            chosen.append(one)
            events -= one.cost
    return chosen


def store_inputs(blobs: Blobs, inputs: Sequence[Input]) -> str:
    return blobs.put_json([one.model_dump(exclude_defaults=True) for one in inputs])


def load_inputs(blobs: Blobs, name: str) -> list[Input]:
    return [Input.model_validate(one) for one in blobs.get_json(name)]
