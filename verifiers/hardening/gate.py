"""The two-way gate: a new verifier version must pass every patch that is right, and fail every patch that is wrong.

Each edit that hardening makes can overshoot. A sealed call may demand more than the statement does, and a relaxed or
dropped test may let a wrong patch through. So no version is stored until it has been tried in both directions. First
gold really runs the sealed calls, the pins and the version's own test files, since an ordinary grade takes the former
for granted and excuses gold's failures in the latter. Then patches with known labels are graded. The reference patch
must pass. The empty patch must fail, and so must a patch that only renames the private names whose tests are waived.
Last come the caller's rollouts: for a revision, all that have a label from anyone but a model, among them a valid
rewrite that no earlier version has met. The first wrong verdict refuses the version. The gate itself changes nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.verifiers.failures import judge_pins, judge_sealed
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.grader import Grader, grade_or_raise
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.probes.rewrite_names import append_suffix
from swe_flywheel.verifiers.records import Failure, LabelName, Rollout


class _LabelledPatch(NamedTuple):
    description: str
    patch: bytes
    label: LabelName


def find_objection(grader: Grader, labelled: Iterable[tuple[Rollout, LabelName]]) -> str | None:
    """Put the grader's verifier through the gate. Return why it is refused, or None if it is accepted."""
    reasons = _run_calls_on_gold(grader.checks).reasons or run_own_tests_on_gold(grader.checks).reasons
    if reasons:
        return f"gold would fail: {reasons[0]}"
    for description, patch, label in _patches_to_try(grader.context, labelled):
        verdict = grade_or_raise(grader, patch)
        if label == "correct" and verdict.verdict == "fail":
            return f"{description} would fail: {verdict.reasons[0]}"
        if label == "wrong" and verdict.verdict == "pass":
            return f"{description} would pass"
    return None


def _run_calls_on_gold(checks: CheckRunner) -> Failure:
    """Run the sealed checks and pins with the reference patch, and return the first failure."""
    context = checks.context
    sealed, pin_groups = context.verifier.sealed, context.pin_groups()
    observed = checks.observe(context.graded_tree(context.reference_patch()), sealed, *pin_groups)
    results = [judge_sealed(check, observed) for check in sealed]
    results += [judge_pins(group, observed) for group in pin_groups]
    return next((result for result in results if result and result.reasons), Failure())


def run_own_tests_on_gold(checks: CheckRunner) -> Failure:
    """Judge gold on the required tests in the files that the verifier has relaxed or added."""
    context = checks.context
    tests = {test for test in context.required_tests(context.gold).all() if TestId(test).path in context.verifier.files}
    if not tests:
        return Failure()
    return checks.judge(checks.run_tests(context.with_own_tests(context.gold), sorted(tests)), tests)


def _patches_to_try(context: TaskContext, labelled: Iterable[tuple[Rollout, LabelName]]) -> list[_LabelledPatch]:
    patches = [
        _LabelledPatch("gold", context.reference_patch(), "correct"),
        _LabelledPatch("the empty patch", b"", "wrong"),
    ]
    waived_names = {TestId(location).in_file for location in context.verifier.waivers}
    if renames := append_suffix(context.start, waived_names, "renamed"):
        patch = make_patch(context.start, with_changes(context.start, renames))
        patches.append(_LabelledPatch("a patch that only renames what is waived", patch, "wrong"))
    for rollout, label in labelled:
        description = f"rollout {rollout.id} ({rollout.author}, labelled {label})"
        patches.append(_LabelledPatch(description, context.home.blobs.get(rollout.patch), label))
    return patches
