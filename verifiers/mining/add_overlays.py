"""Making a task with overlays out of an admitted one, together with a reference patch that meets them all."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import Changes, Tree, tree_digest
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, content, with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import Overlay, OverlayName, Rejected
from swe_flywheel.environments.roles.path_kinds import is_changelog
from swe_flywheel.infra.hashing import digest, seeded, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader, grade_or_raise
from swe_flywheel.verifiers.overlays.static_checks import PYTHON_ONLY_OVERLAYS, PatchedTree, find_violation

_REQUIREMENTS: dict[OverlayName, str] = {
    "keep-signatures": "Keep every public function and method, with its parameters and their defaults as they are.",
    "no-new-dependency": "Add no dependency: import and declare no package that the project does not already use.",
    "regression-test": "Add a regression test that fails without your fix and passes with it.",
    "annotate": "Give every function that you add outside the tests type annotations for its parameters and result.",
    "document": "Give every function that you add outside the tests a docstring.",
}
"""The overlays whose wording is the same for every task. The others are made to fit gold."""


class OverlayOrder(NamedTuple):
    """An admitted task, and the number of overlays that a worker is to give it."""

    case: Case
    overlay_count: int


def add_overlays(home: Home, order: OverlayOrder) -> Case | Rejected:
    """Choose overlays for a task by a stable draw, and return the new task if its reference patch passes."""
    case, count = order
    names = _possible_overlays(_apply_gold(home, case))
    seeded(case.task.id).shuffle(names)
    first_choice = tuple(names[:count])
    # Only the regression test can turn out not to work, so one more try is enough.
    second_choice = tuple(name for name in names if name != "regression-test")[:count]
    leaks = case.leak_detector(home)
    for choice in dict.fromkeys((first_choice, second_choice)):
        overlaid = with_overlays(home, case, choice)
        verdict = grade_or_raise(Grader(home, overlaid), home.blobs.get(overlaid.task.gold_patch))
        if verdict.verdict == "pass" and leaks.is_safe(overlaid.verifier.statement):
            return overlaid
    return Rejected(RejectionReason.OVERLAYS_UNMET, "; ".join(verdict.reasons))


def with_overlays(home: Home, case: Case, names: Collection[OverlayName]) -> Case:
    """Make the task that has these overlays, with a reference patch that is meant to meet them. It is not graded."""
    fixed = _apply_gold(home, case)
    ordered = sorted(names, key=get_args(OverlayName).index)
    overlays = tuple(_make_overlay(name, ordered, fixed) for name in ordered)
    additions = _reference_additions(overlays, case, fixed, gold_tree(home, case.task))
    reference = make_patch(fixed.start, with_changes(fixed.patched, additions))
    task_id = stable_id(tree_digest(fixed.start), digest(reference), [overlay.model_dump() for overlay in overlays])
    task = case.task.but(id=task_id, gold_patch=home.blobs.put(reference), overlays=overlays)
    requirements = "\n".join(f"- {overlay.requirement}" for overlay in overlays)
    verifier = case.verifier.but(
        id=f"{task_id}@1",
        task=task_id,
        version=1,
        statement=f"{case.verifier.statement}\n\nYour change must also meet these requirements:\n\n{requirements}",
        reference=task.gold_patch,
        changes=(),
        used=(),
    )
    return case.but(task=task, verifier=verifier)


def _apply_gold(home: Home, case: Case) -> PatchedTree:
    start = starting_tree(home, case.task)
    return PatchedTree(start, apply_patch(start, home.blobs.get(case.task.gold_patch)), case.roles(home))


def _possible_overlays(fixed: PatchedTree) -> list[OverlayName]:
    """List the overlays that can be checked in the task's language, and that gold itself does not break."""
    names = [
        name for name in get_args(OverlayName) if fixed.roles.language.can_parse or name not in PYTHON_ONLY_OVERLAYS
    ]
    return [
        name
        for name in names
        if name not in _REQUIREMENTS or not find_violation(Overlay(name=name, requirement=""), fixed)
    ]


def _make_overlay(name: OverlayName, all_names: Sequence[OverlayName], fixed: PatchedTree) -> Overlay:
    """Word one overlay to fit gold. It leaves room for what the others in `all_names` ask, so they never contradict."""
    if name == "only-files":
        allowed = list(fixed.changed_paths())
        if "changelog" in all_names:
            allowed.append(_changelog_of(fixed.start))
        paths = tuple(dict.fromkeys(allowed))
        listed = ", ".join(f"`{path}`" for path in paths)
        return Overlay(name=name, requirement=f"Apart from tests, add or change no file but {listed}.", paths=paths)
    if name == "diff-budget":
        # About one and a half times gold's size, rounded to tens so that it does not tell that size.
        lines = 10 + fixed.count_changed_lines() * 3 // 20 * 10
        requirement = f"Apart from tests and the changelog, add and remove at most {lines} lines in all."
        return Overlay(name=name, requirement=requirement, lines=lines)
    if name == "changelog":
        path = _changelog_of(fixed.start)
        return Overlay(name=name, requirement=f"Add a line to `{path}` that describes the change.", paths=(path,))
    return Overlay(name=name, requirement=_REQUIREMENTS[name])


def _changelog_of(tree: Tree) -> str:
    """Return the path of a tree's largest changelog, or a name for a new one."""
    return max(filter(is_changelog, tree), key=lambda path: len(tree[path].data), default="CHANGELOG.md")


def _reference_additions(overlays: Sequence[Overlay], case: Case, fixed: PatchedTree, gold: Tree) -> Changes:
    """Return what the reference patch adds to gold: a changelog entry, and the hidden tests as a regression test."""
    additions: dict[str, File | None] = {}
    for overlay in overlays:
        if overlay.name == "regression-test":
            changes = changes_between(fixed.start, gold)
            additions |= {path: file for path, file in changes.items() if fixed.roles.is_test(path)}
        elif overlay.name == "changelog":
            (path,) = overlay.paths
            entry = f"- Correct the behaviour of `{TestId(case.task.focus).last_part}`."
            additions[path] = File(_with_entry(content(fixed.patched, path), entry))
    return additions


def _with_entry(changelog: bytes, entry: str) -> bytes:
    """Insert an entry before a changelog's first bullet, or at its end if it has none."""
    first_bullet = re.search(rb"^ *[-*] ", changelog, re.M)
    position = first_bullet.start() if first_bullet else len(changelog)
    ending = b"\r\n" if b"\r\n" in changelog else b"\n"
    before = changelog[:position]
    if before and not before.endswith(b"\n"):
        before += ending
    return before + entry.encode(errors="replace") + ending + changelog[position:]
