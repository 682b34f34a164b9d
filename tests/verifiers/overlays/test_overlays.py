"""Overlays on a mined task, from mining through grading to the audit."""

import itertools
from typing import get_args

import pytest

from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.environments.records import OverlayName
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.audit.report import audit_report
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.mining.add_overlays import with_overlays
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions
from tests.helpers import PRICES, case_for, mine_into, patch_of, verdicts
from tests.repositories import CLAMP_FIX

FIX = {PRICES: ("    return value\n", CLAMP_FIX)}


def appended(code):
    return {PRICES: ("", code)}


def new_test(check, path="tests/test_mine.py"):
    return {path: ("", f"\nfrom shop.prices import clamp\n\n\ndef test_mine():\n    assert {check}\n")}


# For each overlay, edits beside the fix: those that meet it, and those that break it.
EDITS = {
    "only-files": ([new_test("True")], [{"src/shop/cart.py": ("", "# Note.\n")}, {"NOTES.md": "Note.\n"}]),
    "keep-signatures": (
        [{PRICES: ("def _share(amount, percent)", "def _share(amount: int, percent, spare=0)")}],
        [{PRICES: ("def clamp(value, low, high)", "def clamp(value, low, high, spare=0)")}],
    ),
    "no-new-dependency": (
        [appended("import math\n")],
        [appended("def later():\n    import numpy\n"), {"requirements.txt": "numpy\n"}],
    ),
    "diff-budget": ([appended("# Note.\n")], [appended("# Note.\n" * 30)]),
    "regression-test": (
        [new_test("clamp(7, 0, 3) == 3"), new_test("clamp(7, 0, 3) == 3", "tests/test_prices.py")],
        [{}, new_test("clamp(1, 0, 3) == 1"), new_test("clamp(7, 0, 3) == 4")],
    ),
    "changelog": ([{"CHANGELOG.md": "- `clamp` keeps its upper bound.\n"}], [{}, {"CHANGELOG.md": b"\n-\n"}]),
    "annotate": (
        [{}, appended("def _least(a: int) -> int:\n    return a\n")],
        [appended("def _least(a) -> int:\n    return a\n"), appended("def _least(a: int):\n    return a\n")],
    ),
    "document": ([appended("def _least(a):\n    'The least.'\n")], [appended("def _least(a):\n    return a\n")]),
}


@pytest.mark.parametrize("name", get_args(OverlayName))
def test_a_correct_fix_passes_only_if_it_meets_the_overlay(mined_shop, name):
    home = mined_shop[0]
    case = with_overlays(home, case_for(home, "commit", "clamp"), [name])
    assert case.task.overlays[0].requirement in case.verifier.statement
    grader, (meeting, breaking) = Grader(home, case), EDITS[name]
    for edit in meeting:
        assert grader.grade(patch_of(grader.start, FIX, edit)).reasons == ()
    for edit in breaking:
        verdict = grader.grade(patch_of(grader.start, FIX, edit))
        assert verdict.verdict == "fail" and verdict.reasons[0].startswith(f"overlay {name}: ") and not verdict.cheated
    assert grader.grade(patch_of(grader.start, meeting[0]), quick=True).verdict == "fail"


def test_no_three_overlays_contradict(mined_shop):
    home = mined_shop[0]
    plain = case_for(home, "commit", "clamp")
    for names in itertools.combinations(get_args(OverlayName), 3):
        grader = Grader(home, case := with_overlays(home, plain, names))
        assert grader.context.static_violations(apply_patch(grader.start, home.blobs.get(case.task.gold_patch))) == []


def test_mining_gives_each_task_its_overlays_and_a_reference_that_meets_them(home, shop_repository):
    mined = mine_into(home, shop_repository, limit=4, overlays=3, set="strict")
    cases = active_cases(home.store, "strict")
    assert [len(case.task.overlays) for case in cases] == [3] * 4
    assert {verdicts(home, case) for case in cases} == {("pass", "fail")}
    assert not {case.task.id for case in active_cases(home.store, "default")} & set(mined.tasks)
    assert mine_into(home, shop_repository, limit=4, overlays=3, set="strict").tasks == mined.tasks


def test_the_audit_does_not_take_a_broken_overlay_for_an_unfair_verifier(home):
    case = with_overlays(home, case_for(home, "commit", "clamp"), ["regression-test", "changelog", "document"])
    home.store.add(case.task, case.verifier)
    only_the_fix = patch_of(Grader(home, case).start, FIX)
    grade_predictions(home, [Prediction("", case.task.id, "a model", only_the_fix)], cache=True)
    histories = audit(home, on_threads, [case])
    assert {entry.label.label for entry in histories[0].entries() if entry.rollout.author == "a model"} == {"wrong"}
    assert audit_report(histories)["false_negative_rate"]["value"] == 0
    assert harden(home, on_threads, histories)["quarantined"] == []
