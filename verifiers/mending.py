"""Proposing a verifier's next version from its findings. Pure: the gate decides whether it stands."""

from collections.abc import Iterable, Sequence

from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.infra.settings import Kind
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.oracle import Input
from swe_flywheel.verifiers.records import SealedCheck, Verifier

_PINNED = 12


class Unmendable(Exception):
    pass


def next_version(verifier: Verifier) -> Verifier:
    version = verifier.version + 1
    return verifier.but(id=f"{verifier.task}@{version}", version=version, changes=())


def with_witnesses(verifier: Verifier, witnesses: Iterable[SealedCheck]) -> Verifier:
    new = _unsealed(verifier, witnesses)
    changes = [f"sealed the witness {one_line(check.call.splitlines()[-1], 160)}" for check in new]
    return verifier.but(sealed=[*verifier.sealed, *new], changes=(*verifier.changes, *changes))


def with_pins(verifier: Verifier, kind: Kind, inputs: Sequence[Input]) -> Verifier:
    """Seal more of gold's behaviour on inputs that no test has, so that a witness's siblings fail too.

    Only a mutation's gold is the specification; of a commit's, only what it left unchanged is pinned.
    """
    unseen = [one for one in inputs if not one.recorded and one.gold.plain and one.start]
    changed = [one for one in unseen if one.changed_by_gold and restores_the_original(kind)][:_PINNED]
    unchanged = [one for one in unseen if not one.changed_by_gold and not one.on_target][:_PINNED]
    new = _unsealed(verifier, (SealedCheck(call=one.call, expected=one.gold) for one in changed + unchanged))
    changes = [f"sealed {len(new)} more calls near the change"] if new else []
    forgeable = verifier.forgeable and not changed
    return verifier.but(sealed=[*verifier.sealed, *new], changes=(*verifier.changes, *changes), forgeable=forgeable)


def without_checks(verifier: Verifier, unfair: set[str]) -> Verifier:
    """Drop the tests and sealed checks that a correct patch fails."""
    targets = [test for test in verifier.fail_to_pass if test not in unfair]
    if not targets:
        raise Unmendable("a correct patch fails every target test")
    sealed = [check for check in verifier.sealed if check.call not in unfair]
    tests = sorted(unfair - {check.call for check in verifier.sealed})
    return verifier.but(
        fail_to_pass=targets,
        dropped=(*verifier.dropped, *tests),
        sealed=sealed,
        forgeable=verifier.forgeable or not sealed,
        changes=(*verifier.changes, f"dropped what a correct patch fails: {some(sorted(unfair))}"),
    )


def _unsealed(verifier: Verifier, checks: Iterable[SealedCheck]) -> list[SealedCheck]:
    sealed = {check.call for check in verifier.sealed if check.expected}
    return list({check.call: check for check in checks if check.call not in sealed}.values())
