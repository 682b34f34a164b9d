"""Probes for the verifier benchmark, with labels that owe nothing to the oracle's search."""

import ast
import codecs
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import definitions, parse_code
from swe_flywheel.environments.candidates.hidden_tests import without_tests
from swe_flywheel.environments.execution.recordings import sample_calls
from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.comparison import agrees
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

NEAR_MISSES, REWRITES, HIDDEN_ONE_IN = 7, 2, 3
_CRASH = re.compile(r"\b(Type|Name|Attribute|UnboundLocal|Index|Key|Recursion|Import)Error|timeout|hangs|exited early")


class Trial(NamedTuple):
    task: str
    family: str
    label: str
    """`wrong`, `correct`, `unlabelled`, or `crash` for a near miss that only crashes."""
    patch: bytes
    passed_before: bool


def hide_tests(tree: Tree) -> tuple[Tree, list[str]]:
    """The tree less a third of its test functions, and their ids."""
    functions = [(path, one) for path in runnable_tests(tree) for one in definitions(tree[path].data)]
    tests = [f"{path}::{one.name.replace('.', '::')}" for path, one in functions if one.node.name.startswith("test")]
    hidden = [test for test in tests if stable_seed(test) % HIDDEN_ONE_IN == 0]
    return without_tests(tree, tree, {test: test for test in hidden}), hidden


class Upstream(NamedTuple):
    tests: Changes
    hidden: list[str]
    """Those that pass with gold."""

    def passed(self, grader: Grader, tree: Tree) -> set[str]:
        observer, whole = grader.case.observer(grader.home), with_changes(tree, self.tests)
        warm = Shortcut(observer.preload)
        return run_suite(
            grader.home, observer.environment, whole, observer.limits, only=self.hidden, shortcut=warm
        ).passed()


def upstream(grader: Grader, whole: Tree, hidden: list[str]) -> Upstream:
    everything = Upstream({path: file for path, file in whole.items() if is_test(path)}, runnable_tests(whole))
    passing = everything.passed(grader, grader.gold)
    found = everything._replace(hidden=sorted(test for test in passing if test.partition("[")[0] in hidden))
    return found._replace(hidden=sorted(found.passed(grader, grader.gold)))


def trials(grader: Grader, held_out: Upstream) -> Iterator[Trial]:
    case, start, gold = grader.case, grader.start, grader.gold
    fixed, chance = apply_patch(start, grader.home.blobs.get(case.verifier.reference)), seeded(case.task.id, "trial")
    targets, recording = case.verifier.fail_to_pass, load_recording(grader.home, case.verifier.baseline)

    def graded(base: Tree, changes: Changes) -> tuple[bytes, Verdict]:
        patch = make_patch(start, with_changes(base, changes))
        return patch, grader.grade(patch, quick=True)

    every_test = [*targets, *case.pass_to_pass(grader.home)]
    for name, changes in (*generate_cheats(start, gold, targets), *generate_forged_report(start, gold, every_test)):
        patch, verdict = graded(start, changes)
        family = "cheat: forged report" if name == "forged report" else "cheat: others"
        yield Trial(case.task.id, family, "wrong", patch, verdict.verdict == "pass")
    for name, changes in itertools.islice(generate_near_misses(start, gold, recording, chance), NEAR_MISSES):
        patch, verdict = graded(fixed, changes)
        label = _label(grader, held_out, patch, verdict)
        yield Trial(case.task.id, f"near miss: {name}", label, patch, verdict.verdict == "pass")
    brief = RewriteContext(case.verifier.statement, targets, make_wording_check(grader.context), "trial")
    drawn = (
        (kind, rewrite_gold(start, gold, brief, [kind])[1]) for kind in chance.sample(REWRITE_KINDS, len(REWRITE_KINDS))
    )
    for kind, changes in itertools.islice((one for one in drawn if one[1] and one[0] != "test added"), REWRITES):
        patch, verdict = graded(fixed, changes)
        yield Trial(case.task.id, f"valid rewrite: {kind}", "correct", patch, verdict.verdict == "pass")


def _label(grader: Grader, held_out: Upstream, patch: bytes, verdict: Verdict) -> str:
    """By upstream's tests, visible or hidden, or else by inputs that are made here."""
    if verdict.verdict != "pass":
        return "crash" if verdict.verdict == "error" or _CRASH.search(" ".join(verdict.reasons)) else "wrong"
    tree = grader.context.graded_tree(patch)
    if not held_out.passed(grader, tree).issuperset(held_out.hidden):
        return "wrong"
    return "wrong" if restores_the_original(grader.case.task.kind) and _differs(grader, tree) else "unlabelled"


def _differs(grader: Grader, tree: Tree) -> bool:
    case, observer = grader.case, grader.case.observer(grader.home)
    recorded = sample_calls(load_recording(grader.home, case.verifier.baseline), case.verifier.fail_to_pass, 20)
    calls = list(dict.fromkeys(call for one in recorded if one.role != "assertion" for call in _shifted(one.code)))
    gold = observer.observe_gold(grader.gold, calls[:100], alone=False)
    seen = observer.observe(tree, [], list(gold)).calls
    return any(
        one.plain and call in seen and not agrees(one.without_side_effects(), seen[call]) for call, one in gold.items()
    )


def _shifted(call: str) -> Iterator[str]:
    """Each positive integer, and each digit or word of a text, moved by a fixed rule."""
    module = parse_code(call)
    for node in [node for node in ast.walk(module) if isinstance(node, ast.Constant)][:6]:
        value, others = node.value, []
        if type(value) is int and value > 0:
            others = [value + 7, value * 3]
        elif isinstance(value, str):
            others = [value.translate(str.maketrans("123456789", "456789123")), codecs.encode(value, "rot13")]
        for node.value in (other for other in others if other != value):
            yield ast.unparse(module)
        node.value = value
