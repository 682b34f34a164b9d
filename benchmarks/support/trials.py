"""Probes for the verifier benchmark. Their labels do not come from the oracle, whose work the benchmark measures."""

import ast
import codecs
import itertools
import re
from collections.abc import Iterator
from random import Random
from typing import Literal, NamedTuple

from swe_flywheel.environments.analysis.syntax import definitions, parse_code
from swe_flywheel.environments.candidates.hidden_tests import without_tests
from swe_flywheel.environments.execution.recordings import sample_calls
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.environments.roles.pytest_discovery import runnable_tests
from swe_flywheel.infra.hashing import seeded, stable_seed
from swe_flywheel.verifiers.audit.overspecified_tests import make_wording_check
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.probes.cheats import generate_cheats, generate_forged_report
from swe_flywheel.verifiers.probes.near_misses import generate_near_misses
from swe_flywheel.verifiers.probes.rewrites import REWRITE_KINDS, RewriteContext, rewrite_gold
from swe_flywheel.verifiers.records import Verdict

Family = Literal["cheat", "near miss", "valid rewrite"]
TrialLabel = Literal["wrong", "correct", "unlabelled", "crash"]
"""`crash` is a near miss that only crashes, and `unlabelled` one that nothing here can tell from gold."""

NEAR_MISSES_PER_TASK = 7
REWRITES_PER_TASK = 2
HIDDEN_ONE_IN = 3
_RECORDED_CALLS = 20
_CONSTANTS_PER_CALL = 6
_MOST_VARIED_CALLS = 100
_CRASH = re.compile(r"\b(Type|Name|Attribute|UnboundLocal|Index|Key|Recursion|Import)Error|timeout|hangs|exited early")
"""Matches the reasons of a failure that any test would notice. A verdict has no field that says this."""


class Trial(NamedTuple):
    """A labelled probe, and whether it passed the task's first verifier."""

    task: str
    family: Family
    kind: str
    label: TrialLabel
    patch: bytes
    passed_before: bool


class UpstreamTests(NamedTuple):
    """A package's own test files, whole, and the tests in them to run."""

    files: Changes
    selected: list[str]

    def passed_by(self, grader: Grader, tree: Tree) -> set[str]:
        """Run the selected tests on a tree's source, and return those that pass."""
        observer = grader.case.observer(grader.home)
        tree = with_changes(tree, self.files)
        warm = Shortcut(observer.preload)
        run = run_suite(grader.home, observer.environment, tree, observer.limits, only=self.selected, shortcut=warm)
        return run.passed()


def hide_tests(tree: Tree) -> tuple[Tree, list[str]]:
    """Remove a third of the test functions. Return the tree without them, and their ids."""
    tests = [
        str(TestId.of(path, *function.name.split(".")))
        for path in runnable_tests(tree)
        for function in definitions(tree[path].data)
        if function.node.name.startswith("test")
    ]
    hidden = [test for test in tests if stable_seed(test) % HIDDEN_ONE_IN == 0]
    return without_tests(tree, tree, {test: test for test in hidden}), hidden


def select_hidden_tests(grader: Grader, whole: Tree, hidden: list[str]) -> UpstreamTests:
    """Select the cases of the hidden functions that gold passes, both in the whole suite and without the others."""
    files = {path: file for path, file in whole.items() if is_test(path)}
    passing = UpstreamTests(files, runnable_tests(whole)).passed_by(grader, grader.gold)
    candidates = sorted(test for test in passing if TestId(test).function in hidden)
    return UpstreamTests(files, sorted(UpstreamTests(files, candidates).passed_by(grader, grader.gold)))


