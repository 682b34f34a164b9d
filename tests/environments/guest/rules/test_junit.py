from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.guest.rules.junit import read_results, worst_results

INSIDES = {"passed": "<system-out>ok</system-out>", "skipped": "<skipped/>", "failed": "<error message='no'/>"}
names = st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"]), max_size=12)


def report(cases):
    rows = (f"<testcase classname='c' name={quoteattr(name)}>{INSIDES[status]}</testcase>" for name, status in cases)
    return f"<?xml version='1.0'?>\r\n<testsuites><testsuite name='s'>{''.join(rows)}</testsuite></testsuites>"


@given(st.lists(st.tuples(names, st.sampled_from(list(INSIDES)))), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_ids_and_outcomes_arrive_exactly(cases, encoding):
    results = read_results(report(cases).encode(encoding))
    assert [(test.id, test.status) for test in results] == [(f"s::c::{name}", status) for name, status in cases]


@given(st.integers(0, 120))
def test_a_report_that_was_cut_short_passes_nothing(length):
    assert read_results(report([("a", "passed"), ("b", "failed")]).encode()[:length]) == []


@pytest.mark.parametrize(
    "data", [b"{}", b'{"testResults": [1]}', b"<!DOCTYPE a [<!ENTITY b 'c'>]><testcase name='&b;'/>"]
)
def test_what_is_no_report_has_no_results(data):
    assert read_results(data) == []


def test_a_tests_raw_output_does_not_spoil_the_report():
    (case,) = read_results(b"<testcase name='a'><failure>\x1b[31mcaf\xe9\x00</failure></testcase>")
    assert case == ("a", "failed", "caf\ufffd")


@pytest.mark.parametrize("tag", ["flakyFailure", "flakyError", "rerunFailure", "rerunError"])
def test_a_test_that_maven_had_to_run_again_has_failed(tag):
    assert read_results(f"<testcase name='a'><{tag} message='no'/></testcase>".encode()) == [("a", "failed", "no")]


def test_the_worst_of_several_results_for_one_test_stands():
    files = [("", report([("a", status)])) for status in ("passed", "failed", "skipped")]
    assert worst_results(files)["s::c::a"].status == "failed"
