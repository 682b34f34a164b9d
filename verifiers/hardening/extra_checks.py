"""Sealing gold's specified behaviour on inputs that no test has, and unsealing what a right patch fails."""

import itertools
from collections.abc import Iterable, Sequence

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.verifiers import records
from swe_flywheel.verifiers.grading.cases import load_pins
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import noting, store_pins
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.oracle.inputs import within_cost
from swe_flywheel.verifiers.records import SealedCheck, Verifier

# Pins may add about a third to the time of a grade. See `guest.tracing` for the unit of cost.
_COST_PER_SUITE_SECOND, _COST_OF_A_RUN, _LEAST_COST = 900_000, 500_000, 150_000
_ALONE, _ROUNDS, _GUESSABLE = 4, 3, 8


def first_pins(verifier: Verifier, oracle: Oracle) -> list[SealedCheck]:
    """In the oracle's order, but with what gold changes well ahead."""
    demanded = [(rank, one) for rank, one in enumerate(oracle.inputs) if one.call in oracle.demands]
    demanded.sort(key=lambda pair: pair[0] / (4 if pair[1].changed_by_gold else 1))
    alone = [one for _, one in demanded if one.gold.sensitive and oracle.demands[one.call].expected][:_ALONE]
    ranked = [one for _, one in demanded if not one.gold.sensitive or one in alone]
    first = [one for one in ranked if oracle.demands[one.call].unlike][:4]
    suite_seconds = (verifier.baseline.cpu_seconds - 5) / 4
    cost = _COST_PER_SUITE_SECOND * suite_seconds - (0 if verifier.sealed else _COST_OF_A_RUN)
    chosen = {one.call for one in (*first, *within_cost(ranked, max(cost, _LEAST_COST)))}
    return [check for call, check in oracle.demands.items() if call in chosen]


def with_pins(grader: Grader, checks: Sequence[SealedCheck], what: str) -> Verifier:
    """Only those that gold passes when they run as grading runs them."""
    case, known = grader.case, {one.call for one in grader.case.sealed_checks(grader.home)}
    new = [check for check in checks if check.call not in known]
    for _ in range(_ROUNDS):
        pinned = case.verifier.but(pins=(*case.verifier.pins, *store_pins(grader.home.blobs, new)))
        if new and not (missed := grader.missed_by_gold(pinned.pins[-1])):
            # One bare true or false can be guessed. Several cannot, without knowing which call is which.
            telling = [check.expected for check in new if check.unlike and check.expected]
            guessable = len(telling) < _GUESSABLE and all(
                one.form in (0, 1, None) and not one.printed for one in telling
            )
            return noting(pinned.but(forgeable=pinned.forgeable and guessable), f"sealed {len(new)} {what}")
        new = [check for check in new if check.call not in missed]
    return case.verifier


def without_missed(grader: Grader, tree: Tree, whose: str, sealed_too: bool) -> Verifier:
    """Unseal the pins that a right patch fails, and with `sealed_too` the witnesses and first checks."""
    verifier, blobs = grader.case.verifier, grader.home.blobs
    groups = [load_pins(blobs, name) for name in verifier.pins]
    missed = _missed(grader, tree, verifier.sealed, groups)
    sealed = [check for check in verifier.sealed if not (sealed_too and check.call in missed)]
    kept = [[check for check in group if check.call not in missed] for group in groups]
    if not (count := len(verifier.sealed) - len(sealed) + sum(map(len, groups)) - sum(map(len, kept))):
        return verifier
    pins = tuple(name for group in kept for name in store_pins(blobs, group))
    return noting(verifier.but(sealed=sealed, pins=pins), f"unsealed {count} calls that {whose} fails")


def marked_if_forgeable(grader: Grader) -> Verifier:
    """Mark the verifier if the unfixed code passes every sealed check, since nothing then stops a forged report."""
    verifier = grader.case.verifier
    groups = [load_pins(grader.home.blobs, name) for name in verifier.pins]
    if verifier.forgeable or _missed(grader, grader.graded_tree(b""), verifier.sealed, groups):
        return verifier
    return noting(verifier.but(forgeable=True), "marked as forgeable: the unfixed code passes every sealed check")


def _missed(
    grader: Grader, tree: Tree, sealed: Iterable[SealedCheck], pins: Sequence[Sequence[SealedCheck]]
) -> set[str]:
    seen = grader.observe(tree, sealed, *pins).calls
    failed = {check.call for group in (sealed, *pins) for check in records.missed(group, seen)}
    return failed | {one.call for one in itertools.chain(sealed, *pins) if one.call not in seen}
