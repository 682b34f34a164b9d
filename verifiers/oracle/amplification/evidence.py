"""Deciding what a patch can fairly be held to in one variant of a test. Gold is evidence, not the specification."""

import json
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.calls.canonical import Canonicalizer
from swe_flywheel.environments.guest.rules.expectations import is_like, meets
from swe_flywheel.environments.observing.assertions import Claim
from swe_flywheel.environments.observing.scripts import line_of, relation_in, statement_of
from swe_flywheel.verifiers.oracle.amplification.variations import Variant
from swe_flywheel.verifiers.records import Evidence, Expectation, SealedCheck

Reports = Mapping[str, Observation]

_PRIVATE_NAME = re.compile(r"(?<![\w'\"])_(?!flywheel|_)\w+")
_SUCCESS = Observation(kind="returns")
_INNER_TOLERANCE = 1e-3


class Behaviour(NamedTuple):
    """A variant, and what it reports on gold and on the starting tree."""

    variant: Variant
    gold: Reports
    """Only what two runs agree on."""
    start: Reports
    changed_lines: frozenset[tuple[str, int]] = frozenset()

    def place_of(self, key: str) -> str:
        """Return the key that a report has in the variant's seed."""
        line = line_of(key)
        return f"{self.variant.origins[line - 1]}{key.removeprefix(str(line))}"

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
    required_names: frozenset[str] = frozenset()
    """The private names that the target tests use, so that no right patch lacks them."""

    def check_for(self, behaviour: Behaviour, seed: Behaviour) -> SealedCheck | None:
        """Return the check that a right patch must pass on a variant, or None if it is free to do anything."""
        script = behaviour.variant.script
        reports = {}
        for key, gold in behaviour.gold.items():
            line = statement_of(script, key)
            start = behaviour.start.get(key)
            is_open = not self.unstated_names.isdisjoint(re.findall(r"\w+", line))
            expectation = None if is_open else self._expectation(behaviour, seed, key)
            if expectation:
                reports[key] = expectation.but(
                    is_new=start is None or not meets(expectation, start),
                    is_private=not self.required_names.issuperset(private_names(line)),
                )
            elif not _only_looks(line) and (is_open or gold.kind == "raises" or not start or start.kind == "raises"):
                break  # What follows depends on what a patch chooses to do here.
        if not any(expectation.relation != "succeeds" or expectation.is_new for expectation in reports.values()):
            return None
        return SealedCheck(call=script, expected=None, reports=reports, may_refuse=bool(behaviour.variant.kinds))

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
        gold, place = behaviour.gold[key], behaviour.place_of(key)
        original = seed.gold.get(place)
        is_as_asserted = relation_in(key) == "raises" and original is not None and is_like(original, gold)
        if gold.kind == "raises" and not (gold.deliberate or is_as_asserted):
            return None
        if not behaviour.is_changed(key):
            symptom = seed.start.get(place)
            if behaviour.variant.kinds and seed.is_changed(place) and symptom and is_like(symptom, gold):
                return None
            return self._as_gold(gold, "unchanged")
        if self.gold_is_the_original:
            return self._as_gold(gold, "original")
        is_shown_by_the_seed = seed.variant.seed.is_target and seed.is_changed(place)
        if not (original and original.kind == gold.kind and (is_shown_by_the_seed or behaviour.changed_lines)):
            return None
        if not behaviour.changed_lines <= self.tested_lines:
            return None
        evidence: Evidence = "asserted" if is_shown_by_the_seed and not behaviour.variant.kinds else "generalised"
        claim = _claim_at(seed, place)
        if claim is None:
            return (
                Expectation(relation="succeeds", value=_SUCCESS, evidence=evidence) if gold.kind != "raises" else None
            )
        return self._as_claimed(gold, claim, evidence)

    def _as_gold(self, gold: Observation, evidence: Evidence, tolerance: float = 0) -> Expectation | None:
        """Require gold's result, as far as its form shows it and its wording is known."""
        if gold.kind == "raises":
            known = [name for name in gold.form if name not in self.unstated_names]
            return Expectation(relation="equals", value=gold.but(form=known[:1]), evidence=evidence)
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
                is_worded_by_gold = any(str(item) in message or message in str(item) for message in self.open_wording)
                return expectation if meets(expectation, gold) and not is_worded_by_gold else None
            case Claim("raises", names) if gold.kind == "raises":
                named = [name for name in gold.form if isinstance(names, list) and name in names]
                return self._as_gold(gold.but(form=named or gold.form), evidence)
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


def private_names(code: str) -> list[str]:
    """List the names in some code that begin with one underscore, except for ours."""
    return _PRIVATE_NAME.findall(code)


def _claim_at(seed: Behaviour, place: str) -> Claim | None:
    """Return what the test asserted about a report of its seed, if anything."""
    claim = seed.variant.seed.claims.get(line_of(place))
    inner = relation_in(place)
    if not inner:
        return (
            claim
            if claim
            and claim.relation != "raises"
            and not seed.variant.script.split("\n")[line_of(place) - 1].lstrip().startswith("with ")
            else None
        )
    return claim if claim and claim.relation == inner else Claim(inner)  # type: ignore[arg-type]


def _only_looks(line: str) -> bool:
    """Say whether a statement neither calls nor assigns, so that no later one depends on it."""
    return bool(re.fullmatch(r"(bool\(|len\()?[\w.\[\]'\"-]+\)?", line))
