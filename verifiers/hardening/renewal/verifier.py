"""Fitting a verifier to a new baseline. Its targets, sealed checks and edits stay, as far as they still hold."""

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.roles.credentials import mask_text, secret_values
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.baselines.measurement import load_passing_tests
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.hardening.edits import Unmendable, with_notes, without_tests
from swe_flywheel.verifiers.hardening.renewal.measuring import Measurement


def renewed_case(home: Home, old: Case, measured: Measurement) -> Case:
    """Return the case under its new baseline. The verifier keeps its number, and its `changes` say what is new.

    Raises `Unmendable` if gold no longer passes any target.
    """
    passing = set(load_passing_tests(home.blobs, measured.baseline.passing))
    passed_before = set(load_passing_tests(home.blobs, old.verifier.baseline.passing))
    targets = [test for test in old.verifier.fail_to_pass if test in passing]
    if not targets:
        raise Unmendable("by today's rules none of its target tests can be required; see its source's lost tests")
    case = measured.case
    verifier = case.verifier.but(baseline=measured.baseline, fail_to_pass=targets, changes=())
    verifier = with_notes(verifier, "measured gold again, by the present rules", *_setup_changes(old, case))
    if guards := sorted(passing - passed_before - set(measured.failing)):
        verifier = with_notes(verifier, f"required {len(guards)} more tests: {join_first_few(guards)}")
    if lost := sorted(passed_before - passing):
        verifier = with_notes(verifier, f"lost {len(lost)} tests: {join_first_few(lost)}")
    untold = set(measured.failing) - passed_before
    verifier = without_tests(verifier, untold, "that need the fix, and that the statement was not written for")
    case = case.but(verifier=verifier)

    statement, symptom = (_without_leaks(home, old, case, text) for text in (verifier.statement, verifier.symptom))
    if statement != verifier.statement:
        verifier = with_notes(verifier, "masked a secret or a hidden test's name in the statement")
    return case.but(verifier=verifier.but(statement=statement, symptom=symptom))


def _setup_changes(old: Case, new: Case) -> list[str]:
    changes = []
    if (new.task.snapshot, new.task.delta) != (old.task.snapshot, old.task.delta):
        changes.append("removed credentials from the trees")
    if new.environment.id != old.environment.id:
        removed = sorted(set(old.environment.lock) - set(new.environment.lock))
        without = f", without {join_first_few(removed)}" if removed else ""
        changes.append(f"built the environment again{without}")
    return changes


def _without_leaks(home: Home, old: Case, new: Case, text: str) -> str:
    """Mask the secrets in a text and, unless it came with an imported task, the hidden tests' names."""
    start, gold = starting_tree(home, old.task), gold_tree(home, old.task)
    for secret in sorted(secret_values(gold), key=len, reverse=True):
        text = text.replace(secret, "...")
    text = mask_text(text)
    if old.task.is_historical and not old.task.commit:
        return text
    return HiddenNames(start, gold, new.roles(home), old.verifier.fail_to_pass).mask(text)
