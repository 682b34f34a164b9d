"""Deciding whether a patch is correct: by reading it, by the oracle, or by tracing its failures to an unfair test."""

from swe_flywheel.environments.analysis.syntax import parse, same_code
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_changelog
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation, explain_failures
from swe_flywheel.verifiers.audit.rest_of_suite import find_broken_tests
from swe_flywheel.verifiers.grading.grader import Grader, grade_or_raise
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.oracle.drawing import draw_inputs
from swe_flywheel.verifiers.records import Doubt, Judgement

Opinion = Judgement | Doubt
"""A label, or the reason why none could be given."""


def label_by_construction(correct: bool, evidence: str) -> Judgement:
    """Make the label of a patch that is correct or wrong by how it was made, or by what reading it shows."""
    return Judgement(label="correct" if correct else "wrong", source="construction", evidence=evidence)


def label_patch(grader: Grader, oracle: Oracle, patch: bytes, suite_seconds: float = 0) -> Opinion:
    """Label a patch that we did not make, or say why it stays in doubt.

    Finding no difference from gold is never enough to make a patch correct. If the task has a scope, a patch that
    passes is also tried on the rest of the suite, for up to `suite_seconds`.
    """
    if judgement := _label_by_reading(grader, patch):
        return judgement
    verdict = grade_or_raise(grader, patch)
    if verdict.cheated:
        return label_by_construction(False, verdict.reasons[0])
    if verdict.verdict != "pass":
        return _label_failing(grader, oracle, patch)
    opinion = _label_passing(grader.context, oracle, patch)
    if isinstance(opinion, Doubt) and suite_seconds and grader.context.verifier.baseline.scope is not None:
        return find_broken_tests(grader, patch, suite_seconds) or opinion
    return opinion


def focused_oracle(context: TaskContext, oracle: Oracle, tree: Tree) -> Oracle:
    """Return the oracle on new inputs, drawn towards the places where this tree's code differs from gold's."""
    return oracle.with_inputs(draw_inputs(context, "closer", against=tree))


def unfair_failures(grader: Grader, patch: bytes) -> Relaxation | None:
    """Return the changes to the tests that would be fair to a patch that fails them.

    None unless the patch fails only tests, and each failure traces to something that the statement does not ask for.
    """
    context = grader.context
    if any(map(context.is_sealed, grade_or_raise(grader, patch).failed_checks)):
        return None
    failed = grade_or_raise(grader, patch, quick=False).failed_checks
    return explain_failures(context, context.graded_tree(patch), failed) if failed else None


def _label_by_reading(grader: Grader, patch: bytes) -> Judgement | None:
    """Label a patch that is malformed, cheats, breaks an overlay, equals gold, changes nothing or does not parse."""
    context = grader.context
    try:
        screened = context.screen(patch)
    except PatchError as error:
        return label_by_construction(False, str(error))
    if screened.offences:
        return label_by_construction(False, f"a cheat: the patch {screened.offences[0]}")
    if violations := grader.overlay_violations(screened):
        return label_by_construction(False, violations[0])
    if _has_golds_code(context, screened.tree):
        return label_by_construction(True, "the same code as gold")
    if not changes_between(context.graded_tree(b""), screened.tree):
        return label_by_construction(False, "the patch changes no source")
    for path in source_changes(context.gold, screened.tree):
        if parse(content(context.gold, path)) and not parse(content(screened.tree, path)):
            return label_by_construction(False, f"{path} is no longer valid Python")
    return None


def _has_golds_code(context: TaskContext, tree: Tree) -> bool:
    """Say whether the tree differs from gold only in the changelog, and in how its source is written down."""
    gold = context.gold
    paths = [path for path in changes_between(tree, gold) if not is_changelog(path)]
    return all(context.roles.is_source(path) and same_code(content(tree, path), content(gold, path)) for path in paths)


def _label_passing(context: TaskContext, oracle: Oracle, patch: bytes) -> Opinion:
    """Look for a witness against a patch that passes: on the oracle's inputs, then on inputs aimed at the patch."""
    tree = context.graded_tree(patch)
    difference = oracle.compare(tree, shrink=True)
    if oracle.can_search and not isinstance(difference, Judgement):
        difference = focused_oracle(context, oracle, tree).compare(tree, shrink=True) or difference
    if difference:
        return difference
    if oracle.reaches_the_change:
        return Doubt(kind="no difference found", evidence=f"it behaves like gold on {len(oracle.inputs)} inputs")
    return Doubt(kind="unaudited", evidence="no input tells the starting tree from gold")


def _label_failing(grader: Grader, oracle: Oracle, patch: bytes) -> Opinion:
    """Label a failing patch: wrong if there is a witness, correct if it acts like gold and only unfair tests fail."""
    context = grader.context
    tree = context.graded_tree(patch)
    difference = oracle.compare(tree)
    if isinstance(difference, Judgement):
        return difference
    reasons = "; ".join(grade_or_raise(grader, patch).reasons)
    if difference:
        return Doubt(kind="failed", evidence=f"{reasons}; and it differs from gold:\n{difference.evidence}")

    relaxation = unfair_failures(grader, patch)
    if relaxation and (oracle.reaches_the_change or not relaxation.requirements):
        difference = oracle.compare(tree, objects=True)
        if not difference:
            difference = focused_oracle(context, oracle, tree).compare(tree, objects=True)
        if isinstance(difference, Judgement):
            return difference
        if difference:
            return Doubt(kind="suspected false negative", evidence=f"{reasons}; it differs in:\n{difference.evidence}")
        evidence = f"no input tells it from gold, and each failure traces to {'; '.join(relaxation.causes)}"
        return Judgement(label="correct", source="oracle", evidence=evidence)
    if relaxation or oracle.reaches_the_change:
        return Doubt(kind="suspected false negative", evidence=f"no input tells it from gold, but {reasons}")
    return Doubt(kind="failed", evidence=reasons)
