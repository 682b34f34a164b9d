from swe_flywheel.environments.candidates.hidden_tests import find_copy_of_fix, without_tests
from tests.repositories import PRICES, text, tree

TESTS = """
    import pytest


    # What the answer is.
    @pytest.mark.parametrize("n", [1, 2])
    def test_hidden(n):
        assert n


    class TestOnly:
        def test_hidden_too(self):
            assert 42


    def test_kept():
        assert 1
"""
BROKEN_PRICES = text(PRICES).replace("300 + 50", "300 - 50")


def test_hidden_tests_leave_no_trace_and_a_file_that_parses():
    start = tree({"test_a.py": TESTS})
    hidden = {"test_a.py::test_hidden[1]": "", "test_b.py::T::t": "test_a.py::TestOnly.test_hidden_too"}
    expected = b"import pytest\n\n\nclass TestOnly:\n    pass\n\n\ndef test_kept():\n    assert 1\n"
    assert without_tests(start, start, hidden)["test_a.py"].data == expected


def test_a_hidden_test_is_cut_from_a_path_with_brackets():
    start = tree({"tests/[id]/test_a.py": TESTS})
    cut = without_tests(start, start, {"tests/[id]/test_a.py::test_hidden[1]": ""})
    assert b"def test_hidden(" not in cut["tests/[id]/test_a.py"].data


def test_the_old_form_of_a_rewritten_test_stays():
    start = tree({"test_a.py": TESTS})
    gold = tree({"test_a.py": TESTS.replace("assert n", "assert n > 0")})
    assert without_tests(start, gold, {"test_a.py::test_hidden": ""}) == start


def test_the_fixed_file_is_no_copy_of_the_fix():
    assert find_copy_of_fix(tree({"a.py": BROKEN_PRICES}), tree({"a.py": PRICES})) is None


def test_a_vendored_copy_of_the_fix_is_found():
    copy = {"vendor/a.txt": text(PRICES).replace("\n", "\r\n").encode()}
    assert find_copy_of_fix(tree({"a.py": BROKEN_PRICES} | copy), tree({"a.py": PRICES} | copy)) == "vendor/a.txt"


def test_a_module_with_the_same_imports_is_no_copy_of_the_fix():
    other = {"b.py": "import warnings\n\nimport networkx as nx\nfrom networkx.utils import open_file\n"}
    before = "import networkx as nx\nfrom networkx.utils import open_file\n"
    assert find_copy_of_fix(tree({"a.py": before} | other), tree({"a.py": other["b.py"]} | other)) is None
