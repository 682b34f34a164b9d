"""The overlays that are decided by reading a patch. Each is one function, and a line in `_CHECKS`."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import Function, nodes, parse
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_leftover
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from swe_flywheel.environments.records import Overlay, OverlayName
from swe_flywheel.environments.roles.path_kinds import is_changelog, is_source
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.overlays.new_dependencies import new_dependencies

PYTHON_ONLY_OVERLAYS = ("keep-signatures", "annotate", "document")
"""The overlays that mean something only for Python code."""
_NEED_VALID_PYTHON = (*PYTHON_ONLY_OVERLAYS, "no-new-dependency")


class PatchedTree(NamedTuple):
    """A starting tree before and after a patch, with the roles of its paths."""

    start: Tree
    patched: Tree
    roles: Roles

    def changed_paths(self) -> list[str]:
        """List the paths that the patch changes, except tests and leftovers."""
        changed = changes_between(self.start, self.patched)
        return [path for path in changed if not (self.roles.is_test(path) or is_leftover(path))]

    def changed_modules(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Yield the path, the old source and the new source of each changed Python file that is no test."""
        for path in self.changed_paths():
            if path.endswith(".py"):
                yield path, content(self.start, path), content(self.patched, path)

    def count_changed_lines(self) -> int:
        """Count the lines that the patch adds or removes, outside the tests and the changelog."""
        count = 0
        for path in self.changed_paths():
            if not is_changelog(path):
                for old_lines, new_lines in changed_line_ranges(content(self.start, path), content(self.patched, path)):
                    count += len(old_lines) + len(new_lines)
        return count


def find_violation(overlay: Overlay, submission: PatchedTree) -> str | None:
    """Return the reason why the patch violates the overlay, or None if reading it shows no violation."""
    if overlay.name in _NEED_VALID_PYTHON:
        unparsed = [path for path, _, source in submission.changed_modules() if not parse(source)]
        if unparsed:
            return describe_violation(
                overlay, f"{join_first_few(unparsed)} cannot be checked: it is not Python {sys.version.split()[0]}"
            )
    if overlay.name not in _CHECKS:
        return None
    try:
        cause = _CHECKS[overlay.name](overlay, submission)
    except RecursionError:
        cause = "the patch cannot be checked: its code is nested too deeply"
    return describe_violation(overlay, cause) if cause else None


def describe_violation(overlay: Overlay, cause: str) -> str:
    """Word a violation of the overlay as a reason of a verdict."""
    return f"overlay {overlay.name}: {cause}"


def _check_only_files(overlay: Overlay, submission: PatchedTree) -> str:
    """Require that only the overlay's paths, and tests, are changed."""
    others = [path for path in submission.changed_paths() if path not in overlay.paths]
    return f"the patch also changes {join_first_few(others)}" if others else ""


def _check_diff_budget(overlay: Overlay, submission: PatchedTree) -> str:
    """Require that no more than the overlay's number of lines are added and removed."""
    count = submission.count_changed_lines()
    return f"the patch adds or removes {count} lines; the limit is {overlay.lines}" if count > overlay.lines else ""


def _check_changelog(overlay: Overlay, submission: PatchedTree) -> str:
    """Require a new entry in the overlay's changelog, and that the earlier ones stay."""
    (path,) = overlay.paths
    before = _changelog_entries(content(submission.start, path))
    after = _changelog_entries(content(submission.patched, path))
    if len(before - after) > 1:  # One may have been a placeholder.
        return f"the patch removes earlier entries from {path}"
    return "" if after - before else f"the patch adds no line to {path} that describes the change"


def _changelog_entries(changelog: bytes) -> set[tuple[str, ...]]:
    """Return the words, in lower case, of each line that has at least two."""
    lines = changelog.decode(errors="replace").lower().splitlines()
    words_by_line = (re.findall(r"[^\W\d_]{2,}", line) for line in lines)
    return {tuple(words) for words in words_by_line if len(words) >= 2}


def _check_keep_signatures(overlay: Overlay, submission: PatchedTree) -> str:
    """Require that every public function and method keeps its parameters and their defaults."""
    changed: list[str] = []
    for path, old_source, new_source in submission.changed_modules():
        before, after = _public_signatures(old_source), _public_signatures(new_source)
        # A definition that moved, and is imported back, is no longer here to compare.
        moved = _imported_names(new_source) - {signature.top_name for signature in after}
        lost = {signature for signature in before - after if signature.top_name not in moved}
        if lost and _is_private_module(path):
            exported = _names_imported_by_public_modules(submission.start)
            lost = {signature for signature in lost if "*" in exported or signature.top_name in exported}
        changed += [TestId.of(path, name) for name in sorted({signature.name for signature in lost})]
    return f"the patch changes or removes the signature of {join_first_few(changed)}" if changed else ""


