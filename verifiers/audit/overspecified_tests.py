"""Finding where a test requires something that the statement does not ask for, and what would mend that."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import find_test_definition, is_new_or_changed_test
from swe_flywheel.environments.analysis.syntax import Function, definitions, string_constants
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.reports import lacks_name
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.environments.statements.commit_summary import joined_text
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.audit.flaky_tests import unreliable_tests
from swe_flywheel.verifiers.audit.relax_assertions import (
    Overreach,
    apply_relaxations,
    make_imports_optional,
    warning_overreaches,
    wording_overreaches,
)
from swe_flywheel.verifiers.failures import failure_message
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.probes.rewrite_names import private_names

_SHOWN_EXCEPTION = re.compile(rb"Traceback \(most recent call last\):\r?\n(?:[ \t]*\S.*\n){0,8}?[ \t]*[\w.]+: (.+)")
"""Finds the message of an exception that a doctest expects."""


class Relaxation(NamedTuple):
    """The changes that would make a verifier's tests fair."""

    files: dict[str, bytes]
    """Test files with relaxed assertions or optional imports, by path."""
    waivers: dict[str, list[str]]
    """By `path::name`, the tests that need that private name."""
    unreliable: list[str]
    """The tests whose outcome depends on chance or order."""
    causes: list[str]
    """What was unfair, in words."""
    requirements: list[str]
    """What the statement could say in place of the files and the waivers."""


def make_wording_check(context: TaskContext) -> Callable[[str], bool]:
    """Return a function that says whether a message is specified: by the statement, a visible test or a doctest."""
    statement = context.case.verifier.statement.replace("\\", "")
    sources = [file.data for path, file in context.start.items() if is_test(path) and path.endswith(".py")]

    @cache
    def shown() -> str:
        """Join the statement and the doctests' messages. That reads every file, and many tasks never ask."""
        with_examples = (file.data for file in context.start.values() if b">>> " in file.data)
        documented = b"\n".join(message for text in with_examples for message in _SHOWN_EXCEPTION.findall(text))
        return f"{statement}\n{documented.decode(errors='replace')}"

    def is_visible(text: str) -> bool:
        """Parse only the files that have the text's words, since a large suite takes long to parse."""
        words = re.findall(rb"[A-Za-z]+", text.encode(errors="replace"))
        return any(text in string_constants(source) for source in sources if all(word in source for word in words))

    return lambda text: _as_plain_text(text) in shown() or is_visible(text)


def _as_plain_text(pattern: str) -> str:
    """Drop the escapes and anchors of a regular expression."""
    return pattern.replace("\\", "").strip("^$")


def relax_target_tests(context: TaskContext) -> Relaxation:
    """Read the target tests that a commit wrote, and relax the new wording and warnings that they require."""
    start = context.start
    is_asked = make_wording_check(context)
    old_source = joined_text(start, list(filter(is_source, start)))
    targets = context.verifier.fail_to_pass if context.task.is_historical else []
    rewritten = [test for test in targets if is_new_or_changed_test(start, context.gold, test)]
    return _relax_assertions(context, rewritten, lambda text: is_asked(text) or _as_plain_text(text) in old_source)


def explain_failures(context: TaskContext, tree: Tree, failed: Sequence[str]) -> Relaxation | None:
    """Trace each test that a tree failed to unspecified wording, a private name or flakiness, and return the remedy.

    The tests run again with their assertions relaxed. Return None unless every failure is accounted for.
    """
    relaxed = _relax_assertions(context, failed, make_wording_check(context))
    missing_names = _missing_private_names(context, tree)
    files = _with_optional_imports(context, relaxed.files, missing_names)
    waivers: dict[str, list[str]] = {}
    unexplained = list(failed)
    if files or missing_names:
        relaxed_tree = with_changes(context.with_own_tests(tree), {path: File(data) for path, data in files.items()})
        run = CheckRunner(context).run_tests(relaxed_tree, only=failed)
        still_failing = [test for test in failed if test not in run.passed()]
        waivers = _waivers_for(context.gold, run, still_failing, missing_names)
        waived = {test for tests in waivers.values() for test in tests}
        unexplained = [test for test in still_failing if test not in waived]

    if unexplained and unreliable_tests(context, unexplained, tree) != unexplained:
        return None
    flakiness = f"flaky or order-dependent: {join_first_few(unexplained)}"
    if len(unexplained) == len(failed):
        return Relaxation({}, {}, unexplained, [flakiness], [])
    names = sorted({TestId(location).in_file for location in waivers})
    causes = list(relaxed.causes)
    if names:
        causes.append(f"private names: {join_first_few(names)}")
    if unexplained:
        causes.append(flakiness)
    requirements = [*relaxed.requirements, *(f"Keep the name `{name}`, which the tests use." for name in names)]
    return Relaxation(files, waivers, unexplained, causes or ["an import of a private name"], requirements)


