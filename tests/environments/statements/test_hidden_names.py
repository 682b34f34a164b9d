import pytest

from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from tests.repositories import tree

LONG = "test_walrus_keeps_its_tusks_when_it_swims_north"


def hidden(*targets, runner="pytest"):
    gold = tree({"a.py": "def test_connection(): ...\n", "tests/test_walrus.py": "def test_other_one(): ...\n"})
    return HiddenNames({}, gold, Roles(ResolvedRecipe.model_construct(runner=runner, roots=[])), targets)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"/scratch/{LONG[:30]}0/a", "/scratch/reproduce0/a"),
        (f"{LONG.upper()} {LONG.replace('_', '-')}.json", "reproduce reproduce.json"),
        ("'/tmp/py...its_tusks_wh0/a' == 'test_walrus_ke...'", "'/tmp/py.../a' == '...'"),
        ("<test_walrus.TestTusks testMethod=test_other_one>", "<reproduce.reproduce testMethod=reproduce>"),
        ("a.test_connection() swims north...", "a.test_connection() swims north..."),
    ],
)
def test_a_name_is_masked_in_each_form_that_it_takes(text, masked):
    assert hidden(f"tests/test_walrus.py::TestTusks::{LONG}[1]", "t.py::test_connection").mask(text) == masked


def test_a_title_is_masked_in_its_tests_code():
    names = hidden("a.test.js::twice::doubles", runner="jest")
    assert names.mask_with_titles("it('doubles', () => twice('doubles'))") == "it('reproduce', () => twice('doubles'))"
