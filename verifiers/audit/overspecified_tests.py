"""Tracing a test's failure to something that the statement does not ask for, and what would mend that."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import definition_of, is_rewritten
from swe_flywheel.environments.analysis.syntax import Function, definitions, strings
from swe_flywheel.environments.files.trees import Tree, content, with_changes
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.roles.path_kinds import is_source, is_test
from swe_flywheel.environments.statements.commit_summary import texts
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.audit.flaky_tests import unreliable_tests
from swe_flywheel.verifiers.audit.relax_assertions import (
    Excess,
    importing_if_there,
    warning_excesses,
    without_excesses,
    wording_excesses,
)
from swe_flywheel.verifiers.failures import failure_message
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.probes.rewrite_names import private_names


class Relaxation(NamedTuple):
    files: dict[str, bytes]
    waivers: dict[str, list[str]]
    unreliable: list[str]
    causes: list[str]
    required: list[str]
    """What the statement could say in place of the files and the waivers."""


def asked_wording(grader: Grader) -> Callable[[str], bool]:
    """The statement gives it, or a test that the agent can read does."""
    statement, start = grader.case.verifier.statement.replace("\\", ""), grader.start
    visible = {one for path in start if is_test(path) and path.endswith(".py") for one in strings(start[path].data)}
    return lambda text: text in visible or text.replace("\\", "").strip("^$") in statement


def unasked_in_targets(grader: Grader) -> Relaxation:
    """The new wording and warnings that a commit's tests require, found by reading them."""
    start, asked, case = grader.start, asked_wording(grader), grader.case
    old = texts(start, list(filter(is_source, start)))
    own = [
        test
        for test in case.verifier.fail_to_pass
        if case.task.is_historical and is_rewritten(start, grader.gold, test)
    ]
    return _of_assertions(grader, own, lambda text: asked(text) or text.replace("\\", "").strip("^$") in old)


def trace(grader: Grader, tree: Tree, failed: Sequence[str]) -> Relaxation | None:
    """None unless every one of the `failed` tests is accounted for."""
    relaxation = _of_assertions(grader, failed, asked_wording(grader))
    gone, files = _private_names_gone(grader, tree), dict(relaxation.files)
    for path, file in grader.with_own_tests(grader.gold).items() if gone else ():
        if is_test(path) and (edited := importing_if_there(files.get(path, file.data), gone)) != file.data:
            files[path] = edited
    waivers, left = defaultdict(list), list(failed)
    if files or gone:
        run = grader.run_tests(
            with_changes(grader.with_own_tests(tree), {p: File(d) for p, d in files.items()}), only=failed
        )
        left = [test for test in failed if test not in run.passed()]
        for test in list(left):
            for name in gone.keys() & set(re.findall(r"\w+", failure_message(run, test))) & _words(grader.gold, test):
                waivers[f"{gone[name]}::{name}"].append(test)
                left = [other for other in left if other != test]
    if left and unreliable_tests(grader, left, tree) != left:
        return None
    if len(left) == len(failed):
        return Relaxation({}, {}, left, [f"flaky or order-dependent: {some(left)}"], [])
    names = sorted({key.rpartition("::")[2] for key in waivers})
    causes = [*relaxation.causes, *([f"private names: {some(names)}"] if names else [])]
    causes += [f"flaky or order-dependent: {some(left)}"] if left else []
    required = [*relaxation.required, *(f"Keep the name `{name}`, which the tests use." for name in names)]
    return Relaxation(files, dict(waivers), left, causes or ["an import of a private name"], required)


def _of_assertions(grader: Grader, tests: Iterable[str], is_asked: Callable[[str], bool]) -> Relaxation:
    tree, found = grader.with_own_tests(grader.gold), defaultdict[str, list[Excess]](list)
    silent = grader.case.task.is_historical and not re.search(r"(?i)warn|deprecat", grader.case.verifier.statement)
    for test in dict.fromkeys(test.partition("[")[0] for test in tests):
        for path, function in _written(tree, test):
            old = [ast.unparse(node) for _, node in _written(grader.start, test)]
            found[path] += wording_excesses(function, is_asked)
            found[path] += warning_excesses(function) if silent and "warn" not in "".join(old).lower() else ()
    files = {path: without_excesses(tree[path].data, excesses) for path, excesses in found.items() if excesses}
    required = list(dict.fromkeys(one.required for excesses in found.values() for one in excesses))
    causes = [f"wording or warnings that the statement does not give, in {some(files)}"] if files else []
    return Relaxation(files, {}, [], causes, required)


def _written(tree: Tree, test: str) -> list[tuple[str, Function]]:
    """The test's function. One that is inherited is looked for by its name, in the same file."""
    path, name = test.partition("::")[0], test.partition("[")[0].rpartition("::")[2]
    own = definition_of(tree, test)
    found = [own] if own else [one for one in definitions(content(tree, path)) if one.node.name == name]
    return [(path, one.node) for one in found]


def _words(tree: Tree, test: str) -> set[str]:
    """Of the test, and of the helpers and fixtures beside it."""
    helpers = [one.node for one in definitions(content(tree, test.partition("::")[0])) if one.node.name[:4] != "test"]
    functions = [*helpers, *(node for _, node in _written(tree, test))]
    return {word for node in functions for word in re.findall(r"\w+", ast.unparse(node))}


def _private_names_gone(grader: Grader, tree: Tree) -> dict[str, str]:
    """The path of each that gold has and the patch lacks, unless the statement gives it."""
    told = set(re.findall(r"\w+", grader.case.verifier.statement))
    return {
        name: path
        for path in source_changes(grader.gold, tree)
        for name in sorted(private_names(content(grader.gold, path)) - told)
        if not re.search(rb"\b%b\b" % name.encode(), content(tree, path))
    }
