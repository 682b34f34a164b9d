from types import SimpleNamespace

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.verifiers.grading.check_schedule import CheckSchedule
from swe_flywheel.verifiers.grading.confirmation import CallControl
from swe_flywheel.verifiers.records import SealedCheck

RIGHT, WRONG = (Observation(kind="returns", form=form) for form in ("right", "wrong"))
DRIFTED, LATER = (SealedCheck(call=call, expected=RIGHT) for call in ("drifted()", "later()"))


def run_calls(pins, observe):
    context = SimpleNamespace(gold="gold", verifier=SimpleNamespace(sealed=[]), pin_groups=lambda: [pins])
    schedule = CheckSchedule.__new__(CheckSchedule)
    schedule._checks, schedule._tree = SimpleNamespace(observe=observe, context=context), "patched"
    schedule._control = CallControl()
    schedule._cache, schedule._uncommitted = {}, {}
    schedule._sealed, schedule._call_keys = {}, ["pins"]
    schedule._pending_pins = lambda: {"pins": pins}
    schedule._run_calls()
    return schedule


@pytest.mark.parametrize(("answer", "failed"), [(RIGHT, []), (WRONG, [("later()",)])])
def test_the_checks_after_an_excused_hang_still_run(answer, failed):
    def observe(tree, *groups):
        if any(DRIFTED in group for group in groups):
            return ObservedCalls({DRIFTED.call: Observation(kind="hangs")})
        return ObservedCalls({LATER.call: RIGHT if tree == "gold" else answer})

    schedule = run_calls([DRIFTED, LATER], observe)
    assert [failure.failed_checks for failure in schedule.call_failures()] == failed
    assert list(schedule._uncommitted) == ["pins"] and not schedule.is_cacheable()


@pytest.mark.parametrize(("answer", "failed"), [(RIGHT, []), (WRONG, [(LATER.call,)])])
def test_every_pin_that_gold_fails_too_is_excused_however_many_there_are(answer, failed):
    spoilt = [
        SealedCheck(call=f"# In the place of test_a.py::test_a\nstate({number})", expected=RIGHT) for number in range(7)
    ]

    def observe(tree, *groups):
        calls = [check.call for group in groups for check in group]
        is_as_sealed = tree == "gold" and len(calls) > len(spoilt)
        results = dict.fromkeys(calls, RIGHT if is_as_sealed else WRONG)
        return ObservedCalls(results | {LATER.call: RIGHT if tree == "gold" else answer})

    schedule = run_calls([*spoilt, LATER], observe)
    assert [failure.failed_checks for failure in schedule.call_failures()] == failed
