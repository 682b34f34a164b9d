"""Deciding an overlay by reading a patch. Pure. The regression test, which has to run, is in `regression`."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import Function, nodes, parse
from swe_flywheel.environments.files.trees import Tree, changes_between, content
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.records import Overlay, OverlayName
from swe_flywheel.environments.roles.path_kinds import is_changelog, is_leftover, is_source
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.overlays.new_dependencies import new_dependencies

READ_AS_PYTHON = ("keep-signatures", "annotate", "document")


class PatchedTree(NamedTuple):
    start: Tree
    patched: Tree
    roles: Roles

    def paths(self) -> list[str]:
        """All that the patch changes, but for tests and caches."""
        changed = changes_between(self.start, self.patched)
        return [path for path in changed if not (self.roles.is_test(path) or is_leftover(path))]

    def modules(self) -> Iterator[tuple[str, bytes, bytes]]:
        python = (path for path in self.paths() if path.endswith(".py"))
        return ((path, content(self.start, path), content(self.patched, path)) for path in python)

    def changed_lines(self) -> int:
        paths = [path for path in self.paths() if not is_changelog(path)]
        spans = (span for path in paths for span in hunks(content(self.start, path), content(self.patched, path)))
        return sum(len(old) + len(new) for old, new in spans)


def breach(overlay: Overlay, submission: PatchedTree) -> str | None:
    """How the patch breaks the overlay, if reading it shows that."""
    parses = overlay.name in (*READ_AS_PYTHON, "no-new-dependency")
    if unread := [path for path, _, new in submission.modules() if parses and not parse(new)]:
        return told(overlay, f"{some(unread)} cannot be checked: it is not Python {sys.version.split()[0]}")
    check = _CHECKS.get(overlay.name)
    try:
        found = check(overlay, submission) if check else ""
    except RecursionError:
        found = "the patch cannot be checked: its code is nested too deeply"
    return told(overlay, found) if found else None


def told(overlay: Overlay, cause: str) -> str:
    return f"overlay {overlay.name}: {cause}"


def _only_files(overlay: Overlay, submission: PatchedTree) -> str:
    others = [path for path in submission.paths() if path not in overlay.paths]
    return f"the patch also changes {some(others)}" if others else ""


def _diff_budget(overlay: Overlay, submission: PatchedTree) -> str:
    count = submission.changed_lines()
    return f"the patch adds or removes {count} lines, and may {overlay.lines}" if count > overlay.lines else ""


def _changelog(overlay: Overlay, submission: PatchedTree) -> str:
    (path,) = overlay.paths
    before, after = (_entries(content(tree, path)) for tree in submission[:2])
    if len(before - after) > 1:  # One may have been a placeholder.
        return f"the patch removes earlier entries from {path}"
    return "" if after - before else f"the patch adds no line to {path} that describes the change"


def _entries(changelog: bytes) -> set[tuple[str, ...]]:
    lines = (re.findall(r"[^\W\d_]{2,}", line) for line in changelog.decode(errors="replace").lower().splitlines())
    return {tuple(words) for words in lines if len(words) >= 2}


def _keep_signatures(overlay: Overlay, submission: PatchedTree) -> str:
    changed = []
    for path, old, new in submission.modules():
        before, after = _signatures(old), _signatures(new)
        # One that moved, and is imported back, is no longer here to compare.
        moved = _imported_names(new) - {name.partition(".")[0] for name, _ in after}
        lost = {name for name, _ in before - after if name.partition(".")[0] not in moved}
        if lost and _is_private(path):
            public = (one for one in submission.start if is_source(one) and not _is_private(one))
            exported = set().union(*(_imported_names(content(submission.start, one)) for one in public))
            lost = {name for name in lost if not exported.isdisjoint({"*", name.partition(".")[0]})}
        changed += [f"{path}::{name}" for name in sorted(lost)]
    return f"the patch changes or removes the signature of {some(changed)}" if changed else ""


def _is_private(path: str) -> bool:
    return bool(re.search(r"(^|/)_(?!_)", path))


def _imported_names(source: bytes) -> set[str]:
    return {name for one in nodes(source) if isinstance(one, ast.alias) for name in (one.name, one.asname) if name}


def _signatures(source: bytes) -> set[tuple[str, str]]:
    found = set()
    for name, function in _functions(source, nested=False):
        if all(not part.startswith("_") or part.endswith("__") for part in name.split(".")):
            given = function.args
            groups = given.posonlyargs, given.args, [given.vararg], given.kwonlyargs, [given.kwarg]
            defaults = [one and ast.unparse(one) for one in (*given.defaults, *given.kw_defaults)]
            found.add((name, repr([type(function), [[one and one.arg for one in g] for g in groups], defaults])))
    return found


def _functions(source: bytes, nested: bool) -> Iterator[tuple[str, Function]]:
    def walk(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Function]]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, Function):
                yield prefix + node.name, node
            if isinstance(node, ast.ClassDef) or (nested and isinstance(node, Function)):
                yield from walk(node, f"{prefix}{node.name}.")
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case) and not isinstance(node, Function):
                yield from walk(node, prefix)

    module = parse(source)
    return walk(module, "") if module else iter(())


def new_functions(submission: PatchedTree) -> Iterator[tuple[str, Function]]:
    for path, old, new in submission.modules():
        known = dict(_functions(old, nested=True))
        yield from ((f"{path}::{name}", node) for name, node in _functions(new, nested=True) if name not in known)


def _annotate(overlay: Overlay, submission: PatchedTree) -> str:
    def is_annotated(function: Function) -> bool:
        parameters = [one for one in ast.iter_child_nodes(function.args) if isinstance(one, ast.arg)]
        return bool(function.returns) and all(one.annotation or one.arg in ("self", "cls") for one in parameters)

    bare = [name for name, function in new_functions(submission) if not is_annotated(function)]
    return f"type annotations are missing from {some(bare)}" if bare else ""


def _document(overlay: Overlay, submission: PatchedTree) -> str:
    bare = [name for name, function in new_functions(submission) if not ast.get_docstring(function)]
    return f"a docstring is missing from {some(bare)}" if bare else ""


def _no_new_dependency(overlay: Overlay, submission: PatchedTree) -> str:
    new = new_dependencies(submission.start, submission.patched, submission.roles, submission.paths())
    return f"the patch depends on {some(sorted(new))}" if new else ""


_CHECKS: dict[OverlayName, Callable[[Overlay, PatchedTree], str]] = {
    "only-files": _only_files,
    "keep-signatures": _keep_signatures,
    "no-new-dependency": _no_new_dependency,
    "diff-budget": _diff_budget,
    "changelog": _changelog,
    "annotate": _annotate,
    "document": _document,
}
