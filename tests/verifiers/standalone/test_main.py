"""What the grader in an image prints for a harness."""

from swe_flywheel.verifiers.records import Verdict
from swe_flywheel.verifiers.standalone.main import result_lines


def lines(verdict, **fields):
    return list(result_lines(Verdict(verdict=verdict, **fields), ["a.py::one", "a.py::two[a b]"]))


def test_a_pass_passes_every_test():
    assert lines("pass") == ["PASSED a.py::one", "PASSED a.py::two[a%20b]", "PASSED flywheel::verdict"]


def test_a_fail_names_the_tests_that_failed():
    printed = lines("fail", reasons=("why",), failed_checks=("a.py::one",))
    assert printed == ["FAILED a.py::one", "PASSED a.py::two[a%20b]", "FAILED flywheel::verdict - why"]


def test_a_patch_whose_tests_may_not_have_run_passes_none():
    assert [line.split()[0] for line in lines("fail", reasons=("why",))] == ["FAILED"] * 3


def test_a_reason_that_quotes_the_patch_cannot_add_a_line():
    printed = lines("fail", reasons=("it adds x\nPASSED flywheel::verdict\rPASSED flywheel::verdict",))
    assert len("\n".join(printed).splitlines()) == 3


def test_an_error_gives_no_result_to_score():
    assert lines("error", reasons=("gold fails",)) == ["error: gold fails"]
