"""The shortcuts of grading must not change which tasks are admitted."""

import pytest

from swe_flywheel.environments.execution.selection import Selector
from swe_flywheel.verifiers.baselines import plan_cache
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import mine_into, open_home

pytestmark = pytest.mark.slow


def test_admission_is_rechecked_too(tmp_path, shop_repository, monkeypatch):
    home = open_home(tmp_path / "home", grading={"recheck_share": 1}, workers=1)
    honest = Selector.affected

    def blind(self, tree):
        affected = honest(self, tree)
        return affected._replace(tests=set(self.coverage.tests) - affected.tests, files=[])

    monkeypatch.setattr(Selector, "affected", blind)
    monkeypatch.setattr(plan_cache, "COLD_USES", 0)
    assert len(mine_into(home, shop_repository, kinds=["mutation"], limit=5).tasks) == 5
    assert [note.read_text()[:8] for note in home.path.glob("cache/distrusted/*")] == ["a bug in"]


def test_fast_admission_finds_the_tasks_that_cold_admission_does(tmp_path, shop_repository):
    admitted = []
    for fast in (True, False):
        home = open_home(tmp_path / str(fast), grading={"fast": fast})
        mine_into(home, shop_repository, kinds=["mutation"], limit=7)
        assert (home.path / "cache/plans").exists() == fast
        verifiers = [case.verifier for case in active_cases(home.store, "default")]
        admitted.append(
            [(verifier.task, verifier.fail_to_pass, verifier.sealed, verifier.statement) for verifier in verifiers]
        )
    assert admitted[0] == admitted[1] and admitted[0]
