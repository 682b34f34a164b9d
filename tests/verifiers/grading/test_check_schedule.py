from types import SimpleNamespace

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.verifiers.grading.check_schedule import CheckSchedule
from swe_flywheel.verifiers.grading.confirmation import CallControl
from swe_flywheel.verifiers.records import SealedCheck

RIGHT, WRONG = (Observation(kind="returns", form=form) for form in ("right", "wrong"))
DRIFTED, LATER = (SealedCheck(call=call, expected=RIGHT) for call in ("drifted()", "later()"))


@pytest.mark.parametrize(("answer", "failed"), [(RIGHT, []), (WRONG, [("later()",)])])
def test_the_checks_after_an_excused_hang_still_run(answer, failed):
    def observe(tree, *groups):
        if any(DRIFTED in group for group in groups):
            return ObservedCalls({DRIFTED.call: Observation(kind="hangs")})
        return ObservedCalls({LATER.call: RIGHT if tree == "gold" else answer})

    context = SimpleNamespace(gold="gold", verifier=SimpleNamespace(sealed=[]), pin_groups=lambda: [[DRIFTED, LATER]])
    schedule = CheckSchedule.__new__(CheckSchedule)
    schedule._checks, schedule._tree = SimpleNamespace(observe=observe, context=context), "patched"
    schedule._control = CallControl()
    schedule._cache, schedule._uncommitted = {}, {}
    schedule._sealed, schedule._call_keys = {}, ["pins"]
    schedule._pending_pins = lambda: {"pins": [DRIFTED, LATER]}
    schedule._run_calls()
    assert [failure.failed_checks for failure in schedule.call_failures()] == failed
    assert list(schedule._uncommitted) == ["pins"] and not schedule.is_cacheable()
