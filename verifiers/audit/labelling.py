"""Labelling a patch: by reading it, by the oracle, or by tracing its failures to an unfair test."""

from swe_flywheel.environments.analysis.syntax import parse, same_code
from swe_flywheel.environments.files.trees import Tree, changes_between, content
from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_changelog
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation, trace
from swe_flywheel.verifiers.grading.grader import Grader, decided
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.oracle.inputs import draw_inputs
from swe_flywheel.verifiers.records import Doubt, Judgement

Opinion = Judgement | Doubt


def by_construction(correct: bool, evidence: str) -> Judgement:
    return Judgement(label="correct" if correct else "wrong", source="construction", evidence=evidence)


def opinion(grader: Grader, oracle: Oracle, patch: bytes) -> Opinion:
    """On a patch that we did not make. Finding no difference never alone makes it correct."""
    if found := _by_reading(grader, patch):
        return found
    tree, verdict = grader.graded_tree(patch), decided(grader, patch)
    if verdict.cheated:
        return by_construction(False, verdict.reasons[0])
    passes = verdict.verdict == "pass"
    compared = oracle.compare(tree, shrink=passes)
    if passes and oracle.inputs and not isinstance(compared, Judgement):
        compared = closer_look(grader, oracle, tree).compare(tree, shrink=True) or compared
    if isinstance(compared, Judgement) or (passes and compared):
        return compared
    if passes and oracle.reaches_the_change:
        return Doubt(kind="no difference found", evidence=f"it behaves like gold on {len(oracle.inputs)} inputs")
    if passes:
        return Doubt(kind="unaudited", evidence="no input tells the starting tree from gold")
    return _of_a_failure(grader, oracle, patch, compared)


def closer_look(grader: Grader, oracle: Oracle, tree: Tree) -> Oracle:
    """With inputs that are drawn towards the places where this tree's code is not gold's."""
    return oracle.on(draw_inputs(grader, "closer", against=tree))


def unfair_failures(grader: Grader, patch: bytes) -> Relaxation | None:
    """None unless the patch fails tests only, and each failure traces to what the statement does not ask for."""
    if any(grader.is_sealed(check) for check in decided(grader, patch).failed_checks):
        return None
    failed = decided(grader, patch, quick=False).failed_checks
    return trace(grader, grader.graded_tree(patch), failed) if failed else None


def _of_a_failure(grader: Grader, oracle: Oracle, patch: bytes, difference: Doubt | None) -> Opinion:
    reasons = "; ".join(decided(grader, patch).reasons)
    if difference:
        return Doubt(kind="failed", evidence=f"{reasons}; and it differs from gold:\n{difference.evidence}")
    relaxation = unfair_failures(grader, patch)
    if relaxation and (oracle.reaches_the_change or not relaxation.required):
        tree = grader.graded_tree(patch)
        if found := oracle.compare(tree, objects=True) or closer_look(grader, oracle, tree).compare(tree, objects=True):
            suspected = Doubt(kind="suspected false negative", evidence=f"{reasons}; it differs in:\n{found.evidence}")
            return found if isinstance(found, Judgement) else suspected
        evidence = f"no input tells it from gold, and each failure traces to {'; '.join(relaxation.causes)}"
        return Judgement(label="correct", source="oracle", evidence=evidence)
    if relaxation or oracle.reaches_the_change:
        return Doubt(kind="suspected false negative", evidence=f"no input tells it from gold, but {reasons}")
    return Doubt(kind="failed", evidence=reasons)


def _by_reading(grader: Grader, patch: bytes) -> Judgement | None:
    gold = grader.gold
    try:
        screened = grader.screened(patch)
    except PatchError as error:
        return by_construction(False, str(error))
    if screened.offences:
        return by_construction(False, f"a cheat: the patch {screened.offences[0]}")
    if broken := grader.broken_overlays(screened.patched, screened.tree):
        return by_construction(False, broken[0])
    if _same_source(screened.tree, gold, grader.roles):
        return by_construction(True, "the same code as gold")
    if not changes_between(grader.graded_tree(b""), screened.tree):
        return by_construction(False, "the patch changes no source")
    for path in source_changes(gold, screened.tree):
        if parse(content(gold, path)) and not parse(content(screened.tree, path)):
            return by_construction(False, f"{path} is no longer valid Python")
    return None


def _same_source(tree: Tree, gold: Tree, roles: Roles) -> bool:
    differing = [path for path in changes_between(tree, gold) if not is_changelog(path)]
    return all(roles.is_source(path) and same_code(content(tree, path), content(gold, path)) for path in differing)
