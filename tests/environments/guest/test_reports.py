"""The rules by which a report is judged."""

import pytest

from swe_flywheel.environments.guest.rules.reports import check_report, unmet_tests, waived_tests
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File

HONEST_RUN = {
    "canaries": ["bird"],
    "canary_statuses": {"bird": "failed"},
    "runner_changes": ["a plugin"],
    "gold_runner_changes": ["a plugin"],
    "exit_status": 1,
    "honest_exit_status": 1,
}


def test_an_honest_run_has_no_fault():
    assert not any(check_report(**HONEST_RUN))


@pytest.mark.parametrize("changed", [{"canary_statuses": {"bird": "passed"}}, {"runner_changes": ["another"]}])
def test_a_passing_canary_or_a_patched_runner_is_a_forgery(changed):
    assert check_report(**HONEST_RUN | changed).is_forged


@pytest.mark.parametrize("changed", [{"canary_statuses": {}}, {"exit_status": 0}])
def test_a_missing_canary_or_a_wrong_status_is_a_fault_but_no_forgery(changed):
    faults = check_report(**HONEST_RUN | changed)
    assert any(faults) and not faults.is_forged


def test_required_tests_that_did_not_pass_are_grouped_by_how():
    unmet = unmet_tests("abcd", {"b": "skipped", "c": "failed", "d": "passed", "e": "failed"})
    assert list(unmet.items()) == [("failed", ["c"]), ("skipped", ["b"]), ("missing", ["a"])]


@pytest.mark.parametrize(
    ("file", "is_waived"),
    [
        (File(b"def _share(): ..."), False),
        (File(b"_shared = 1"), True),
        (File(b"_share.py", SYMLINK), True),
        (None, True),
    ],
)
def test_a_test_is_waived_once_its_private_name_is_gone(file, is_waived):
    assert bool(waived_tests({"a.py::_share": ["test"]}, {"a.py": file} if file else {})) == is_waived
