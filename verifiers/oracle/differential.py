"""The differential oracle: the same calls on the starting tree, gold and a candidate."""

import copy
from collections.abc import Iterable, Sequence

from swe_flywheel.environments.analysis.changed_code import find_focus, messages, new_names
from swe_flywheel.environments.execution.run_calls import Observation, agrees
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.guest.fuzzing.input_validity import STRETCHED
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.statements.commit_summary import texts
from swe_flywheel.verifiers import records
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.oracle.expectations import Spec, reading, words_of
from swe_flywheel.verifiers.oracle.fuzzer import Explored, smaller_calls
from swe_flywheel.verifiers.oracle.inputs import Input, observe_like_gold
from swe_flywheel.verifiers.records import Doubt, Judgement, SealedCheck

_CONFIRMED, _SHRUNK = 3, 10


class Oracle:
    def __init__(
        self, grader: Grader, inputs: Sequence[Input], accepted: Sequence[Tree] = (), terms: Spec | None = None
    ) -> None:
        """`accepted` are trees that a person called correct. What they do differently is not demanded."""
        self._grader, self._accepted = grader, accepted
        self._observer, self.inputs = grader.case.observer(grader.home), list(inputs)
        self._last: tuple[Tree, dict[str, Observation]] | None = None
        self._terms = terms or _terms_of(grader)
        self.demands = {one.call: check for one in inputs if (check := self._terms.expected_check(one))}
        for tree in accepted:
            met = self._observe(tree).keys() - {check.call for check in self.missed(tree)}
            self.demands = {call: one for call, one in self.demands.items() if call in met}

    @property
    def reaches_the_change(self) -> bool:
        return any(one.changed_by_gold for one in self.inputs)

    def on(self, inputs: Sequence[Input]) -> "Oracle":
        return Oracle(self._grader, inputs, self._accepted, self._terms)

    def first(self, count: int) -> "Oracle":
        """A quicker one, on the most telling inputs."""
        fewer = copy.copy(self)
        fewer.inputs, fewer._last = self.inputs[:count], None
        return fewer

    def on_calls(self, calls: Iterable[str], like: Explored | None = None) -> "Oracle":
        """Each in a process of its own. Unless they are `like` a known input, nothing vouches for them."""
        like = like or Explored(call="", seed=0, group="near", distance=STRETCHED, tested_lines=False)
        gold = self._observer.observe_gold(self._grader.gold, list(calls))
        start = self._observer.observe(self._grader.start, list(gold)).calls
        about = like.model_dump(include=set(Explored.model_fields) - {"call"})
        alone = {call: seen.but(sensitive=True) for call, seen in gold.items()}
        return self.on([Input(**about, call=call, start=start.get(call), gold=seen) for call, seen in alone.items()])

    def compare(self, candidate: Tree, shrink: bool = False, objects: bool = False) -> Judgement | Doubt | None:
        """A witness that the candidate is wrong, or a difference that it may be free to make. None proves nothing.

        With `shrink`, the witness is cut down, and confirmed in a process of its own. With `objects`, a
        difference in an object counts as one too.
        """
        seen = self._observe(candidate)
        inputs = [one for one in self.inputs if one.call in seen]
        inputs.sort(key=lambda one: (not one.gold.plain, one.distance >= STRETCHED, len(one.call)))
        checks = {check.call: check for check in self.missed(candidate)}
        missed = [one for one in inputs if one.call in checks]
        if missed and shrink and isinstance(found := self._shrunk(candidate, missed), Judgement):
            return found
        if missed and not shrink:
            one = missed[0]
            evidence = f"{reading(self._terms.kind, one, seen[one.call])}:\n{_told(one, seen[one.call])}"
            return Judgement(label="wrong", source="oracle", evidence=evidence, witness=checks[one.call])
        for one in (*missed, *inputs):
            if (one.gold.plain or objects) and not agrees(one.gold.bare(), seen[one.call]):
                witness = None if self._terms.leaves_open(one) else SealedCheck(call=one.call, expected=one.gold.bare())
                return Doubt(kind="differs from gold", evidence=_told(one, seen[one.call]), witness=witness)
        if len(inputs) < len(self.inputs):
            return Doubt(kind="differs from gold", evidence="the run ended before every call had its turn")
        return None

    def missed(self, candidate: Tree) -> list[SealedCheck]:
        return records.missed(self.demands.values(), self._observe(candidate))

    def _shrunk(self, candidate: Tree, missed: list[Input]) -> Judgement | Doubt | None:
        first, gold = missed[0], self._grader.gold
        smaller = smaller_calls(self._observer, gold, find_focus(self._grader.start, gold), first.call)
        smaller = smaller[:: -1 - len(smaller) // _SHRUNK]
        alike = [one.call for one in missed if (one.group, one.tested_lines) == (first.group, first.tested_lines)]
        confirmed = self.on_calls([*smaller, *alike[:_CONFIRMED]], like=first)
        if self.demands[first.call].accepts(self._observe(candidate)[first.call]):  # It is one of many strays.
            confirmed.demands = {call: check.but(lenient=False) for call, check in confirmed.demands.items()}
        found = confirmed.compare(candidate)
        # A cut may have left the contract, so what is sealed is an input as it was drawn.
        whole = [check for check in confirmed.missed(candidate) if check.call in alike]
        return found.but(witness=whole[0], shrunk=found.witness) if whole and isinstance(found, Judgement) else None

    def _observe(self, tree: Tree) -> dict[str, Observation]:
        if self._last is None or self._last[0] != tree:
            self._last = (
                tree,
                observe_like_gold(self._observer, tree, {one.call: one.gold for one in self.inputs}).calls,
            )
        return self._last[1]


def _terms_of(grader: Grader) -> Spec:
    start, gold, statement = grader.start, grader.gold, grader.case.verifier.statement
    wording = {one for path in source_changes(start, gold) for one in messages(content(gold, path))}
    # Not the recorded calls: they can reach an object by a name that no test uses.
    tested = [texts(gold, sorted({test.partition("::")[0] for test in grader.case.verifier.fail_to_pass}))]
    # What the agent has to write afresh is described in the checkout.
    described = texts(start, [grader.case.task.focus.partition("::")[0]]) if not grader.case.task.is_historical else ""
    untold = new_names(start, gold) - words_of("\n".join([statement, described, *tested]))
    return Spec(grader.case.task.kind, statement, [one for one in wording if one not in statement], frozenset(untold))


def _told(one: Input, candidate: Observation) -> str:
    start = f"; the starting tree {one.start.told()}" if one.start else ""
    return f"{one.call}\n# the patch {candidate.told()}; gold {one.gold.told()}{start}"
