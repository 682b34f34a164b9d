"""Deciding what a patch can fairly be held to in one variant of a test. Gold is evidence, not the specification."""

import json
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, cast

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.calls.canonical import Canonicalizer
from swe_flywheel.environments.guest.rules.expectations import is_like, is_refusal, meets
from swe_flywheel.environments.observing.assertions import Claim, ClaimRelation
from swe_flywheel.environments.observing.scripts import line_of, relation_in, statement_of
from swe_flywheel.verifiers.oracle.amplification.literals import Kind
from swe_flywheel.verifiers.oracle.amplification.variations import Variant
from swe_flywheel.verifiers.records import Evidence, Expectation, SealedCheck

Reports = Mapping[str, Observation]

_PRIVATE_NAME = re.compile(r"(?<![\w'\"])_(?!flywheel|_)\w+")
_MAY_BE_INVALID: frozenset[Kind] = frozenset({"none", "type"})
"""Variations that may leave a function's contract, so that a patch is free to reject the input."""
_SUCCESS = Observation(kind="returns")
_INNER_TOLERANCE = 1e-3


class Behaviour(NamedTuple):
    """A variant, and what it reports on gold and on the starting tree."""

    variant: Variant
    gold: Reports
    """Only what two runs agree on."""
    start: Reports
    changed_lines: frozenset[tuple[str, int]] = frozenset()
    raising_lines: frozenset[tuple[str, int]] = frozenset()
    passed_on: frozenset[int] = frozenset()
    """The variant's lines at which the changed functions last met an exception from another file."""
    features: frozenset[int] = frozenset()
    """The branches that it takes through the changed functions, and the shapes of their variables."""

    def is_changed(self, key: str) -> bool:
        """Say whether gold changes a report."""
        return key in self.gold and not (key in self.start and is_like(self.gold[key], self.start[key]))


