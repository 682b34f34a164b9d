"""Limits on a run of the loop."""

import pytest
from filelock import FileLock

from swe_flywheel.flows.runtime.budgets import Budget, BudgetSpent
from swe_flywheel.verifiers.records import Attempt, Rollout
from tests.helpers import flywheel, open_home
from tests.repositories import arithmetic, write


@pytest.mark.slow
def test_a_run_stops_at_its_budget_and_never_overlaps_another(emitted, small_model, tmp_path):
    write(tmp_path, {"flywheel.toml": f'budget.hours = 0\nmodel.name = "{small_model}"'})
    arguments = "run", arithmetic(tmp_path / "sums", 2)
    assert "has taken its 0 hours" in flywheel(*arguments, cwd=tmp_path, status=1)[0]["error"]
    assert emitted("budget.spent")
    with FileLock(tmp_path / ".flywheel/running/loop-default.lock"):
        assert "already running" in flywheel(*arguments, cwd=tmp_path, status=1)[0]["error"]


def test_a_budget_counts_this_runs_dollars_and_the_whole_home(tmp_path):
    def spend(name, cost):
        attempt = Attempt(checkpoint="c", effort="max", hint="none", cost=cost, trajectory="")
        home.store.add(
            Rollout(id=name, task="t", patch="", origin="model", author="c", statement_version=1, attempt=attempt)
        )

    home = open_home(tmp_path, budget={"usd": 1})
    spend("earlier", 5)
    budget = Budget(home)
    for name in "ab":
        spend(name, 0.4)
        budget.check()
    spend("c", 0.4)
    with pytest.raises(BudgetSpent, match=r"\$1.2, of \$1"):
        budget.check()
    with pytest.raises(BudgetSpent, match=r"budget\.disk_gb"):
        Budget(open_home(tmp_path, budget={"disk_gb": 1e-5})).check()
