"""The edits from which a verifier's next version is made. Each returns a copy, and notes what it changed."""

from collections.abc import Collection, Iterable, Sequence

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation
from swe_flywheel.verifiers.failures import describe_call
from swe_flywheel.verifiers.records import Guards, SealedCheck, Verifier

_STORED_TEXT_WIDTH = 120


class Unmendable(Exception):
    """No version of the verifier agrees with the labels, so its task has to be quarantined."""


def next_version(verifier: Verifier) -> Verifier:
    """Copy a verifier under the next version number, with no changes noted yet."""
    version = verifier.version + 1
    return verifier.but(id=f"{verifier.task}@{version}", version=version, changes=())


def with_notes(verifier: Verifier, *changes: str) -> Verifier:
    """Add lines to the verifier's list of changes."""
    return verifier.but(changes=(*verifier.changes, *changes))


def with_witnesses(verifier: Verifier, witnesses: Iterable[SealedCheck]) -> Verifier:
    """Add witnesses to the sealed checks, unless the verifier has them."""
    new = list({check.call: check for check in witnesses if check not in verifier.sealed}.values())
    changes = (f"sealed a witness: {describe_call(check.call)}" for check in new)
    return with_notes(verifier.but(sealed=[*verifier.sealed, *new]), *changes)


def with_broken_tests(verifier: Verifier, guards: Guards) -> Verifier:
    """Require tests from outside the task's scope that a rewarded patch broke, unless the verifier has them."""
    stricter = verifier.with_guards(guards)
    if stricter is verifier:
        return verifier
    return with_notes(stricter, f"took in tests from outside the scope: {join_first_few(guards.tests)}")


def store_pins(blobs: Blobs, checks: Sequence[SealedCheck]) -> tuple[str, ...]:
    """Store checks as a group of pins, with their display texts cut short. Return its blob, or none for no checks."""
    if not checks:
        return ()
    pins = (check.but(expected=_shortened(check.expected), unlike=_shortened(check.unlike)) for check in checks)
    return (blobs.put_json([pin.model_dump(exclude_defaults=True) for pin in pins]),)


def _shortened(result: Observation | None) -> Observation | None:
    if result is None:
        return None
    return result.but(shown=result.shown[:_STORED_TEXT_WIDTH], mutated_shown=result.mutated_shown[:_STORED_TEXT_WIDTH])


def with_relaxed_tests(blobs: Blobs, verifier: Verifier, relaxation: Relaxation) -> Verifier:
    """Give the verifier a relaxation's test files and waivers."""
    files = verifier.files | {path: blobs.put(data) for path, data in relaxation.files.items()}
    waivers = dict(verifier.waivers)
    for location, tests in relaxation.waivers.items():
        waivers[location] = sorted({*waivers.get(location, []), *tests})
    if files == verifier.files and waivers == verifier.waivers:
        return verifier
    return with_notes(verifier.but(files=files, waivers=waivers), f"relaxed the tests: {'; '.join(relaxation.causes)}")


def without_tests(verifier: Verifier, tests: Collection[str], which: str) -> Verifier:
    """Stop requiring some tests. `which` describes them, after the words "dropped tests".

    Targets may go too, since sealed checks can stand in for them: the gate makes sure that the empty patch still fails.
    """
    new = sorted(set(tests) - set(verifier.dropped))
    if not new:
        return verifier
    # The last targets stay listed, for the formats that need some, and are no longer required.
    targets = [test for test in verifier.fail_to_pass if test not in new] or verifier.fail_to_pass
    edited = verifier.but(fail_to_pass=targets, dropped=(*verifier.dropped, *new))
    return with_notes(edited, f"dropped tests {which}: {join_first_few(new)}")
