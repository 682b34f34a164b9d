"""The differential oracle: the same calls on the starting tree, gold and a candidate."""

import ast
from typing import NamedTuple

from swe_flywheel.environments.observations import Observation, agrees
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.environments.syntax import changed_functions
from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.settings import Kind
from swe_flywheel.verifiers.baselines import load_recording
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.records import Judgement, SealedCheck
from swe_flywheel.verifiers.sealing import calls_of
from swe_flywheel.verifiers.variations import Variations

_KNOWN_CALLS = 600


class Input(NamedTuple):
    call: str
    on_target: bool
    """It is, or was varied from, a call whose value a target test asserts on."""
    recorded: bool
    start: Observation | None
    gold: Observation

    @property
    def changed_by_gold(self) -> bool:
        return self.start is not None and not agrees(self.gold, self.start)


def reading(kind: Kind, one: Input, candidate: Observation) -> str | None:
    """What a candidate's result proves. None if it agrees with gold, or if it is free to differ."""
    if agrees(one.gold, candidate) or candidate.kind.startswith("gives"):
        return None
    # A commit's gold is one fix among many: its objects and its side effects on other inputs are its own.
    original = restores_the_original(kind)
    if not original and not (one.gold.plain and one.start):
        return None
    if one.start and not one.changed_by_gold:
        return "a regression"
    if one.start and agrees(one.start, candidate):
        return "the fix is incomplete" if original or one.on_target else None
    return "it differs from the original code" if original else None


class Oracle:
    def __init__(self, grader: Grader, seed: str) -> None:
        """Another `seed` gives other inputs. Every search is bounded by counts, so it is repeatable."""
        self._kind, self._observer = grader.case.task.kind, grader.case.observer(grader.home)
        calls = _draw_calls(grader, seed)
        gold = self._observer.observe_gold(grader.gold, list(calls))
        start = self._observer.observe(grader.start, list(gold)).calls
        self.inputs = [Input(call, *calls[call], start.get(call), seen) for call, seen in gold.items()]

    @property
    def reaches_the_change(self) -> bool:
        return any(one.changed_by_gold for one in self.inputs)

    def witness(self, candidate: Tree) -> Judgement | None:
        """The shortest call that proves the candidate wrong. Finding none proves nothing."""
        seen = self._observer.observe(candidate, [one.call for one in self.inputs]).calls
        for one in sorted(self.inputs, key=lambda one: (not one.gold.plain, len(one.call))):
            if one.call in seen and (proof := reading(self._kind, one, seen[one.call])):
                start = f"; the starting tree {one.start.told()}" if one.start else ""
                evidence = f"{proof}:\n{one.call}\n# the patch {seen[one.call].told()}; gold {one.gold.told()}{start}"
                witness = SealedCheck(call=one.call, expected=one.gold)
                return Judgement(label="wrong", source="oracle", evidence=evidence, witness=witness)
        return None


def _draw_calls(grader: Grader, seed: str) -> dict[str, tuple[bool, bool]]:
    """Calls of the target tests and of others that run the change, their variations, and a few from afar."""
    verifier, budget = grader.case.verifier, grader.home.settings.audit.inputs
    recording, chance = load_recording(grader.home, verifier.baseline), seeded(verifier.task, seed)
    functions = changed_functions(grader.start, grader.gold)
    places = {(path, function.lines.start) for path, function in functions}
    changed = {index for index, place in enumerate(recording.functions) if place in places}
    others = grader.case.pass_to_pass(grader.home)
    near = [
        test for test in others if test in recording.tests and not changed.isdisjoint(recording.tests[test].functions)
    ]
    on_target, nearby, anywhere = (
        [call for call in calls_of(recording, tests, limit) if call.role != "assertion"]
        for tests, limit in (
            (verifier.fail_to_pass, budget // 4),
            (near, budget // 8),
            (others, _KNOWN_CALLS),
        )
    )
    seeds = {call.code: False for call in nearby} | {call.code: call.role == "asserted" for call in on_target}
    afar = chance.sample(anywhere, min(len(anywhere), budget // 10))
    calls = {call.code: (False, True) for call in afar} | {code: (flag, True) for code, flag in seeds.items()}
    numbers = [node.value for _, f in functions for node in ast.walk(f.node) if isinstance(node, ast.Constant)]
    constants = [number for number in numbers if isinstance(number, int | float)]
    variations = Variations([*seeds, *(call.code for call in anywhere)], constants)
    for _ in range(4 * budget if seeds else 0):
        if len(calls) < budget:
            code = chance.choice(list(seeds))
            varied = variations.vary(code, chance)
            varied = variations.vary(varied, chance) if chance.random() < 0.3 else varied
            calls.setdefault(varied, (seeds[code], False))
    return calls
