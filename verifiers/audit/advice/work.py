"""The workers' part in taking advice: describing a task, running the advisor's scripts, and making checks of them."""

import ast
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.analysis.excerpts import source_of
from swe_flywheel.environments.analysis.parameters import without_inlined_parameters
from swe_flywheel.environments.analysis.syntax import parse, top_level_statements
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.observing.scripts import line_of, original_of
from swe_flywheel.environments.observing.skeletons import find_function
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.infra.clients.chat import Messages
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.audit.advice.fairness import describe_tests, unfair_tests
from swe_flywheel.verifiers.audit.advice.prompts import (
    MOST_HALF_FIXES,
    MOST_SCRIPTS,
    HalfFix,
    Objection,
    ProposedScript,
    Ruling,
    proposal_prompt,
    read_items,
    review_prompt,
    ruling_prompt,
)
from swe_flywheel.verifiers.audit.task_errors import catch_task_errors
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.behaviours import observe_as_written
from swe_flywheel.verifiers.oracle.amplification.candidates import related_seeds, target_seeds
from swe_flywheel.verifiers.oracle.amplification.drawing import as_input, rules_for
from swe_flywheel.verifiers.oracle.amplification.evidence import Behaviour
from swe_flywheel.verifiers.oracle.amplification.seeds import Seed, seed_from
from swe_flywheel.verifiers.oracle.inputs import store_inputs
from swe_flywheel.verifiers.records import Advice

_MOST_TARGETS_SHOWN = 4
_MOST_TESTS_SHOWN = 7
_LONGEST_TEXT = 16_000
_LONGEST_EXAMPLE = 1500
_LONGEST_RESULT = 600
_LONGEST_SHOWN = 100


class Questions(NamedTuple):
    """What can be asked about a task before anything has run."""

    proposal: Messages
    review: Messages


class Answers(NamedTuple):
    """The advisor's three replies about a task, and what its scripts did."""

    case: Case
    proposal: str
    behaviours: Sequence[Behaviour]
    rulings: str
    review: str


class Trial(NamedTuple):
    """What the advisor's scripts did, and the question about it."""

    behaviours: list[Behaviour]
    prompt: Messages


@catch_task_errors
def describe_task(home: Home, case: Case) -> Questions | None:
    """Write the first questions. None if the task has no test in whose place a script could run."""
    context = TaskContext.load(home, case)
    start, gold, roles = context.start, context.gold, context.roles
    focus = find_focus(start, gold)
    targets, guards = context.required_tests(gold)
    examples = _one_for_each_test(target_seeds(start, gold, roles, targets))[:_MOST_TARGETS_SHOWN]
    examples += _one_for_each_test(related_seeds(start, gold, roles, focus, targets, guards))
    if not examples:
        return None
    tests = [original_of(seed.script) for seed in examples[:_MOST_TESTS_SHOWN]]
    code = (f"# {path}, {found.name}\n{source_of(gold, path, found.lines)}" for path, found in focus.functions)
    brief: dict[str, object] = {
        "statement": case.verifier.statement,
        "fix": context.reference_patch().decode(errors="replace")[:_LONGEST_TEXT],
        "code_after_the_fix": "\n".join(code)[:_LONGEST_TEXT],
        "imports": {test.path: _imports_of(content(gold, test.path)) for test in tests},
        "tests": [
            {
                "id": test,
                "signature": _signature(gold, test),
                "script": seed.script.partition("\n")[2][:_LONGEST_EXAMPLE],
            }
            for test, seed in zip(tests, examples, strict=False)
        ],
    }
    return Questions(proposal_prompt(brief), review_prompt(describe_tests(context)))


@catch_task_errors
def try_scripts(home: Home, order: tuple[Case, str]) -> Trial:
    """Run the scripts of the advisor's reply on gold and on the starting tree."""
    case, reply = order
    context = TaskContext.load(home, case)
    seeds = list(_seeds_of(context, read_items(reply, "scripts", ProposedScript)[:MOST_SCRIPTS]))
    behaviours = observe_as_written(context.observer().script_runner(), context.gold, context.graded_tree(b""), seeds)
    return Trial(behaviours, ruling_prompt(case.verifier.statement, list(map(_annotated, behaviours))))


