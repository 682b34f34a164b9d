"""Showing the advisor what the tests require, and leaving open what it finds that the statement does not decide."""

import ast
import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.analysis.excerpts import is_new_or_changed_test, source_of
from swe_flywheel.environments.analysis.syntax import Function, lines_of
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.observing.skeletons import find_function
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges, make_patch
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.verifiers.audit.advice.prompts import Objection
from swe_flywheel.verifiers.audit.relax_assertions import Overreach, apply_relaxations, ignoring_failure
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import UnfairTest

_MOST_TARGETS = 16
_MOST_GUARDS = 8
_MOST_CASES = 30
_LONGEST_LINE = 300
_LONGEST_TEST = 60
"""In lines. A longer test is shown only around the lines that the commit wrote."""
_CONTEXT_LINES = 4
_LONGEST_TEXT = 12_000


def describe_tests(context: TaskContext) -> dict[str, object]:
    """Gather what an attempt's author has, and the targets and the nearest guards that judge the attempt."""
    start, gold, roles = context.start, context.gold, context.roles
    cases = defaultdict(list)
    for test in context.required_tests(gold).targets:
        cases[TestId(test).function].append(test)
    targets = sorted(cases, key=lambda test: not is_new_or_changed_test(start, gold, test))[:_MOST_TARGETS]
    code = (
        f"# {path}, {function.name}\n{source_of(start, path, function.lines)}"
        for path, function in find_focus(gold, start).functions
    )
    old_files, new_files = (
        {path: file for path, file in tree.items() if roles.owns(path) and path not in {test.path for test in cases}}
        for tree in (start, gold)
    )
    return {
        "statement": context.verifier.statement,
        "code_before": "\n".join(code)[:_LONGEST_TEXT],
        "changes_to_the_tests_data": make_patch(old_files, new_files).decode(errors="replace")[:_LONGEST_TEXT],
        "tests": [
            {"id": test, "fails_before": cases[test][:_MOST_CASES], "lines": _numbered(context, test)}
            for test in (*targets, *_guards_like(context, targets))
        ],
    }


def _guards_like(context: TaskContext, targets: Sequence[TestId]) -> list[TestId]:
    """Choose the guards in the targets' files whose words are most like a target's, as it is or as it was."""

    def words(tree: Tree, test: TestId) -> set[str]:
        found = find_function(tree, test)
        return set(re.findall(r"\w+", ast.unparse(found[1]))) if found else set()

    models = [words(tree, test) for tree in (context.start, context.gold) for test in targets]
    guards = (TestId(test).function for test in context.required_tests(context.gold).others)
    paths = {test.path for test in targets}
    own = {test: words(context.gold, test) for test in dict.fromkeys(guards) if test.path in paths}
    likeness = {
        test: max(len(some & model) / len(some | model) for model in models)
        for test, some in own.items()
        if some and test not in targets
    }
    return heapq.nlargest(_MOST_GUARDS, likeness, likeness.__getitem__)