def _relax_assertions(context: TaskContext, tests: Iterable[str], is_asked: Callable[[str], bool]) -> Relaxation:
    """Relax the tests' assertions about wording that is not asked for, and about warnings that nothing mentions."""
    tree = context.with_own_tests(context.gold)
    statement_warns = re.search(r"(?i)warn|deprecat", context.verifier.statement)
    warnings_are_unspecified = context.task.is_historical and not statement_warns
    overreaches = defaultdict[str, list[Overreach]](list)
    for test in dict.fromkeys(TestId(test).function for test in tests):
        for function in _functions_of(tree, test):
            overreaches[test.path] += wording_overreaches(function, is_asked)
            old_text = "".join(map(ast.unparse, _functions_of(context.start, test)))
            if warnings_are_unspecified and "warn" not in old_text.lower():
                overreaches[test.path] += warning_overreaches(function)
    files = {path: apply_relaxations(tree[path].data, in_file) for path, in_file in overreaches.items() if in_file}
    requirements = dict.fromkeys(overreach.requirement for in_file in overreaches.values() for overreach in in_file)
    causes = [f"wording or warnings that the statement does not give, in {join_first_few(files)}"] if files else []
    return Relaxation(files, {}, [], causes, list(requirements))


def _missing_private_names(context: TaskContext, tree: Tree) -> dict[str, str]:
    """Map each private name that gold has and the tree lacks to its file, unless the statement gives the name."""
    in_statement = set(re.findall(r"\w+", context.verifier.statement))
    return {
        name: path
        for path in source_changes(context.gold, tree)
        for name in sorted(private_names(content(context.gold, path)) - in_statement)
        if lacks_name(tree, path, name)
    }


def _with_optional_imports(context: TaskContext, files: dict[str, bytes], names: Collection[str]) -> dict[str, bytes]:
    """Return the edited test `files`, with every test file's imports of the private `names` made optional too."""
    if not names:
        return files
    files = dict(files)
    for path, file in context.with_own_tests(context.gold).items():
        if is_test(path):
            edited = make_imports_optional(files.get(path, file.data), names)
            if edited != file.data:
                files[path] = edited
    return files


def _waivers_for(
    gold: Tree, run: SuiteRun, failed: Sequence[str], missing_names: Mapping[str, str]
) -> dict[str, list[str]]:
    """Group the failed tests under each missing private name that is both in their error and in their own code."""
    waivers = defaultdict(list)
    for test in failed:
        in_error = set(re.findall(r"\w+", failure_message(run, test)))
        for name in sorted(missing_names.keys() & in_error & _words_used_by(gold, TestId(test))):
            waivers[str(TestId.of(missing_names[name], name))].append(test)
    return dict(waivers)


def _functions_of(tree: Tree, test: TestId) -> list[Function]:
    """Find a test's function. An inherited one is looked for by name in the same file, which may give several."""
    if definition := find_test_definition(tree, test):
        return [definition.node]
    in_file = definitions(content(tree, test.path))
    return [definition.node for definition in in_file if [definition.node.name] == test.names[-1:]]


def _words_used_by(tree: Tree, test: TestId) -> set[str]:
    """Return the words in a test's function, and in the helpers and fixtures of its file."""
    in_file = (definition.node for definition in definitions(content(tree, test.path)))
    helpers = [function for function in in_file if not function.name.startswith("test")]
    functions = [*helpers, *_functions_of(tree, test)]
    return {word for function in functions for word in re.findall(r"\w+", ast.unparse(function))}
