"""How the verifier in an exported image judges a run of the tests."""

import pytest

from swe_flywheel.environments.guest.standalone.checks import ExportedVerifier

TEST = "tests/test_a.py::test_a"
REPORT = {"tests": {TEST: {"status": "passed"}}, "canaries": {"bird": "failed"}, "runner_changes": ["a plugin"]}
JUNIT = '<testsuite><testcase name="adds"/><testcase name="bird">{}</testcase></testsuite>'


def judge(program, status, reply):
    verifier = ExportedVerifier({"suite": {"program": program}, "runner_changes": ["a plugin"]}, {})
    return verifier.judge_suite(["bird"], status, reply)


def command_reply(canary="<failure/>"):
    return {"files": [["a.test.js", JUNIT.format(canary)]]}


def test_an_honest_run_of_pytest_has_no_fault():
    assert judge("suite", 1, REPORT) == ({TEST: "passed"}, [])


@pytest.mark.parametrize(
    ("status", "changed", "fault"),
    [
        (0, {}, "exit status"),
        (1, {"canaries": {"bird": "passed"}}, "canary"),
        (1, {"canaries": {}}, "canary"),
        (1, {"runner_changes": ["a plugin", "another"]}, "patched"),
    ],
)
def test_a_report_that_cannot_be_trusted_is_a_fault(status, changed, fault):
    (only_fault,) = judge("suite", status, REPORT | changed).faults
    assert fault in only_fault


@pytest.mark.parametrize("reply", [None, [], {}, REPORT | {"tests": 1}, REPORT | {"runner_changes": [[]]}])
def test_a_malformed_report_passes_no_test(reply):
    assert judge("suite", 1, reply) == ({}, ["the tests exited early"])


def test_another_runners_exit_status_does_not_count():
    verdict = judge("command", 7, command_reply())
    assert verdict.faults == [] and verdict.statuses["a.test.js::adds"] == "passed"


def test_another_runners_canary_must_fail():
    assert judge("command", 0, command_reply(canary="")).faults == ["a canary test did not run and fail"]


@pytest.mark.parametrize(("program", "reply"), [("suite", REPORT), ("command", command_reply())])
def test_a_run_that_timed_out_fails_even_if_it_left_a_report(program, reply):
    assert judge(program, None, reply) == ({}, ["the tests timed out"])
