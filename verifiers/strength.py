"""A verifier's strength: the share of the wrong variants of its task's change that it stops.

The variants are the near misses that the audit first drew for that version, so the version was not fitted to them. A
variant is known to be wrong only if the oracle finds a witness, and the oracle is blind in much the same places as the
checks that it made. So the variants that pass with no witness are counted too, and give the strength's lower bound.
"""

from collections.abc import Collection, Iterable, Mapping

from typing_extensions import TypedDict

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.records import AuditPass, Label, Variants, Verifier


class Strength(TypedDict):
    """How one verifier version, or several together, did on new variants of the change."""

    value: float | None
    """The share of the variants proved wrong that fail. None if there are none."""
    at_least: float | None
    """That share if every unjudged variant is wrong too. None if there is no variant at all."""
    stopped: int
    missed: int
    """The variants that are proved wrong, and pass."""
    unjudged: int
    """The variants that pass, and against which no witness was found."""


def variants_pass_id(verifier: Verifier) -> str:
    """Return the id of the audit pass that holds a version's variants, so that listing tasks reads no other pass."""
    return stable_id(verifier.id, "variants")


def strength_of(variants: Variants | None, labels: Mapping[str, Label]) -> Strength:
    """Compute a version's strength. A variant that has since been labelled correct is left out."""

    def count_wrong(rollouts: Iterable[str]) -> int:
        return sum(rollout not in labels or labels[rollout].label == "wrong" for rollout in rollouts)

    variants = variants or Variants()
    return _from_counts(count_wrong(variants.stopped), count_wrong(variants.missed), variants.unjudged)


def pooled_strength(strengths: Collection[Strength]) -> Strength:
    """Compute the strength of several verifiers, over all their variants."""
    return _from_counts(
        stopped=sum(strength["stopped"] for strength in strengths),
        missed=sum(strength["missed"] for strength in strengths),
        unjudged=sum(strength["unjudged"] for strength in strengths),
    )


def load_strengths(store: Store, verifiers: Collection[Verifier]) -> dict[str, Strength]:
    """Read the strength of each of these verifier versions, by the id of its task."""
    audit_passes = store.find(AuditPass, id=[variants_pass_id(verifier) for verifier in verifiers])
    by_task = {audit_pass.task: audit_pass.variants for audit_pass in audit_passes if audit_pass.variants}
    rollouts = [rollout for variants in by_task.values() for rollout in (*variants.stopped, *variants.missed)]
    labels = store.find(Label, rollout=rollouts) if rollouts else []
    by_a_person = {label.rollout: label for label in labels if label.source == "person"}
    return {verifier.task: strength_of(by_task.get(verifier.task), by_a_person) for verifier in verifiers}


def _from_counts(stopped: int, missed: int, unjudged: int) -> Strength:
    wrong = stopped + missed
    return {
        "value": stopped / wrong if wrong else None,
        "at_least": stopped / (wrong + unjudged) if wrong + unjudged else None,
        "stopped": stopped,
        "missed": missed,
        "unjudged": unjudged,
    }
