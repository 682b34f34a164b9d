"""The differential oracle: running the same calls on the starting tree, gold and a patched tree, and comparing them."""

import copy
from collections.abc import Iterable, Sequence

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.fuzzing.input_validity import STRETCHED
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.observing.scripts import is_script
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.witnesses import confirm_witness, explain, open_difference
from swe_flywheel.verifiers.oracle.expectations import Spec, describe_failure, read_spec
from swe_flywheel.verifiers.oracle.fuzzer import FuzzedCall, smaller_calls
from swe_flywheel.verifiers.oracle.inputs import Input, observe_like_gold
from swe_flywheel.verifiers.records import Doubt, Judgement, SealedCheck, unmet_checks

_INPUTS_CONFIRMED = 3
_SMALLER_CALLS_TRIED = 10


class Oracle:
    """Judges trees by their behaviour on a fixed list of inputs, whose results on gold are known.

    `accepted` are trees that a person called correct. Nothing that one of them does differently is required.
    """

    def __init__(
        self, context: TaskContext, inputs: Sequence[Input], accepted: Sequence[Tree] = (), spec: Spec | None = None
    ) -> None:
        self._context = context
        self._accepted = accepted
        self._observer = context.observer()
        self._spec = spec or read_spec(context)
        self._last_observed: tuple[Tree, dict[str, Observation]] | None = None
        self.inputs = list(inputs)
        binding = (drawn for drawn in inputs if not self._is_only_evidence(drawn))
        self.required_checks = {check.call: check for check in map(self._spec.expected_check, binding) if check}
        """What a right patch must do, by call. An input on which it is free has no entry."""
        for tree in accepted:
            met = self._observe(tree).keys() - {check.call for check in self.failed_checks(tree)}
            self.required_checks = {call: check for call, check in self.required_checks.items() if call in met}

    @property
    def reaches_the_change(self) -> bool:
        """Whether some input tells the starting tree from gold."""
        return any(drawn.changed_by_gold for drawn in self.inputs)

    @property
    def can_search(self) -> bool:
        """Whether a search for new inputs could give a witness."""
        return bool(self.inputs) and not self._context.verifier.only_advice

    def with_inputs(self, inputs: Sequence[Input]) -> "Oracle":
        """Return an oracle for the same task on other inputs."""
        return Oracle(self._context, inputs, self._accepted, self._spec)

    def under(self, context: TaskContext) -> "Oracle":
        """Return an oracle on the same inputs for another version of the task's verifier."""
        return Oracle(context, self.inputs, self._accepted)

    def restricted_to(self, inputs: Sequence[Input]) -> "Oracle":
        """Return a quicker oracle that runs only these of its inputs."""
        limited = copy.copy(self)
        limited.inputs = list(inputs)
        limited._last_observed = None
        return limited

    def with_calls(self, calls: Iterable[str], like: FuzzedCall | None = None) -> "Oracle":
        """Return an oracle on these calls, each of which runs in a process of its own.

        They take the traits of the input that they are `like`. Otherwise they count as possibly outside the contract.
        """
        like = like or FuzzedCall(call="", seed=0, group="near", distance=STRETCHED)
        traits = like.model_dump(include=set(FuzzedCall.model_fields) - {"call"})
        on_gold = self._observer.observe_gold(self._context.gold, [call for call in calls if not is_script(call)])
        on_start = self._observer.observe(self._context.start, list(on_gold)).calls
        inputs = [
            Input(**traits, call=call, start=on_start.get(call), gold=result.but(sensitive=True))
            for call, result in on_gold.items()
        ]
        return self.with_inputs(inputs)

    def compare(self, candidate: Tree, shrink: bool = False, objects: bool = False) -> Judgement | Doubt | None:
        """Compare a tree with gold. Return a witness that it is wrong, or a difference that it may be free to make.

        None means that no difference was found, which proves nothing. With `shrink`, the witness is cut down, and
        confirmed in a process of its own. With `objects`, a difference in one of the project's objects counts too.
        """
        results = self._observe(candidate)
        ran = [drawn for drawn in self.inputs if drawn.call in results]
        ran.sort(key=lambda drawn: (not drawn.gold.plain, drawn.distance >= STRETCHED, len(drawn.call)))
        checks = {check.call: check for check in self.failed_checks(candidate)}
        failed = [drawn for drawn in ran if drawn.call in checks and not checks[drawn.call].reports]
        if failed and not shrink:
            clearest, result = failed[0], results[failed[0].call]
            evidence = f"{describe_failure(clearest, result)}:\n{_show_results(clearest, result)}"
            return Judgement(label="wrong", source="oracle", evidence=evidence, witness=checks[clearest.call])
        if failed and (judgement := self._shrink_and_confirm(candidate, failed)):
            return judgement
        scripts = [checks[drawn.call] for drawn in ran if drawn.call in checks and checks[drawn.call].reports]
        if scripts and (judgement := confirm_witness(self._context, candidate, scripts, results)):
            return judgement
        for drawn in (*failed, *ran):
            result = results[drawn.call]
            if self._is_only_evidence(drawn) and drawn.check and not drawn.check.accepts(result):
                return Doubt(kind="differs from gold", evidence=explain(drawn.check, result), witness=drawn.check)
            if drawn.gold.reports and (doubt := open_difference(drawn, result)):
                return doubt
            if (drawn.gold.plain or objects) and not agrees(drawn.gold.without_side_effects(), result):
                is_open = self._spec.leaves_open(drawn)
                witness = None if is_open else SealedCheck(call=drawn.call, expected=drawn.gold.without_side_effects())
                return Doubt(kind="differs from gold", evidence=_show_results(drawn, result), witness=witness)
        if len(ran) < len(self.inputs):
            return Doubt(kind="differs from gold", evidence="the run ended before every call had its turn")
        return None

    def failed_checks(self, candidate: Tree) -> list[SealedCheck]:
        """Run the inputs on a tree, and list the required checks that it fails."""
        return unmet_checks(self.required_checks.values(), self._observe(candidate))

    def _is_only_evidence(self, drawn: Input) -> bool:
        """Say whether an input can raise a doubt but prove nothing, because the advisor's scripts outrank it."""
        return not drawn.is_advice and self._context.verifier.prefers_advice_to(drawn.check)

    def _shrink_and_confirm(self, candidate: Tree, failed: list[Input]) -> Judgement | None:
        """Run smaller forms of the first failed input, and a few like it, each alone. None if they then pass."""
        first = failed[0]
        start, gold = self._context.start, self._context.gold
        smaller = smaller_calls(self._observer, gold, find_focus(start, gold), first.call)
        stride = 1 + len(smaller) // _SMALLER_CALLS_TRIED
        similar = [drawn.call for drawn in failed if drawn.group == first.group]
        isolated = self.with_calls([*smaller[::-stride], *similar[:_INPUTS_CONFIRMED]], like=first)
        judgement = isolated.compare(candidate)
        # A cut may have left the contract, so what is sealed is an input as it was drawn.
        uncut = [check for check in isolated.failed_checks(candidate) if check.call in similar]
        if uncut and isinstance(judgement, Judgement):
            return judgement.but(witness=uncut[0], shrunk=judgement.witness)
        return None

    def _observe(self, tree: Tree) -> dict[str, Observation]:
        """Run the inputs on a tree, unless it is the tree that they last ran on."""
        if self._last_observed is None or self._last_observed[0] != tree:
            on_gold = {drawn.call: drawn.gold for drawn in self.inputs}
            self._last_observed = tree, observe_like_gold(self._observer, tree, on_gold).calls
        return self._last_observed[1]


def _show_results(drawn: Input, result: Observation) -> str:
    """Write an input's call, with a comment on what the patch, gold and the starting tree do."""
    on_start = f"; the starting tree {drawn.start.describe()}" if drawn.start else ""
    return f"{drawn.call}\n# the patch {result.describe()}; gold {drawn.gold.describe()}{on_start}"
