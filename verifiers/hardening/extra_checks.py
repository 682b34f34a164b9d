"""Adding pins, which seal gold's specified behaviour on inputs that no test has, and removing those that are unfair."""

import itertools
from collections.abc import Callable, Sequence

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.fuzzing.input_validity import STRETCHED
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.verifiers.baselines.measurement import gold_cpu_seconds
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.hardening.edits import store_pins, with_notes
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.oracle.forgery import is_forgeable
from swe_flywheel.verifiers.oracle.inputs import within_cost
from swe_flywheel.verifiers.records import SealedCheck, Verifier, unmet_checks

# Pins may add about a third to the time of a grade. Costs are in the unit of `FuzzedCall.cost`.
_COST_PER_SUITE_SECOND = 900_000
_COST_OF_A_SANDBOX = 500_000
_SMALLEST_BUDGET = 150_000

_CHANGED_INPUT_PRIORITY = 4
_MOST_PINS_RUN_ALONE = 4
_PINS_BEYOND_BUDGET = 4
_FIRM_PINS = 6
_GOLD_TRIES = 3


def choose_first_pins(context: TaskContext, oracle: Oracle) -> list[SealedCheck]:
    """Choose the oracle's checks that a verifier's first hardening seals. Observed tests have a budget of their own."""
    seconds = context.home.settings.audit.pin_seconds
    observed: list[SealedCheck] = []
    for drawn in oracle.inputs:
        check = oracle.required_checks.get(drawn.call)
        if check and check.reports and not drawn.is_advice and (drawn.seconds <= seconds or not observed):
            observed.append(check)
            seconds -= drawn.seconds
    return [*_affordable_calls(context.verifier, oracle, restores_the_original(context.task.kind)), *observed]


def advised_pins(oracle: Oracle) -> list[SealedCheck]:
    """List the checks of the advisor's scripts. They are few, and are sealed whatever they cost."""
    checks = (oracle.required_checks.get(drawn.call) for drawn in oracle.inputs if drawn.is_advice)
    return [check for check in checks if check]


def _affordable_calls(verifier: Verifier, oracle: Oracle, gold_is_the_original: bool) -> list[SealedCheck]:
    """Choose as many of the oracle's calls as fit in a budget.

    They are taken in the oracle's order, with the inputs whose result gold changes well ahead. A few that the
    starting tree fails are taken whatever they cost.
    """
    checks = {call: check for call, check in oracle.required_checks.items() if not check.reports}
    ranks = [
        (rank / _CHANGED_INPUT_PRIORITY if drawn.changed_by_gold else rank, drawn)
        for rank, drawn in enumerate(oracle.inputs)
        if drawn.call in checks
    ]
    ranked = [drawn for _, drawn in sorted(ranks, key=lambda pair: pair[0])]
    run_alone = [drawn for drawn in ranked if drawn.gold.sensitive and checks[drawn.call].expected]
    affordable = [drawn for drawn in ranked if not drawn.gold.sensitive or drawn in run_alone[:_MOST_PINS_RUN_ALONE]]
    showing_the_bug = [drawn for drawn in affordable if checks[drawn.call].unlike][:_PINS_BEYOND_BUDGET]
    chosen = {drawn.call for drawn in (*showing_the_bug, *within_cost(affordable, _pin_budget(verifier)))}
    # A forger would refuse every input that a patch may refuse, so the most ordinary ones have to be answered.
    ordinary = (drawn.call for drawn in affordable if checks[drawn.call].unlike and drawn.distance <= STRETCHED)
    firm = set(itertools.islice(ordinary, _FIRM_PINS if gold_is_the_original else 0))
    return [
        check.but(may_refuse=False) if call in firm else check
        for call, check in checks.items()
        if call in chosen | firm
    ]


