"""Cutting calls from the text of tests."""

from swe_flywheel.verifiers.oracle.seeds_from_tests import CallExtractor
from tests.repositories import tree

PARAMETRIZED_BY_KEYWORD = """
    import pytest

    from lib import double

    @pytest.mark.parametrize("number", argvalues=[1, 2])
    def test_double(number):
        assert double(0) == 0
"""


def test_cases_that_are_given_by_keyword_do_not_stop_the_extraction():
    files = tree({"lib.py": "def double(n):\n    return 2 * n\n", "test_lib.py": PARAMETRIZED_BY_KEYWORD})
    (call,) = CallExtractor(files, files, [""]).extract("test_lib.py::test_double[1]", 9)
    assert call.code.endswith("double(0)")
