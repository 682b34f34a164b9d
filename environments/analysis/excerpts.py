"""Reproductions cut from a test's own text, for symptoms that no recorded call shows."""

import ast
import copy
import re
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.analysis.syntax import Definition, Function, definitions, parse
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.patches.unified_diff import hunks

_LONGEST, _HELPER_DEPTH = 45, 2
_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class")
_SIDE_EFFECT = re.compile(
    r".*[wW]arn.*|deprecated_call|cap(log|sys|fd).*|assert(No)?Logs|assert_\w*(call|await).*|call(ed|_count|_args.*)"
    r"|std(out|err)|getvalue|read(_text|_bytes)?|exists|mock.*|patch|monkeypatch"
)
_TEST_NAME = re.compile(r"test(?!_?(data|cases))|Test|.*TestCase$")


def definition_of(tree: Tree, place: str) -> Definition | None:
    """`place` is a test's id, or where it is written."""
    path, _, name = place.partition("::")
    name = name.partition("[")[0].replace("::", ".")
    return next((one for one in definitions(content(tree, path)) if one.name == name), None)


def is_rewritten(start: Tree, gold: Tree, place: str) -> bool:
    old, new = definition_of(start, place), definition_of(gold, place)
    try:
        return new is not None and (old is None or ast.dump(old.node) != ast.dump(new.node))
    except RecursionError:
        return True


def asks_more_than_values(tree: Tree, place: str) -> bool:
    """The test also watches warnings, logs, output, files or mocks, which a call and its result do not convey."""
    function = definition_of(tree, place)
    return bool(function and any(map(_SIDE_EFFECT.fullmatch, _words(function.node))))


def excerpt_of_test(start: Tree, gold: Tree, place: str) -> str:
    """The test without its name, comments and docstring. Of a long one, what leads up to the newest lines."""
    if not (function := definition_of(gold, place)):
        return ""
    node, path = copy.copy(function.node), place.partition("::")[0]
    node.name, node.body = "reproduce", (node.body[1:] if ast.get_docstring(node) else node.body) or node.body
    node.decorator_list = [_newest_cases(one, definition_of(start, place)) for one in node.decorator_list]
    new = {line for _, lines in hunks(content(start, path), content(gold, path)) for line in lines}
    fresh = [one for one in node.body if not new.isdisjoint(range(one.lineno, (one.end_lineno or 0) + 1))]
    if fresh and len(function.lines) > _LONGEST:
        before = [one for one in node.body if one.lineno <= fresh[-1].lineno]
        kept = [one for one in before if one in fresh or not ast.unparse(one).startswith(("assert", "self.assert"))]
        spare = _length(kept) - _LONGEST + 1
        # The oldest calls go first, and what defines a name last.
        for one in sorted((one for one in kept if one not in fresh), key=lambda one: not isinstance(one, ast.Expr)):
            if spare > 0:
                kept.remove(one)
                spare -= _length([one])
        node.body = kept
    helpers = _shortened(_new_helpers(start, gold, path, function).splitlines())
    return "\n\n".join(filter(None, [helpers, _shortened(_compact(node).splitlines())]))


def _newest_cases(decorator: ast.expr, old: Definition | None) -> ast.expr:
    """Of a list of parameters that grew, only what was added."""
    known = {ast.dump(part) for one in (old.node.decorator_list if old else ()) for part in ast.walk(one)}
    decorator = copy.deepcopy(decorator)
    for cases in decorator.args[1:2] if isinstance(decorator, ast.Call) else ():
        if isinstance(cases, ast.List | ast.Tuple):
            cases.elts = [one for one in cases.elts if ast.dump(one) not in known] or cases.elts
    return decorator


def _new_helpers(start: Tree, gold: Tree, path: str, test: Definition) -> str:
    """The fixtures, helpers and data that the test reaches and that the commit wrote. The checkout has the rest."""
    if start.get(path) == gold.get(path):
        return ""
    owner = test.name.rpartition(".")[0]
    old = {ast.dump(node) for _, node in _beside(content(start, path), owner)}
    beside = [(name, node) for name, node in _beside(content(gold, path), owner) if not _TEST_NAME.match(name)]
    reached = {*_SET_UP, *_words(test.node)}
    for _ in range(_HELPER_DEPTH):
        reached.update(*(_words(node) for name, node in beside if name in reached))
    return "\n\n".join(_compact(node) for name, node in beside if name in reached and ast.dump(node) not in old)


def _length(statements: list[ast.stmt]) -> int:
    return sum(_compact(one).count("\n") + 1 for one in statements)


def _compact(node: ast.AST) -> str:
    """With no blank line, since those part one helper from the next."""
    return "\n".join(filter(None, ast.unparse(node).splitlines()))


def _beside(source: bytes, owner: str) -> Iterator[tuple[str, ast.stmt]]:
    """What the module and the class `owner` define."""
    module = parse(source)
    body = module.body if module else []
    inner = [one for node in body if isinstance(node, ast.ClassDef) and node.name == owner for one in node.body]
    for node in (*body, *inner):
        if isinstance(node, Function | ast.ClassDef) and node.name != owner:
            yield node.name, node
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            yield node.targets[0].id, node


def _words(node: ast.AST) -> set[str]:
    found = (getattr(part, field, None) for part in ast.walk(node) for field in ("id", "attr", "arg"))
    return {word for word in found if isinstance(word, str)}


def added_passages(start: Tree, gold: Tree, path: str) -> str:
    """What the commit wrote into a test file, in any language, with the line above each passage."""
    lines = content(gold, path).decode(errors="replace").splitlines()
    spans = [new for _, new in hunks(content(start, path), content(gold, path)) if new]
    passages = ["\n".join(lines[max(new.start - 2, 0) : new.stop - 1]) for new in spans]
    code = [line for one in passages for line in [*textwrap.dedent(one).splitlines(), "..."]][:-1]
    return _shortened([line for line in code if line.strip() and not line.lstrip().startswith(("//", "# "))], 2)


def _shortened(lines: list[str], times: int = 1) -> str:
    lines = [line if len(line) <= 1000 else f"{line[:500]} ... {line[-500:]}" for line in lines]
    return "\n".join(lines if len(lines) <= times * _LONGEST else [*lines[: times * _LONGEST], "..."])
