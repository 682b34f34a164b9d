import pytest

from swe_flywheel.environments.guest.rules.ids import TestId


def test_an_id_splits_into_its_file_and_its_names():
    test = TestId.of("tests/test_a.py", "TestParser", "test_empty[a::b]")
    assert (test.path, test.in_file) == ("tests/test_a.py", "TestParser::test_empty[a::b]")
    assert (test.names, test.qualified_name) == (["TestParser", "test_empty"], "TestParser.test_empty")


@pytest.mark.parametrize("path", ["test_a.py", "tests/[id]/test_a.py"])
def test_only_brackets_after_the_path_are_parameters(path):
    assert TestId(f"{path}::test_b[1]").function == f"{path}::test_b"


def test_titles_keep_their_brackets():
    test = TestId("a.test.js::parse::reads [1]")
    assert (test.titles, test.last_part) == (["parse", "reads [1]"], "reads [1]")
