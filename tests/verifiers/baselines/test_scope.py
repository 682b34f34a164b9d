"""A commit of a suite that is over the budget: its scope, widening it, and leaving the rest to the audit."""

import shutil

import pytest

from swe_flywheel.environments.execution.run_tests import Budget, run_suite
from swe_flywheel.environments.runners.results import Outcome, Report, SuiteRun
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.baselines.measurement import run_gold_first
from swe_flywheel.verifiers.baselines.scope import tests_worth_keeping as worth_keeping
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.rollouts.grades_and_labels import label_by_person
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions
from swe_flywheel.verifiers.rollouts.task_history import load_task_history
from tests.helpers import mine_into, only_case, patch_of
from tests.repositories import TWICE_FIX, one_fix, tree

SLOW = """
    import time
    import pytest

    @pytest.mark.parametrize("number", range(8))
    def test_slow(number):
        end = time.process_time() + 0.16
        while time.process_time() < end:
            pass
"""
FILES = {
    "half.py": "def half(x):\n    return x // 2\n",
    "pay.py": "import twice as doubling\n\n\ndef bonus(money):\n    return doubling.twice(money)\n",
    "test_a_slow.py": SLOW,
    "test_half.py": "from half import half\n\n\ndef test_ten():\n    assert half(10) == 5\n",
    "test_pay.py": """
        from pay import bonus

        class Money:
            __add__ = __mul__ = lambda self, other: "paid"

        def test_bonus():
            assert bonus(Money()) == "paid"
    """,
    "test_uses.py": "from twice import twice\n\n\ndef test_float():\n    assert twice(2.0) == 4\n",
}


@pytest.fixture(scope="module")
def scoped(new_built_home, tmp_path_factory):
    home = new_built_home(mining={"scope_seconds": 1}, audit={"inputs": 16, "near_misses": 1})
    mine_into(home, one_fix(tmp_path_factory.mktemp("scoped"), FILES), kinds=["commit"])
    return home, only_case(home)


def test_the_scope_has_the_commits_own_tests_and_the_related_ones(scoped):
    home, case = scoped
    guards = case.pass_to_pass(home)
    assert case.verifier.fail_to_pass == ["test_twice.py::test_five"]
    assert {"test_twice.py::test_two", "test_uses.py::test_float"} <= set(guards)
    assert not {"test_half.py::test_ten", "test_a_slow.py::test_slow[7]"} & set(guards)


def test_a_patch_that_goes_further_than_gold_must_pass_the_tests_of_what_it_edits(scoped):
    grader = Grader(*scoped)
    broken = grader.grade(patch_of(grader.start, TWICE_FIX | {"half.py": "def half(x):\n    return x - 2\n"}))
    assert broken.failed_checks == ("test_half.py::test_ten",)
    assert (
        grader.grade(patch_of(grader.start, TWICE_FIX | {"half.py": "def half(x):\n    return x >> 1\n"})).verdict
        == "pass"
    )
    assert sum(result.guards is not None for result in grader.new_results()) == 1


@pytest.mark.parametrize("a_person_agrees", [False, True])
def test_a_test_broken_outside_the_scope_is_found_and_taken_in(scoped, tmp_path, a_person_agrees):
    home, case = scoped
    home.store.engine.dispose()
    home = Home(shutil.copytree(home.path, tmp_path / "home", symlinks=True), home.settings)
    source = "def twice(x):\n    return None if type(x).__module__[:5] == 'test_' else x * 2\n"
    patch = patch_of(Grader(home, case).start, {"twice.py": source})
    (grade,) = grade_predictions(home, [Prediction("here", case.task.id, "model", patch)], cache=True, quick=True)
    assert grade["verdict"] == "pass"
    (history,) = audit(home, on_threads, [case])
    assert history.labels[grade["rollout"]].guards.tests == ("test_pay.py::test_bonus",)
    if a_person_agrees:
        label_by_person(home.store, grade["rollout"], "wrong", "")
    harden(home, on_threads, [load_task_history(home.store, case)])
    assert Grader(home, only_case(home)).grade(patch).failed_checks[0] == "test_pay.py::test_bonus"


def test_a_test_that_waits_for_ever_does_not_hold_up_golds_first_run(scoped):
    home, case = scoped
    sandbox = home.settings.sandbox.model_copy(update={"suite_seconds": 40})
    home = Home(home.path, home.settings.model_copy(update={"sandbox": sandbox}))
    source = "import threading\n\n\ndef test_waits():\n    threading.Event().wait()\n\n\ndef test_next():\n    pass\n"
    run = run_gold_first(home, case.environment, tree({"test_waits.py": source}))
    assert run.stopped() == ("test_waits.py::test_waits",)
    assert run.passed() == {"test_waits.py::test_next"}


def trial(statuses, unstarted=()):
    tests = {test: Outcome(status=status) for test, status in statuses.items()}
    report = Report(tests=tests, canaries={}, uncollected={}, runner_changes=[], unstarted=unstarted)
    return SuiteRun(
        report=report, canaries=[], status=1, exceeded=None, last_output_line="", cpu_seconds=1, wall_seconds=1
    )


def test_a_written_test_is_kept_even_if_the_budget_ended_before_it():
    run = trial({"a.py::test_old": "passed"}, unstarted=("a.py::test_new[1]", "a.py::test_late"))
    assert worth_keeping(run, {"a.py": {"test_new"}}) == ["a.py::test_old", "a.py::test_new[1]"]


def test_a_file_whose_table_or_helper_changed_is_kept_whole():
    assert worth_keeping(trial({}, unstarted=("a.py::test_old",)), {"a.py": {"helper"}, "b.py": set()}) == [
        "a.py",
        "b.py",
    ]


def test_only_the_passing_tests_of_a_related_file_are_kept():
    run = trial({"a.py::test_1": "passed", "b.py::test_1": "passed", "b.py::test_2": "failed"})
    assert worth_keeping(run, {}) == ["a.py", "b.py::test_1"]


def test_a_spent_budget_leaves_no_fixture_up_for_the_canaries(scoped):
    home, case = scoped
    slow = "def test_a():\n    sum(range(10**7))\n\n\ndef test_b():\n    pass\n"
    files = tree({"test_a.py": slow, "test_z.py": "def test_z():\n    pass\n"})
    run = run_suite(home, case.environment, files, home.limits(20, 60), ["test_z.py::test_z"], budget=Budget(0.01))
    assert list(run.report.tests) == ["test_a.py::test_a"]
    assert "3 failed" in run.last_output_line and "error" not in run.last_output_line