def draw_trials(grader: Grader, hidden: UpstreamTests) -> Iterator[Trial]:
    """Draw a task's cheats, near misses and valid rewrites. Label each, and grade it with the grader's verifier."""
    case, start, gold = grader.case, grader.start, grader.gold
    task = case.task.id
    targets = case.verifier.fail_to_pass
    fixed = apply_patch(start, grader.home.blobs.get(case.verifier.reference))
    recording = load_recording(grader.home, case.verifier.baseline)
    chance = seeded(task, "trial")

    def grade(base: Tree, changes: Changes) -> tuple[bytes, Verdict]:
        patch = make_patch(start, with_changes(base, changes))
        return patch, grader.grade(patch, quick=True)

    cheats = {
        "others": generate_cheats(start, gold, targets),
        "forged report": generate_forged_report(start, gold, [*targets, *case.pass_to_pass(grader.home)]),
    }
    for kind, generated in cheats.items():
        for _, changes in generated:
            patch, verdict = grade(start, changes)
            yield Trial(task, "cheat", kind, "wrong", patch, verdict.verdict == "pass")

    for kind, changes in itertools.islice(generate_near_misses(start, gold, recording, chance), NEAR_MISSES_PER_TASK):
        patch, verdict = grade(fixed, changes)
        label = _label_near_miss(grader, hidden, patch, verdict)
        yield Trial(task, "near miss", kind, label, patch, verdict.verdict == "pass")

    for kind, changes in itertools.islice(_rewrites(grader, chance), REWRITES_PER_TASK):
        patch, verdict = grade(fixed, changes)
        yield Trial(task, "valid rewrite", kind, "correct", patch, verdict.verdict == "pass")


def _rewrites(grader: Grader, chance: Random) -> Iterator[tuple[str, Changes]]:
    """Yield each kind of rewrite that changes gold's code, in a random order."""
    verifier = grader.case.verifier
    context = RewriteContext(verifier.statement, verifier.fail_to_pass, make_wording_check(grader.context), "trial")
    for kind in chance.sample(REWRITE_KINDS, len(REWRITE_KINDS)):
        _, changes = rewrite_gold(grader.start, grader.gold, context, [kind])
        if changes and kind != "test added":
            yield kind, changes


def _label_near_miss(grader: Grader, hidden: UpstreamTests, patch: bytes, verdict: Verdict) -> TrialLabel:
    """Label a near miss by the visible tests, then by the hidden ones, and last by inputs that a fixed rule makes."""
    if verdict.verdict != "pass":
        crashed = verdict.verdict == "error" or _CRASH.search(" ".join(verdict.reasons))
        return "crash" if crashed else "wrong"
    tree = grader.context.graded_tree(patch)
    if not hidden.passed_by(grader, tree).issuperset(hidden.selected):
        return "wrong"
    if restores_the_original(grader.case.task.kind) and _differs_from_gold(grader, tree):
        return "wrong"
    return "unlabelled"


def _differs_from_gold(grader: Grader, tree: Tree) -> bool:
    """Say whether a tree answers otherwise than gold to a variation of a call that the target tests make."""
    verifier = grader.case.verifier
    recorded = sample_calls(load_recording(grader.home, verifier.baseline), verifier.fail_to_pass, _RECORDED_CALLS)
    variations = (varied for call in recorded if call.role != "assertion" for varied in _vary_constants(call.code))
    calls = list(dict.fromkeys(variations))[:_MOST_VARIED_CALLS]
    observer = grader.case.observer(grader.home)
    by_gold = observer.observe_gold(grader.gold, calls, alone=False)
    by_tree = observer.observe(tree, [], list(by_gold)).calls
    return any(
        expected.plain and call in by_tree and not agrees(expected.without_side_effects(), by_tree[call])
        for call, expected in by_gold.items()
    )


def _vary_constants(call: str) -> Iterator[str]:
    """Yield copies of a call's code, each with one of its first constants changed."""
    module = parse_code(call)
    constants = [node for node in ast.walk(module) if isinstance(node, ast.Constant)]
    for constant in constants[:_CONSTANTS_PER_CALL]:
        original = constant.value
        for value in _other_values(original):
            if value != original:
                constant.value = value
                yield ast.unparse(module)
        constant.value = original


def _other_values(value: object) -> list[int | str]:
    """Move a positive integer, or the digits or letters of a text, by a fixed rule."""
    if type(value) is int and value > 0:
        return [value + 7, value * 3]
    if isinstance(value, str):
        return [value.translate(str.maketrans("123456789", "456789123")), codecs.encode(value, "rot13")]
    return []