class Rules(NamedTuple):
    """What a task specifies."""

    gold_is_the_original: bool
    statement: str
    open_wording: Collection[str]
    """Messages in gold that the statement does not give."""
    unstated_names: frozenset[str]
    """Names that gold brings in, and that neither the statement nor a target test has."""
    tested_lines: frozenset[tuple[str, int]]
    """The changed lines that the target tests run."""
    names_in_the_change: frozenset[str]
    """The words of the changed code. Of the private names that a target uses, a patch may lack only these."""
    changed_options: frozenset[str] = frozenset()
    """The keyword arguments, as `name=value`, with which a target shows the change, and which the statement names."""

    def check_for(self, behaviour: Behaviour, seed: Behaviour) -> SealedCheck | None:
        """Return the check that a right patch must pass on a variant, or None if it is free to do anything."""
        variant, reports = behaviour.variant, {}
        gained = options_in(variant.script) - options_in(variant.seed.script)
        if not (self.gold_is_the_original or variant.seed.is_target or self.changed_options.isdisjoint(gained)):
            return None  # It has become a case of the fault, which gold may have left as it was.
        unstated = self.unstated_names - words_in(variant.seed.script)
        optional = words_in(variant.script) - words_in(self.statement)
        if variant.seed.is_target:
            optional -= words_in(variant.seed.script) - self.names_in_the_change
        for key, gold in behaviour.gold.items():
            line, start = statement_of(variant.script, key), behaviour.start.get(key)
            is_open = not unstated.isdisjoint(words_in(line))
            if expectation := None if is_open else self._expectation(behaviour, seed, key):
                is_new = start is None or not meets(expectation, start)
                is_private = not optional.isdisjoint(private_names(line))
                if expectation.evidence == "generalised" and _may_be_refused(behaviour, seed, start):
                    expectation = expectation.but(may_refuse=True)
                reports[key] = expectation.but(is_new=is_new, is_private=is_private)
            elif not _only_looks(line) and (is_open or gold.kind == "raises" or not start or start.kind == "raises"):
                break  # What follows depends on what a patch chooses to do here.
        if not any(expectation.is_telling for expectation in reports.values()):
            return None
        may_refuse = not _MAY_BE_INVALID.isdisjoint(variant.kinds)
        check = SealedCheck(call=variant.script, expected=None, reports=reports, may_refuse=may_refuse)
        if check.accepts(Observation(kind="reports", reports=dict(behaviour.start))):  # As a refusal.
            return check.but(reports={key: each.but(is_new=False) for key, each in reports.items()})
        return check

    def check_as_ruled(self, behaviour: Behaviour, lines: Collection[int]) -> SealedCheck | None:
        """Return the check that requires gold's results on the lines that the advisor ruled decided, if any."""
        script, reports = behaviour.variant.script, {}
        if private_names(script) or not self.unstated_names.isdisjoint(re.findall(r"(?<=\.)\w+|\w+(?==[^=])", script)):
            return None
        for key, gold in behaviour.gold.items():
            is_new = behaviour.is_changed(key)
            if line_of(key) in lines and (expectation := self._as_gold(gold, "stated" if is_new else "unchanged")):
                reports[key] = expectation.but(is_new=is_new)
        return SealedCheck(call=script, expected=None, reports=reports) if reports else None

    def _expectation(self, behaviour: Behaviour, seed: Behaviour, key: str) -> Expectation | None:
        """Decide what one report must be, by the evidence for it."""
        gold, place = behaviour.gold[key], behaviour.variant.place_of(key)
        original, symptom, claim = seed.gold.get(place), seed.start.get(place), _claim_at(seed, place)
        raises_as_asserted = relation_in(key) == "raises" and original is not None and is_like(original, gold)
        if gold.kind == "equals everything" or (gold.kind == "raises" and not (gold.deliberate or raises_as_asserted)):
            return None
        is_incidental = gold.kind == "raises" and not raises_as_asserted and line_of(key) in behaviour.passed_on
        if is_incidental and not self.gold_is_the_original:  # Another fix need not make the call that raises it.
            return None
        if not behaviour.is_changed(key):
            shows_the_symptom = seed.is_changed(place) and symptom is not None and is_like(symptom, gold)
            if shows_the_symptom:  # A fuller fix than gold is right too.
                return None
            is_worded = raises_as_asserted and claim and claim.message in gold.shown and self._states(claim.message)
            expectation = self._as_gold(gold, "unchanged")
            if is_worded and claim and claim.message not in behaviour.start[key].shown:
                return expectation.but(message=claim.message, evidence=_evidence_of_a_target(behaviour))
            return expectation
        if self.gold_is_the_original and (behaviour.variant.kinds or not (claim and seed.variant.seed.is_target)):
            return self._as_gold(gold, "original")
        if not (seed.variant.seed.is_target and original and behaviour.changed_lines <= self.tested_lines):
            return _survival(behaviour, key)
        if "noise" in behaviour.variant.kinds:  # What gold makes of a damaged text is an accident of its method.
            return _survival(behaviour, key)
        before = behaviour.start.get(key)
        if before and before.kind == "raises" and not (symptom and is_like(symptom, before)):
            return None  # The input has a fault that the test's had not, and a patch may meet that one first.
        evidence = _evidence_of_a_target(behaviour)
        if gold.kind == "raises" and not raises_as_asserted:
            # If the starting tree raises too, gold may only have got a little further, and a fuller fix succeeds.
            worked = key in behaviour.start and behaviour.start[key].kind != "raises"
            return self._as_gold(gold, evidence) if behaviour.changed_lines and worked else None
        if gold.kind != "raises" and not behaviour.raising_lines <= seed.raising_lines:
            return _survival(behaviour, key)  # It is a fallback for a bad input, which the test was not about.
        if claim and original.kind == gold.kind:
            return self._as_claimed(gold, claim, evidence)
        if original.kind != "raises" and seed.is_changed(place):
            return Expectation(relation="succeeds", value=_SUCCESS, evidence=evidence)
        return _survival(behaviour, key)

    def _states(self, wording: str) -> bool:
        return bool(wording) and wording in self.statement

    def _as_gold(self, gold: Observation, evidence: Evidence, tolerance: float = 0) -> Expectation:
        """Require gold's result, as far as its form shows it and its wording is known."""
        if gold.kind == "raises":
            known = [name for name in gold.form if name not in self.unstated_names]
            return Expectation(relation="equals", value=gold.but(form=known[:1], shown=known[0]), evidence=evidence)
        text = json.dumps(gold.form)
        has_open_wording = any(json.dumps(message)[1:-1] in text for message in self.open_wording)
        if gold.kind != "returns" or gold.form == ["object", "", {}] or gold.shown == "an object" or has_open_wording:
            return Expectation(relation="succeeds", value=_SUCCESS, evidence=evidence)
        return Expectation(relation="equals", value=gold, evidence=evidence, tolerance=tolerance)

    def _as_claimed(self, gold: Observation, claim: Claim, evidence: Evidence) -> Expectation | None:
        """Require what the test's own assertion did, and no more."""
        match claim:
            case Claim("contains" | "lacks" as relation, item):
                value = Observation(kind="returns", form=Canonicalizer().form(item), shown=repr(item))
                expectation = Expectation(relation=relation, value=value, evidence=evidence)
                is_worded_by_gold = relation == "contains" and any(
                    str(item) in message or message in str(item) for message in self.open_wording
                )
                return expectation if meets(expectation, gold) and not is_worded_by_gold else None
            case Claim("raises", names, message) if gold.kind == "raises":
                is_named = isinstance(names, list) and len(names) == 1 and names[0] in gold.form
                expectation = self._as_gold(gold.but(form=names if is_named else ["BaseException"]), evidence)
                return expectation.but(message=message if self._states(message) and message in gold.shown else "")
            case Claim("near", tolerance):
                return self._as_gold(
                    gold, evidence, 2 * tolerance if isinstance(tolerance, float) else _INNER_TOLERANCE
                )
            case Claim("loose"):
                return (
                    Expectation(relation="succeeds", value=_SUCCESS, evidence=evidence)
                    if gold.kind != "raises"
                    else None
                )
        return self._as_gold(gold, evidence)


