"""The changes that make a verifier's next version. The gate decides whether it stands."""

from collections.abc import Collection, Iterable, Sequence

from swe_flywheel.environments.execution.run_calls import Observation
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation
from swe_flywheel.verifiers.records import SealedCheck, Verifier

_SHOWN = 120


class Unmendable(Exception):
    pass


def next_version(verifier: Verifier) -> Verifier:
    version = verifier.version + 1
    return verifier.but(id=f"{verifier.task}@{version}", version=version, changes=())


def noting(verifier: Verifier, *changes: str) -> Verifier:
    return verifier.but(changes=(*verifier.changes, *changes))


def told_call(call: str) -> str:
    return one_line(call.splitlines()[-1], 160)


def with_witnesses(verifier: Verifier, witnesses: Iterable[SealedCheck]) -> Verifier:
    new = list({check.call: check for check in witnesses if check not in verifier.sealed}.values())
    changes = (f"sealed the witness {told_call(check.call)}" for check in new)
    return noting(verifier.but(sealed=[*verifier.sealed, *new]), *changes)


def store_pins(blobs: Blobs, checks: Sequence[SealedCheck]) -> tuple[str, ...]:
    """One blob, or none for no checks."""

    def short(seen: Observation | None) -> Observation | None:
        return seen and seen.but(shown=seen.shown[:_SHOWN], mutated_shown=seen.mutated_shown[:_SHOWN])

    brief = (check.but(expected=short(check.expected), unlike=short(check.unlike)) for check in checks)
    return (blobs.put_json([check.model_dump(exclude_defaults=True) for check in brief]),) if checks else ()


def relaxed(blobs: Blobs, verifier: Verifier, relaxation: Relaxation) -> Verifier:
    files = verifier.files | {path: blobs.put(data) for path, data in relaxation.files.items()}
    waivers = {key: sorted({*verifier.waivers.get(key, []), *tests}) for key, tests in relaxation.waivers.items()}
    waivers = verifier.waivers | waivers
    if (files, waivers) == (verifier.files, verifier.waivers):
        return verifier
    return noting(verifier.but(files=files, waivers=waivers), f"relaxed the tests: {'; '.join(relaxation.causes)}")


def without_tests(verifier: Verifier, tests: Collection[str], why: str) -> Verifier:
    """Sealed checks can stand in for the targets: the gate sees to it that the empty patch still fails."""
    if not (new := sorted(set(tests) - set(verifier.dropped))):
        return verifier
    # The last targets stay listed, for the formats that need some, and are no longer required.
    targets = [test for test in verifier.fail_to_pass if test not in new] or verifier.fail_to_pass
    return noting(
        verifier.but(fail_to_pass=targets, dropped=(*verifier.dropped, *new)), f"dropped tests {why}: {some(new)}"
    )
