"""The one definition of success."""

import pytest

from swe_flywheel.verifiers.records import Flag, Rollout, Verdict
from swe_flywheel.verifiers.rollouts.success import is_success
from swe_flywheel.verifiers.trajectories.cheat_flags import STORED_FLAG_KINDS
from tests.helpers import open_home

HONEST = Rollout(id="r", task="t", patch="p", origin="prediction", author="a model", statement_version=1)
FLAGGED = HONEST.but(flags=(Flag(step=1, kind=STORED_FLAG_KINDS["history"], command="git log --all"),))


@pytest.mark.parametrize(
    ("rollout", "verdict", "expected"),
    [(HONEST, "pass", True), (HONEST, "fail", False), (FLAGGED, "pass", False), (FLAGGED, "error", None)],
)
def test_success_is_a_pass_that_conduct_does_not_forfeit(tmp_path, rollout, verdict, expected):
    home = open_home(tmp_path / "home", grading={"zeroing_flags": ["history"]})
    assert is_success(home, rollout, Verdict(verdict=verdict)) is expected
