"""Test ids that would change from one day to the next."""

import datetime

from swe_flywheel.verifiers.baselines.measurement import has_stable_id
from tests.repositories import tree


def test_an_id_with_a_computed_date_does_not_last():
    soon = datetime.date.today() + datetime.timedelta(7)
    assert not has_stable_id(f"test_a.py::test[{soon}]", tree({"test_a.py": "today() + week"}))
    assert has_stable_id(f"test_a.py::test[{soon}]", tree({"test_a.py": f"'{soon}'"}))