def _may_be_refused(behaviour: Behaviour, seed: Behaviour, start: Observation | None) -> bool:
    """Say whether a variant is too unlike its test to be known as a valid input. Not if refusing it is the fault."""
    return not behaviour.features <= seed.features and not (start and start.kind == "raises" and is_refusal(start))


def _survival(behaviour: Behaviour, key: str) -> Expectation | None:
    """Where both trees give a result and nothing says which is right, require only that a patch does not crash."""
    kinds = {reports[key].kind if key in reports else None for reports in (behaviour.start, behaviour.gold)}
    if kinds != {"returns"} or relation_in(key):
        return None
    return Expectation(relation="succeeds", value=_SUCCESS, evidence="answered", may_refuse=True)


def _evidence_of_a_target(behaviour: Behaviour) -> Evidence:
    return "generalised" if behaviour.variant.kinds else "asserted"


def words_in(code: str) -> set[str]:
    """Return the names in some code."""
    return set(re.findall(r"\w+", code))


def options_in(code: str) -> set[str]:
    """Return the keyword arguments in some code that are given a constant or a name, as `name=value`."""
    return set(re.findall(r"\w+=[\w.'\"-]+", code))


def private_names(code: str) -> list[str]:
    """List the names in some code that begin with one underscore, except for ours."""
    return _PRIVATE_NAME.findall(code)


def _claim_at(seed: Behaviour, place: str) -> Claim | None:
    """Return what the test asserted about a report of its seed, if anything."""
    script, claim = seed.variant.seed.script, seed.variant.seed.claims.get(line_of(place))
    is_on_a_block = claim is not None and statement_of(script, place).startswith("with ")
    if inner := relation_in(place):
        return claim if is_on_a_block and claim and claim.relation == inner else Claim(cast(ClaimRelation, inner))
    return None if is_on_a_block else claim


def _only_looks(line: str) -> bool:
    """Say whether a statement neither calls nor assigns, so that no later one depends on it."""
    return bool(re.fullmatch(r"(bool\(|len\()?[\w.\[\]'\"-]+\)?", line))
