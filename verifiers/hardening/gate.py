"""The two-way gate: a new version must pass all that is right, and fail all that is wrong."""

from collections.abc import Iterable

from swe_flywheel.environments.files.trees import with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.verifiers.baselines.unstable_tests import module_of
from swe_flywheel.verifiers.failures import judge_pins, judge_sealed
from swe_flywheel.verifiers.grading.grader import Grader, decided
from swe_flywheel.verifiers.probes.rewrite_names import renamed
from swe_flywheel.verifiers.records import Failure, LabelName, Rollout


def objection(grader: Grader, labelled: Iterable[tuple[Rollout, LabelName]]) -> str | None:
    """Why the grader's verifier cannot be accepted, if it cannot."""
    blobs = grader.home.blobs
    if missed := _sealed_failure(grader).reasons or _own_tests_failure(grader).reasons:
        return f"gold would fail: {missed[0]}"
    trials: list[tuple[str, bytes, LabelName]] = [
        ("gold", blobs.get(grader.case.verifier.reference), "correct"),
        ("the empty patch", b"", "wrong"),
        *(("a patch that only renames what is waived", patch, "wrong") for patch in _only_renaming(grader)),
        *(
            (f"rollout {one.id} ({one.author}, labelled {label})", blobs.get(one.patch), label)
            for one, label in labelled
        ),
    ]
    for name, patch, label in trials:
        verdict = decided(grader, patch)
        if label == "correct" and verdict.verdict == "fail":
            return f"{name} would fail: {verdict.reasons[0]}"
        if label == "wrong" and verdict.verdict == "pass":
            return f"{name} would pass"
    return None


def _sealed_failure(grader: Grader) -> Failure:
    """A fast grade takes it for granted that gold's code passes the sealed checks and pins, so here they really run."""
    verifier = grader.case.verifier
    tree = grader.graded_tree(grader.home.blobs.get(verifier.reference))
    groups = grader.checks.pins()
    observed = grader.observe(tree, verifier.sealed, *groups)
    judged = [*(judge_sealed(one, observed) for one in verifier.sealed), *(judge_pins(one, observed) for one in groups)]
    return next((failure for failure in judged if failure and failure.reasons), Failure())


def _own_tests_failure(grader: Grader) -> Failure:
    """Grading excuses what gold fails, so the files that a version has relaxed or added are tried on gold here."""
    files = grader.case.verifier.files
    tests = {test for group in grader.required_tests(grader.gold) for test in group if module_of(test) in files}
    if not tests:
        return Failure()
    return grader.checks.judge(grader.run_tests(grader.with_own_tests(grader.gold), sorted(tests)), tests)


def _only_renaming(grader: Grader) -> list[bytes]:
    names = {key.rpartition("::")[2] for key in grader.case.verifier.waivers}
    changes = renamed(grader.start, names, "renamed")
    return [make_patch(grader.start, with_changes(grader.start, changes))] if changes else []