def _pin_budget(verifier: Verifier) -> float:
    budget = _COST_PER_SUITE_SECOND * gold_cpu_seconds(verifier.baseline)
    if not verifier.sealed:  # Grading does not yet start a sandbox for calls.
        budget -= _COST_OF_A_SANDBOX
    return max(budget, _SMALLEST_BUDGET)


def with_pins(grader: Grader, checks: Sequence[SealedCheck], description: str) -> Verifier:
    """Return the grader's verifier with a new group of pins: those checks that gold passes when run as in grading."""
    verifier = grader.case.verifier
    already_sealed = {(check.call, *check.reports) for check in grader.case.sealed_checks(grader.home)}
    pins = [check for check in checks if (check.call, *check.reports) not in already_sealed]
    for _ in range(_GOLD_TRIES):
        if not pins:
            break
        (blob,) = store_pins(grader.home.blobs, pins)
        failed = grader.pins_failed_by_gold(blob)
        if not failed:
            pinned = verifier.but(pins=(*verifier.pins, blob))
            return with_notes(pinned, f"sealed {len(pins)} {description}")
        pins = [pin for pin in pins if pin.call not in failed]
    return verifier


def without_calls_failed_by(context: TaskContext, tree: Tree, whose: str, sealed_too: bool) -> Verifier:
    """Return the verifier without the pins that a correct tree fails. `whose` names that tree in the note.

    With `sealed_too`, the witnesses and the first version's sealed checks that it fails go as well.
    """
    failed = _failed_calls(context, tree)
    return without_checks(context, lambda check: check.call in failed, f"that {whose} fails", sealed_too)


def without_earlier_guesses(context: TaskContext) -> Verifier:
    """Return the verifier without the pins by which an earlier release required gold's new results.

    Those that have evidence by today's rules are drawn again.
    """
    if restores_the_original(context.task.kind):
        return context.verifier
    return without_checks(context, _is_a_guess, "that an earlier release required", sealed_too=False)


def _is_a_guess(pin: SealedCheck) -> bool:
    return pin.unlike is not None or pin.lenient or pin.is_generalised


def without_checks(
    context: TaskContext, is_unfair: Callable[[SealedCheck], bool], which: str, sealed_too: bool = True
) -> Verifier:
    """Return the verifier without its unfair pins and sealed checks. `which` describes them, after the word "calls"."""
    verifier = context.verifier
    groups = context.pin_groups()
    sealed = [check for check in verifier.sealed if not (sealed_too and is_unfair(check))]
    kept_groups = [[pin for pin in group if not is_unfair(pin)] for group in groups]
    removed = len(verifier.sealed) - len(sealed) + sum(map(len, groups)) - sum(map(len, kept_groups))
    if not removed:
        return verifier
    pins = tuple(blob for group in kept_groups for blob in store_pins(context.home.blobs, group))
    return with_notes(verifier.but(sealed=sealed, pins=pins), f"unsealed {removed} calls {which}")


def with_forgeability(context: TaskContext) -> Verifier:
    """Decide again whether a forger could pass the verifier, and note it if no other change would tell."""
    verifier = context.verifier
    forgeable = is_forgeable(context, _failed_calls(context, context.graded_tree(b"")))
    if forgeable and not verifier.forgeable:
        return with_notes(verifier.but(forgeable=True), "marked as forgeable: every sealed answer could be guessed")
    if verifier.forgeable and not (forgeable or verifier.changes):
        return with_notes(verifier.but(forgeable=False), "no longer marked as forgeable")
    return verifier.but(forgeable=forgeable)


def _failed_calls(context: TaskContext, tree: Tree) -> set[str]:
    """Run all of the verifier's sealed calls and pins on a tree, and return those that fail or do not run."""
    groups = [context.verifier.sealed, *context.pin_groups()]
    results = CheckRunner(context).observe(tree, *groups).calls
    failed = {check.call for group in groups for check in unmet_checks(group, results)}
    return failed | {check.call for check in itertools.chain(*groups) if check.call not in results}