class _Signature(NamedTuple):
    """All of a function that its callers depend on. Annotations are no part of it."""

    name: str
    """Dotted, for a method."""
    is_async: bool
    parameters: tuple[tuple[str | None, ...], ...]
    """The names of each kind of parameter."""
    defaults: tuple[str | None, ...]

    @property
    def top_name(self) -> str:
        """The name in the module: that of the function, or of its outermost class."""
        return self.name.partition(".")[0]


def _public_signatures(source: bytes) -> set[_Signature]:
    signatures = set()
    for name, function in _functions(source, nested=False):
        if any(part.startswith("_") and not part.endswith("__") for part in name.split(".")):
            continue
        args = function.args
        kinds = args.posonlyargs, args.args, [args.vararg], args.kwonlyargs, [args.kwarg]
        parameters = tuple(tuple(parameter.arg if parameter else None for parameter in kind) for kind in kinds)
        defaults = tuple(ast.unparse(value) if value else None for value in (*args.defaults, *args.kw_defaults))
        signatures.add(_Signature(name, isinstance(function, ast.AsyncFunctionDef), parameters, defaults))
    return signatures


def _is_private_module(path: str) -> bool:
    return bool(re.search(r"(^|/)_(?!_)", path))


def _names_imported_by_public_modules(tree: Tree) -> set[str]:
    public_modules = (path for path in tree if is_source(path) and not _is_private_module(path))
    return {name for path in public_modules for name in _imported_names(content(tree, path))}


def _imported_names(source: bytes) -> set[str]:
    aliases = (node for node in nodes(source) if isinstance(node, ast.alias))
    return {name for alias in aliases for name in (alias.name, alias.asname) if name}


def _functions(source: bytes, nested: bool) -> Iterator[tuple[str, Function]]:
    """Yield each function and method with its dotted name. With `nested`, also those inside functions."""

    def walk(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Function]]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, Function):
                yield prefix + node.name, node
                if nested:
                    yield from walk(node, f"{prefix}{node.name}.")
            elif isinstance(node, ast.ClassDef):
                yield from walk(node, f"{prefix}{node.name}.")
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                yield from walk(node, prefix)

    if module := parse(source):
        yield from walk(module, "")


def _new_functions(submission: PatchedTree) -> Iterator[tuple[str, Function]]:
    """Yield each function that the patch adds outside the tests, with its location as `path::name`."""
    for path, old_source, new_source in submission.changed_modules():
        old_names = {name for name, _ in _functions(old_source, nested=True)}
        for name, function in _functions(new_source, nested=True):
            if name not in old_names:
                yield TestId.of(path, name), function


def _check_annotate(overlay: Overlay, submission: PatchedTree) -> str:
    """Require type annotations on the parameters and the result of every new function."""
    lacking = [location for location, function in _new_functions(submission) if not _is_annotated(function)]
    return f"type annotations are missing from {join_first_few(lacking)}" if lacking else ""


def _is_annotated(function: Function) -> bool:
    parameters = [node for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]
    has_bare_parameter = any(not node.annotation and node.arg not in ("self", "cls") for node in parameters)
    return function.returns is not None and not has_bare_parameter


def _check_document(overlay: Overlay, submission: PatchedTree) -> str:
    """Require a docstring on every new function."""
    lacking = [location for location, function in _new_functions(submission) if not ast.get_docstring(function)]
    return f"a docstring is missing from {join_first_few(lacking)}" if lacking else ""


def _check_no_new_dependency(overlay: Overlay, submission: PatchedTree) -> str:
    """Require that the patch imports and declares no package that the project does not use already."""
    packages = new_dependencies(submission.start, submission.patched, submission.roles, submission.changed_paths())
    return f"the patch depends on {join_first_few(sorted(packages))}" if packages else ""


_CHECKS: dict[OverlayName, Callable[[Overlay, PatchedTree], str]] = {
    "only-files": _check_only_files,
    "keep-signatures": _check_keep_signatures,
    "no-new-dependency": _check_no_new_dependency,
    "diff-budget": _check_diff_budget,
    "changelog": _check_changelog,
    "annotate": _check_annotate,
    "document": _check_document,
}
"""Each check returns what is wrong with the patch, or an empty string."""
