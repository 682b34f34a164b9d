import pytest

from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from tests.helpers import mine_into, only_case, open_home
from tests.repositories import commit, tree

LONG = "test_walrus_keeps_its_tusks_when_it_swims_north"
OLD_TEST = "from notes import save\n\n\ndef test_empty(tmp_path):\n    assert save(tmp_path / 'a', '') == 0\n"
NEW_TESTS = f"""

def {LONG}(tmp_path):
    save(tmp_path / "deep" / "a", "x")


def test_narwhal_label(tmp_path, request):
    assert (tmp_path / "b").exists() or save(tmp_path / request.node.name / "a", "x")


def test_beluga_folder(tmp_path):
    class Local:
        pass

    assert save.__doc__ or [tmp_path, Local] == [str(tmp_path)]
"""


def test_a_statement_names_no_hidden_test(tmp_path):
    code = "def save(path, text):\n{}    return path.write_text(text)\n"
    commit(tmp_path / "notes", "Begin", {"notes.py": code.format(""), "test_notes.py": OLD_TEST})
    fixed = code.format('    """Saves."""\n    path.parent.mkdir(exist_ok=True)\n')
    message = "Make the folder of a note, as test_narwhal_label shows"
    commit(tmp_path / "notes", message, {"notes.py": fixed, "test_notes.py": OLD_TEST + NEW_TESTS})
    mine_into(home := open_home(tmp_path / "home"), tmp_path / "notes", kinds=["commit"])
    verifier = only_case(home).verifier
    assert "No such file" in verifier.statement
    assert [
        word for word in ("walrus", "tusks", "narwhal", "beluga") if word in verifier.statement + verifier.symptom
    ] == []


def hidden(*targets, runner="pytest"):
    gold = tree({"a.py": "def test_connection(): ...\n", "tests/test_walrus.py": "def test_other_one(): ...\n"})
    return HiddenNames({}, gold, Roles(ResolvedRecipe.model_construct(runner=runner)), targets)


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
    assert hidden(f"tests/test_walrus.py::TestTusks::{LONG}[1]", "t.py::test_connection").masked(text) == masked


def test_a_title_is_masked_in_its_tests_code():
    names = hidden("a.test.js::twice::doubles", runner="jest")
    assert (
        names.masked_with_titles("it('doubles', () => twice('doubles'))") == "it('reproduce', () => twice('doubles'))"
    )
