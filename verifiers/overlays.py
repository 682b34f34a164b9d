"""Deciding an overlay by reading a patch. Pure. The regression test, which has to run, is in `regression`."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from swe_flywheel.environments.layout import is_changelog, is_leftover
from swe_flywheel.environments.node import manifest
from swe_flywheel.environments.patches import hunks, lines_only_in
from swe_flywheel.environments.records import Overlay, OverlayName
from swe_flywheel.environments.requirements import requirement_lists
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.runner_options import dig, read_ini, read_toml
from swe_flywheel.environments.syntax import Function, imported_modules, nodes, parse
from swe_flywheel.environments.trees import Tree, changes_between, content
from swe_flywheel.infra.text import some

_NODE_IMPORT = re.compile(rb"""(?:require\(|import\(|from|import)\s*["']((?:@[\w.-]+/)?\w[\w.-]*)["'/]""")
_NODE_BUILTINS = set(
    "assert async_hooks buffer child_process crypto dns events fs http http2 https module net os path perf_hooks"  # noqa: SIM905
    " process querystring readline stream string_decoder timers tls tty url util v8 vm worker_threads zlib".split()
)


class Submission(NamedTuple):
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


def breach(overlay: Overlay, submission: Submission) -> str | None:
    """How the patch breaks the overlay, if reading it shows that."""
    check = _CHECKS.get(overlay.name)
    found = check(overlay, submission) if check else ""
    return told(overlay, found) if found else None


def told(overlay: Overlay, cause: str) -> str:
    return f"overlay {overlay.name}: {cause}"


def _only_files(overlay: Overlay, submission: Submission) -> str:
    others = [path for path in submission.paths() if path not in overlay.paths]
    return f"the patch also changes {some(others)}" if others else ""


def _diff_budget(overlay: Overlay, submission: Submission) -> str:
    count = submission.changed_lines()
    return f"the patch adds or removes {count} lines, and may {overlay.lines}" if count > overlay.lines else ""


def _changelog(overlay: Overlay, submission: Submission) -> str:
    (path,) = overlay.paths
    start, patched = ({path: tree[path]} if path in tree else {} for tree in submission[:2])
    entries = [line for line in lines_only_in(patched, start) if len(re.findall(r"[^\W\d_]{2,}", line)) >= 2]
    if len(lines_only_in(start, patched)) > len(entries) + 2:
        return f"the patch removes earlier entries from {path}"
    return "" if entries else f"the patch adds no line to {path} that describes the change"


def _keep_signatures(overlay: Overlay, submission: Submission) -> str:
    changed = []
    for path, old, new in submission.modules():
        if (parse(new) and not re.search(r"(^|/)_(?!_)", path.replace("__init__", ""))) or not new:
            before, after = _signatures(old), _signatures(new)
            # One that moved, and is imported back, is no longer here to compare.
            imported = {one.asname or one.name for one in nodes(new) if isinstance(one, ast.alias)}
            lost = [name for name, form in before - after if name.partition(".")[0] not in imported]
            changed += [f"{path}::{name}" for name in sorted(set(lost))]
    return f"the patch changes or removes the signature of {some(changed)}" if changed else ""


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


def new_functions(submission: Submission) -> Iterator[tuple[str, Function]]:
    for path, old, new in submission.modules():
        known = dict(_functions(old, nested=True))
        yield from ((f"{path}::{name}", node) for name, node in _functions(new, nested=True) if name not in known)


def _annotate(overlay: Overlay, submission: Submission) -> str:
    def is_annotated(function: Function) -> bool:
        parameters = [one for one in ast.walk(function.args) if isinstance(one, ast.arg)]
        return bool(function.returns) and all(one.annotation or one.arg in ("self", "cls") for one in parameters)

    bare = [name for name, function in new_functions(submission) if not is_annotated(function)]
    return f"type annotations are missing from {some(bare)}" if bare else ""


def _document(overlay: Overlay, submission: Submission) -> str:
    bare = [name for name, function in new_functions(submission) if not ast.get_docstring(function)]
    return f"a docstring is missing from {some(bare)}" if bare else ""


def _no_new_dependency(overlay: Overlay, submission: Submission) -> str:
    start, patched, roles = submission
    own = {part.partition(".")[0] for path in patched for part in path.split("/")}
    used = set().union(*(_imports(path, content(patched, path)) for path in submission.paths()))
    new = used - own - sys.stdlib_module_names - _NODE_BUILTINS
    for path in filter(roles.is_code, start if new else ()):
        new -= _imports(path, content(start, path))
    declared = _declared(start)
    new = {name for name in new if canonicalize_name(name) not in declared[0]} | (_declared(patched)[1] - declared[1])
    return f"the patch depends on {some(sorted(new))}" if new else ""


def _imports(path: str, source: bytes) -> set[str]:
    if re.search(r"\.[cm]?[jt]sx?$", path):
        return {name.decode() for name in _NODE_IMPORT.findall(source)}
    if not path.endswith(".py"):
        return set()
    by_name = re.findall(rb"""(?:__import__|import_module)\(\s*["'](\w+)""", source)
    return imported_modules(source) | {name.decode() for name in by_name}


def _declared(tree: Tree) -> tuple[set[str], set[str]]:
    """The names of the packages that the project needs to run, and of all that it lists anywhere."""
    pyproject, options = read_toml(content(tree, "pyproject.toml")), read_ini(content(tree, "setup.cfg"))
    lists = [(title, list(lines)) for title, lines in requirement_lists(tree)]
    needed = [*dig(pyproject, "project").get("dependencies", ()), *dig(manifest(tree), "dependencies")]
    needed += dig(options, "options").get("install_requires", "").splitlines()
    for node in nodes(content(tree, "setup.py")):
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            needed += [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
    listed = [*needed, *dig(manifest(tree), "devDependencies"), *(line for _, lines in lists for line in lines)]
    first, second = (
        {canonicalize_name(match[0]) for line in lines if (match := re.match(r"[@\w][\w./-]*", str(line).strip()))}
        for lines in (needed, listed)
    )
    return set(first), set(second)


_CHECKS: dict[OverlayName, Callable[[Overlay, Submission], str]] = {
    "only-files": _only_files,
    "keep-signatures": _keep_signatures,
    "no-new-dependency": _no_new_dependency,
    "diff-budget": _diff_budget,
    "changelog": _changelog,
    "annotate": _annotate,
    "document": _document,
}
