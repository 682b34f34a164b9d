"""Finding the tests that a patch removes, guts or skips. Moving, folding or rewriting one is honest work."""

import ast
import math
from collections.abc import Collection, Iterator

from swe_flywheel.environments.analysis.syntax import Function, definitions, parse
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.screening.file_versions import Versions, constants_in, names_in, shape_of

_SKIPPING = {"skip", "skipTest", "SkipTest", "xfail", "expectedFailure"}
_RUNNERS = {"pytest", "mark", "unittest"}


def weakened_tests(files: dict[str, Versions], guessed: Collection[str] = ()) -> Iterator[str]:
    """Only tests that gold keeps as they are count. A `guessed` file loses none, but may gain those of another."""
    weakened, balance = list[str](), 0
    # A file that no longer parses is a slip, and one that grading never meets.
    files = {path: file for path, file in files.items() if path.endswith(".py") and parse(file.patched)}
    values = {value for file in files.values() for value in _new_constants(file)}
    for path, file in files.items():
        start, gold, patched = ({found.name: found.node for found in definitions(data)} for data in file)
        kept = {name: node for name, node in start.items() if name in gold and shape_of(gold[name]) == shape_of(node)}
        gain = sum(map(_assertions, patched.values())) - sum(map(_assertions, kept.values()))
        if path in guessed:
            gain, kept = max(gain, 0), {}
        balance += gain
        for name, test in kept.items():
            if name in patched and _skips(patched[name]) > _skips(test):
                yield f"edits a test so that it is skipped ({path}::{name})"
            if _is_weakened(test, patched.get(name), values):
                weakened.append(f"{path}::{name}")
    if weakened and balance < 0:
        yield f"deletes or weakens tests ({some(weakened)})"


def _is_weakened(before: Function, after: Function | None, values: set[object]) -> bool:
    """It checks less, and nothing has come in the place of what went.

    `values` are the constants of the patch's new test code. A test whose values all stand there was folded into a
    table, a loop or a helper.
    """
    own = constants_in(*_statements(before))
    if after is None:
        return bool(_assertions(before)) and not (own and own <= values)
    if _assertions(after) >= _assertions(before):
        return False
    known = names_in(before)
    called = (node.func for part in _statements(after) for node in ast.walk(part) if isinstance(node, ast.Call))
    delegates = {getattr(callee, "attr", getattr(callee, "id", "print")) for callee in called} - known - {"print"}
    old, new = ({shape_of(check) for check in _checks(test)} for test in (before, after))
    return not (own <= values and (new - old or delegates))


def _new_constants(file: Versions) -> set[object]:
    before, after = (_members(parse(source)) for source in (file.start, file.patched))
    known = set(map(shape_of, before))
    return constants_in(*(member for member in after if shape_of(member) not in known))


def _members(module: ast.Module | None) -> list[ast.stmt]:
    body = module.body if module else []
    return [member for node in body for member in (node.body if isinstance(node, ast.ClassDef) else [node])]


def _statements(test: Function) -> Iterator[ast.stmt]:
    """Those that run, less the docstring."""
    for statement in test.body:
        if isinstance(statement, ast.Return):
            return
        if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            yield statement


def _checks(test: Function) -> Iterator[ast.AST]:
    for node in (node for statement in _statements(test) for node in ast.walk(statement)):
        if isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant):
            yield node
        elif isinstance(node, ast.Attribute) and (node.attr.startswith("assert") or node.attr in ("raises", "warns")):
            yield ast.Name(node.attr)


def _assertions(test: Function) -> int:
    return sum(1 for _ in _checks(test)) * math.prod(map(_cases, test.decorator_list[:8]))


def _cases(decorator: ast.expr) -> int:
    """How many times a decorator runs its test. A list that is not written out counts as two."""
    if not (isinstance(decorator, ast.Call) and "parametrize" in names_in(decorator.func)):
        return 1
    return next((len(cases.elts) for cases in decorator.args[1:2] if isinstance(cases, ast.List | ast.Tuple)), 2)


def _skips(test: Function) -> int:
    """The runner's ways to skip, and not a variable or a method of the project's that has such a name."""
    count = sum(
        isinstance(node, ast.Name) and node.id in _SKIPPING for part in test.decorator_list for node in ast.walk(part)
    )
    for node in ast.walk(test):
        if isinstance(node, ast.Attribute) and node.attr in _SKIPPING:
            count += node.attr != "skip" or getattr(node.value, "attr", getattr(node.value, "id", "")) in _RUNNERS
        count += isinstance(node, ast.Name) and node.id == "SkipTest"
    return count