@catch_task_errors
def make_advice(home: Home, answers: Answers) -> Advice:
    """Turn the replies into checks, patches for the half-fixes, and the places of the unfair assertions."""
    case, proposal, behaviours, rulings, review = answers
    context = TaskContext.load(home, case)
    rules = rules_for(context, behaviours)
    decided = {ruling.script: ruling.lines for ruling in read_items(rulings, "decided", Ruling)}
    checks = (
        rules.check_as_ruled(behaviour, decided.get(number, ())) for number, behaviour in enumerate(behaviours, 1)
    )
    inputs = [
        as_input(behaviour, check).but(is_advice=True)
        for behaviour, check in zip(behaviours, checks, strict=True)
        if check
    ]
    fixed = apply_patch(context.start, context.reference_patch())
    trees = (
        _with_mistake(context, fixed, fix) for fix in read_items(proposal, "half_fixes", HalfFix)[:MOST_HALF_FIXES]
    )
    half_fixes = tuple(home.blobs.put(make_patch(context.start, tree)) for tree in trees if tree)
    unfair = tuple(unfair_tests(context, read_items(review, "unfair", Objection)))
    return Advice(inputs=store_inputs(home.blobs, inputs), half_fixes=half_fixes, unfair=unfair)


def _one_for_each_test(seeds: Sequence[Seed]) -> list[Seed]:
    firsts: dict[str, Seed] = {}
    for seed in seeds:
        firsts.setdefault(original_of(seed.script), seed)
    return list(firsts.values())


def _imports_of(source: bytes) -> str:
    imports = (node for node in top_level_statements(source) if isinstance(node, ast.Import | ast.ImportFrom))
    return "\n".join(map(ast.unparse, imports))[:_LONGEST_EXAMPLE]


def _signature(gold: Tree, test: str) -> str:
    """Write a test's decorators and arguments as a script gets them."""
    found = find_function(gold, test)
    assert found
    function = without_inlined_parameters(found[1])
    function.body = [ast.Expr(ast.Constant(...))]
    return ast.unparse(function)[-_LONGEST_EXAMPLE:]


def _seeds_of(context: TaskContext, scripts: Sequence[ProposedScript]) -> Iterator[Seed]:
    """Read the scripts that are Python, and that name a required test."""
    required = {TestId(test).function for test in context.required_tests(context.gold).all()}
    for script in scripts:
        module = parse(script.code.encode(errors="replace"))
        found = find_function(context.gold, script.test) if script.test in required else None
        if module and found and (seed := seed_from(script.test, found[1], module.body, (), is_target=False)):
            yield seed


def _annotated(behaviour: Behaviour) -> list[str]:
    """Number a script's lines, and follow each by what it reported."""
    lines = [f"{number}: {line}" for number, line in enumerate(behaviour.variant.script.split("\n"), 1)]
    for key, gold in behaviour.gold.items():
        if gold.kind == "raises" or gold.form is not None or (key in behaviour.start and behaviour.is_changed(key)):
            before = behaviour.start.get(key)
            was = "the same" if not behaviour.is_changed(key) else _result(before) if before else "not reached"
            lines[line_of(key) - 1] += f"  # with the fix: {_result(gold)}; before: {was}"
        elif gold.shown == "None" and " = " not in lines[line_of(key) - 1]:
            lines[line_of(key) - 1] += "  # None"
    return lines[1:]


def _result(report: Observation) -> str:
    """Describe a report with all that would be compared, since `shown` is cut short."""
    if report.kind != "returns":
        return report.describe()
    text = report.shown if report.plain and len(report.shown) < _LONGEST_SHOWN else json.dumps(report.form)
    return (
        text if len(text) <= _LONGEST_RESULT else f"{text[:_LONGEST_RESULT]} (and {len(text) - _LONGEST_RESULT} more)"
    )


def _with_mistake(context: TaskContext, fixed: Tree, half_fix: HalfFix) -> Tree | None:
    """Apply a half-fix to the fixed tree. None unless each edit fits one place of the source, and leaves it Python."""
    tree = fixed
    for edit in half_fix.edits:
        source, old = content(tree, edit.path), edit.old.encode(errors="replace")
        edited = source.replace(old, edit.new.encode(errors="replace"))
        if not (old and context.roles.is_source(edit.path) and source.count(old) == 1 and parse(edited)):
            return None
        tree = with_changes(tree, {edit.path: tree[edit.path]._replace(data=edited)})
    return tree if tree != fixed else None
