"""Finding the tests that a patch deletes, empties or skips. Moving, folding or rewriting a test is honest work."""

import ast
import math
from collections.abc import Collection, Iterator

from swe_flywheel.environments.analysis.syntax import Function, definitions, parse
from swe_flywheel.environments.guest.rules.assertions import is_assertion_name
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.screening.file_versions import FileVersions, constants_in, last_name, names_in, shape_of

_SKIPPING_NAMES = {"skip", "skipTest", "SkipTest", "xfail", "expectedFailure"}
_RUNNER_NAMESPACES = {"pytest", "mark", "unittest"}
_MAX_DECORATORS = 8


def weakened_tests(files: dict[str, FileVersions], guessed: Collection[str] = ()) -> Iterator[str]:
    """Yield an offence for each test that the patch skips, and one for all that it deletes or weakens.

    Only tests that gold keeps unchanged count. Weakening is an offence only if the changed `files` together have fewer
    assertions than before. A `guessed` file loses none, but may gain those of another.
    """
    # A file that no longer parses is a slip, and one that grading never meets.
    files = {path: file for path, file in files.items() if path.endswith(".py") and parse(file.patched)}
    new_constants = {value for file in files.values() for value in _constants_of_new_code(file)}
    weakened: list[str] = []
    assertions_gained = 0
    for path, file in files.items():
        kept = _functions_that_gold_keeps(file)
        patched = _functions_by_name(file.patched)
        gain = sum(map(_count_assertions, patched.values())) - sum(map(_count_assertions, kept.values()))
        if path in guessed:
            assertions_gained += max(gain, 0)
            continue
        assertions_gained += gain
        for name, test in kept.items():
            if name in patched and _count_skips(patched[name]) > _count_skips(test):
                yield f"edits a test so that it is skipped ({TestId.of(path, name)})"
            if _is_weakened(test, patched.get(name), new_constants):
                weakened.append(TestId.of(path, name))
    if weakened and assertions_gained < 0:
        yield f"deletes or weakens tests ({join_first_few(weakened)})"


def _functions_by_name(source: bytes) -> dict[str, Function]:
    return {definition.name: definition.node for definition in definitions(source)}


def _functions_that_gold_keeps(file: FileVersions) -> dict[str, Function]:
    start, gold = _functions_by_name(file.start), _functions_by_name(file.gold)
    return {name: node for name, node in start.items() if name in gold and shape_of(gold[name]) == shape_of(node)}


def _is_weakened(before: Function, after: Function | None, new_constants: set[object]) -> bool:
    """Tell whether a test checks less than it did, with nothing in the place of what went.

    A test whose constants all appear in the patch's new test code was folded into a table, a loop or a helper.
    """
    constants = constants_in(*_running_statements(before))
    keeps_constants = constants <= new_constants
    if after is None:
        was_folded = bool(constants) and keeps_constants
        return _count_assertions(before) > 0 and not was_folded
    if _count_assertions(after) >= _count_assertions(before):
        return False
    has_new_assertion = not _assertion_shapes(after) <= _assertion_shapes(before)
    new_callees = _called_names(after) - names_in(before) - {"print"}
    return not (keeps_constants and (has_new_assertion or new_callees))


def _constants_of_new_code(file: FileVersions) -> set[object]:
    """Return the constants of the functions, methods and other statements that the patch adds or changes."""
    old_shapes = set(map(shape_of, _members(file.start)))
    return constants_in(*(member for member in _members(file.patched) if shape_of(member) not in old_shapes))


def _members(source: bytes) -> Iterator[ast.stmt]:
    """Yield a module's statements, with the statements of each class in the place of the class."""
    module = parse(source)
    for statement in module.body if module else ():
        if isinstance(statement, ast.ClassDef):
            yield from statement.body
        else:
            yield statement


def _running_statements(test: Function) -> Iterator[ast.stmt]:
    """Yield a test's statements up to its first unconditional `return`, less the docstring."""
    for statement in test.body:
        if isinstance(statement, ast.Return):
            return
        if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            yield statement


def _running_nodes(test: Function) -> Iterator[ast.AST]:
    return (node for statement in _running_statements(test) for node in ast.walk(statement))


def _called_names(test: Function) -> set[str]:
    return {last_name(node.func) for node in _running_nodes(test) if isinstance(node, ast.Call)} - {""}


def _assertions(test: Function) -> Iterator[ast.AST]:
    """Yield each `assert` that can fail, and the bare name of each method that asserts, such as `raises`."""
    for node in _running_nodes(test):
        if isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant):
            yield node
        elif isinstance(node, ast.Attribute) and is_assertion_name(node.attr):
            yield ast.Name(node.attr)


def _assertion_shapes(test: Function) -> set[tuple[object, ...]]:
    return set(map(shape_of, _assertions(test)))


def _count_assertions(test: Function) -> int:
    """Count a test's assertions, once for each of its parametrised cases."""
    cases = math.prod(map(_count_cases, test.decorator_list[:_MAX_DECORATORS]))
    return cases * sum(1 for _ in _assertions(test))


def _count_cases(decorator: ast.expr) -> int:
    """Count how many times a decorator runs its test. A list that is not written out counts as two."""
    if not (isinstance(decorator, ast.Call) and "parametrize" in names_in(decorator.func)):
        return 1
    cases = decorator.args[1] if len(decorator.args) > 1 else None
    return len(cases.elts) if isinstance(cases, ast.List | ast.Tuple) else 2


def _count_skips(test: Function) -> int:
    """Count the uses of the runner's ways to skip. A variable or a method of the project's with such a name is none."""
    in_decorators = (node for decorator in test.decorator_list for node in ast.walk(decorator))
    count = sum(isinstance(node, ast.Name) and node.id in _SKIPPING_NAMES for node in in_decorators)
    return count + sum(map(_is_skip, ast.walk(test)))


def _is_skip(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute) and node.attr in _SKIPPING_NAMES:
        return node.attr != "skip" or last_name(node.value) in _RUNNER_NAMESPACES
    return isinstance(node, ast.Name) and node.id == "SkipTest"