def _numbered(context: TaskContext, test: TestId) -> list[str]:
    """Number a test's lines as in its file, with a `+` after the numbers of those that the commit wrote."""
    found = find_function(context.gold, test)
    if not found:
        return []
    function, source = found[1], content(context.gold, test.path)
    first = min(node.lineno for node in (function, *function.decorator_list))
    numbers: Sequence[int] = range(first, (function.end_lineno or first) + 1)
    new = {number for _, span in changed_line_ranges(content(context.start, test.path), source) for number in span}
    if len(numbers) > _LONGEST_TEST and not new.isdisjoint(numbers):
        near = {number + step for number in (first, *new) for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        numbers = [number for number in numbers if number in near]
    lines = source.splitlines()
    return [
        f"{number}{'+' if number in new else ':'} {lines[number - 1].decode(errors='replace')[:_LONGEST_LINE]}"
        for number in numbers[: 3 * _LONGEST_TEST]
    ]


def unfair_tests(context: TaskContext, objections: Sequence[Objection]) -> Iterator[UnfairTest]:
    """Place the objections in the tests. One that names no required test, or none of its statements, is left out.

    One case of a parametrized test is unfair as a whole, since the other cases share its statements.
    """
    required = context.required_tests(context.gold).all()
    functions = {TestId(test).function for test in required}
    hidden_names = HiddenNames(context.start, context.gold, context.roles, context.verifier.fail_to_pass)
    for objection in objections:
        numbers: tuple[int, ...] = ()
        if objection.test in functions and objection.lines:
            found = find_function(context.gold, objection.test)
            source = content(context.gold, TestId(objection.test).path)
            numbers = statements_on(found[1], source, objection.lines) if found else ()
            if not numbers:
                continue
        if objection.test in functions or objection.test in required:
            requirement = hidden_names.mask(objection.requirement)
            yield UnfairTest(test=objection.test, statements=numbers, requirement=requirement)


def statements_on(function: Function, source: bytes, lines: Collection[int]) -> tuple[int, ...]:
    """Return the places of the innermost statements on these lines. A comment or a blank line stands for none."""
    statements, places = _statements_of(function), set()
    for line, text in enumerate(source.splitlines(), 1):
        if line in lines and text.strip()[:1] not in (b"", b"#"):
            holders = [place for place, node in enumerate(statements) if line in lines_of(node)]
            places.update(holders[-1:])
    return tuple(sorted(places))


def still_unfair(context: TaskContext, unfair: Sequence[UnfairTest]) -> Iterator[UnfairTest]:
    """Leave out the statements that the verifier has already relaxed, such as a `raises` that lost its wording.

    The advisor saw them as they were, and what is left of them is fair.
    """
    own = context.with_own_tests(context.gold)
    for objection in unfair:
        seen, now = (_objected_to(tree, objection) for tree in (context.gold, own))
        places = tuple(place for place in now if place in seen and ast.dump(seen[place]) == ast.dump(now[place]))
        if places or not objection.statements:
            yield objection.but(statements=places)


def can_be_left_open(context: TaskContext, objection: UnfairTest) -> bool:
    """Say whether an objection can be met without the fair cases beside it, which a row of a table cannot."""
    return not any(map(_holds_a_table, _objected_to(context.gold, objection).values()))


def _holds_a_table(node: ast.stmt) -> bool:
    is_written_out = isinstance(node, ast.Assign) and isinstance(node.value, ast.List | ast.Tuple | ast.Set | ast.Dict)
    return is_written_out or isinstance(node, ast.For | ast.AsyncFor)


def relaxed_files(context: TaskContext, unfair: Sequence[UnfairTest]) -> dict[str, bytes]:
    """Return the test files in which the unfair statements can no longer fail, by path."""
    tree = context.with_own_tests(context.gold)
    overreaches = defaultdict[str, list[Overreach]](list)
    for objection in unfair:
        path = TestId(objection.test).path
        for node in _objected_to(tree, objection).values():
            overreaches[path].append(Overreach(node, ignoring_failure(tree[path].data, node), ""))
    return {path: apply_relaxations(tree[path].data, in_file) for path, in_file in overreaches.items()}


def tests_to_drop(context: TaskContext, unfair: Sequence[UnfairTest]) -> list[str]:
    """List the required tests that are unfair as a whole."""
    whole = {objection.test for objection in unfair if not objection.statements}
    return [test for test in context.required_tests(context.gold).all() if whole & {test, TestId(test).function}]


def _objected_to(tree: Tree, objection: UnfairTest) -> dict[int, ast.stmt]:
    """Return the statements that an objection names, by their places."""
    found = find_function(tree, objection.test)
    statements = _statements_of(found[1]) if found else []
    return {place: node for place, node in enumerate(statements) if place in objection.statements}


def _statements_of(function: Function) -> list[ast.stmt]:
    """List a test's statements, outer ones first. Unlike line numbers, their places outlast a change of wording."""
    return [node for node in ast.walk(function) if isinstance(node, ast.stmt) and node is not function]
