import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.candidates.foreign_ids import files_named, match_ids
from tests.repositories import tree

LOOKUPS = '''
    class LookupTests:
        def test_bulk(self):
            """
            A bulk lookup keeps (most of) its order.

            Details.
            """
'''
PROJECT = tree({"tests/lookup/tests.py": LOOKUPS, "tests/other/lookup/tests.py": "", "pkg/tests/test_a.py": ""})
BULK = "tests/lookup/tests.py::LookupTests::test_bulk"
SPACED = "pkg/tests/test_a.py::test_units[float-two words]"
PATH = "pkg/tests/test_a.py::test_open[/usr/lib/x.txt]"
TITLED = "src/a.test.js::parser::reads a list"
TESTS = [BULK, SPACED, PATH, TITLED, "pkg/tests/test_a.py::test_mod", "pkg/tests/test_b.py::test_mod"]


@pytest.mark.parametrize(
    ("foreign", "test"),
    [
        (BULK, BULK),
        ("./" + BULK, BULK),
        ("tests/lookup/tests.py::LookupTests::()::test_bulk", BULK),
        ("test_bulk (lookup.tests.LookupTests)", BULK),
        ("test_bulk (lookup.tests.LookupTests.test_bulk)", BULK),
        ("test_bulk (lookup.tests.LookupTests) (size=3)", BULK),
        ("lookup.tests.LookupTests.test_bulk", BULK),
        ("A bulk lookup keeps (most of) its order.", BULK),
        ("pkg/tests/test_a.py::test_units[float-two", SPACED),
        ("pkg/tests/test_a.py::test_units[float-two%20words]", SPACED),
        ("pkg/tests/test_a.py::test_open[/x.txt]", PATH),
        ("test_mod", "pkg/tests/test_a.py::test_mod"),
        ("parser reads a list", TITLED),
    ],
)
def test_each_spelling_finds_its_test(foreign, test):
    assert match_ids([foreign], TESTS, PROJECT, preferred=["pkg/tests/test_a.py"]) == ({test}, [])


def test_an_id_that_matches_nothing_is_returned():
    foreign = ["[100%]", "test_bulk (lookup.tests.OtherTests)"]
    assert match_ids(foreign, TESTS, PROJECT, preferred=[]) == (set(), foreign)


def test_ids_name_files_by_path_or_by_the_shortest_fitting_module():
    foreign = [SPACED, "test_bulk (lookup.tests.LookupTests)", "test_mod", "Keeps the order.", "gone.py::test"]
    assert files_named(foreign, PROJECT) == {"pkg/tests/test_a.py", "tests/lookup/tests.py"}


@given(st.text(), st.text())
def test_any_id_matches_itself_and_any_text_can_be_looked_up(parameters, other):
    test = f"pkg/tests/test_a.py::test_x[{parameters}]"
    assert test in match_ids([test, other], [test], PROJECT, preferred=[]).tests
    assert files_named([other], PROJECT) <= PROJECT.keys()
