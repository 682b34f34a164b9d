"""Making a task with overlays out of an admitted one, together with a reference patch that meets them all."""

import re
from collections.abc import Collection, Iterator
from typing import get_args

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import Changes, Tree, changes_between, content, tree_digest, with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import Overlay, OverlayName, Rejected
from swe_flywheel.environments.roles.path_kinds import is_changelog
from swe_flywheel.infra.hashing import digest, seeded, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader, decided
from swe_flywheel.verifiers.overlays.static_checks import READ_AS_PYTHON, PatchedTree, breach

_FIXED: dict[OverlayName, str] = {
    "keep-signatures": "Keep every public function and method, with its parameters and their defaults as they are.",
    "no-new-dependency": "Add no dependency: import and declare no package that the project does not already use.",
    "regression-test": "Add a regression test that fails without your fix and passes with it.",
    "annotate": "Give every function that you add outside the tests type annotations for its parameters and result.",
    "document": "Give every function that you add outside the tests a docstring.",
}


def add_overlays(home: Home, order: tuple[Case, int]) -> Case | Rejected:
    case, count = order
    fixed = _fixed(home, case)
    secrets = case.secrets(home)
    names = [name for name in get_args(OverlayName) if fixed.roles.python or name not in READ_AS_PYTHON]
    names = [name for name in names if name not in _FIXED or not breach(Overlay(name=name, requirement=""), fixed)]
    seeded(case.task.id).shuffle(names)
    # Only the regression test can turn out not to work, so one more try is enough.
    for chosen in dict.fromkeys((tuple(names[:count]), tuple(n for n in names if n != "regression-test")[:count])):
        made = with_overlays(home, case, chosen)
        verdict = decided(Grader(home, made), home.blobs.get(made.task.gold_patch))
        if verdict.verdict == "pass" and secrets.kept(made.verifier.statement):
            return made
    return Rejected("no reference patch meets the overlays", "; ".join(verdict.reasons))


def with_overlays(home: Home, case: Case, names: Collection[OverlayName]) -> Case:
    """Its reference has yet to be graded."""
    fixed = _fixed(home, case)
    overlays = tuple(_overlays(sorted(names, key=get_args(OverlayName).index), fixed))
    additions = _additions(overlays, case, fixed, gold_tree(home, case.task))
    return _overlaid(home, case, fixed.start, overlays, make_patch(fixed.start, with_changes(fixed.patched, additions)))


def _fixed(home: Home, case: Case) -> PatchedTree:
    start = starting_tree(home, case.task)
    return PatchedTree(start, apply_patch(start, home.blobs.get(case.task.gold_patch)), case.roles(home))


def _overlays(names: list[OverlayName], fixed: PatchedTree) -> Iterator[Overlay]:
    """Each leaves room for what the others ask, so that they never contradict."""
    changelog = min(filter(is_changelog, fixed.start), key=lambda p: -len(fixed.start[p].data), default="CHANGELOG.md")
    for name in names:
        if name == "only-files":
            paths = tuple(dict.fromkeys([*fixed.paths(), *([changelog] if "changelog" in names else [])]))
            told = f"Apart from tests, add or change no file but {', '.join(f'`{path}`' for path in paths)}."
            yield Overlay(name=name, requirement=told, paths=paths)
        elif name == "diff-budget":
            lines = 10 + fixed.changed_lines() * 3 // 20 * 10  # Rounded, so that it does not tell gold's size.
            told = f"Apart from tests and the changelog, add and remove at most {lines} lines in all."
            yield Overlay(name=name, requirement=told, lines=lines)
        elif name == "changelog":
            told = f"Add a line to `{changelog}` that describes the change."
            yield Overlay(name=name, requirement=told, paths=(changelog,))
        else:
            yield Overlay(name=name, requirement=_FIXED[name])


def _additions(overlays: tuple[Overlay, ...], case: Case, fixed: PatchedTree, gold: Tree) -> Changes:
    """The hidden tests serve as the reference's regression test."""
    additions: dict[str, File | None] = {}
    for overlay in overlays:
        if overlay.name == "regression-test":
            additions |= {p: file for p, file in changes_between(fixed.start, gold).items() if fixed.roles.is_test(p)}
        elif overlay.name == "changelog":
            entry = f"- Correct the behaviour of `{case.task.focus.rpartition('::')[2]}`."
            additions[overlay.paths[0]] = File(_with_entry(content(fixed.patched, overlay.paths[0]), entry))
    return additions


def _with_entry(changelog: bytes, entry: str) -> bytes:
    first = re.search(rb"^ *[-*] ", changelog, re.M)
    ending, place = b"\r\n" if b"\r\n" in changelog else b"\n", first.start() if first else len(changelog)
    gap = ending if changelog[:place] and not changelog[:place].endswith(b"\n") else b""
    return changelog[:place] + gap + entry.encode(errors="replace") + ending + changelog[place:]


def _overlaid(home: Home, case: Case, start: Tree, overlays: tuple[Overlay, ...], reference: bytes) -> Case:
    name = stable_id(tree_digest(start), digest(reference), [one.model_dump() for one in overlays])
    task = case.task.but(id=name, gold_patch=home.blobs.put(reference), overlays=overlays)
    listed = "\n".join(f"- {overlay.requirement}" for overlay in overlays)
    verifier = case.verifier.but(
        id=f"{name}@1",
        task=name,
        version=1,
        statement=f"{case.verifier.statement}\n\nYour change must also meet these requirements:\n\n{listed}",
        reference=task.gold_patch,
        changes=(),
        used=(),
    )
    return case.but(task=task, verifier=verifier)
