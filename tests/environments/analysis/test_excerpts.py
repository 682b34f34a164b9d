from swe_flywheel.environments.analysis.excerpts import added_lines, is_new_or_changed_test
from tests.repositories import tree


def test_a_test_that_only_gains_a_comment_is_not_changed():
    start, test = tree({"t.py": "def test_a():\n    assert 1\n"}), "t.py::test_a[3]"
    assert not is_new_or_changed_test(start, tree({"t.py": "def test_a():\n    assert 1  # One.\n"}), test)
    assert is_new_or_changed_test(start, tree({"t.py": "def test_a():\n    assert 2\n"}), test)


def test_the_added_lines_of_a_file_in_any_language_are_listed():
    assert added_lines(tree({"t.js": "a\nc\n"}), tree({"t.js": "a\n  b\nc\n"}), "t.js") == ["b"]
