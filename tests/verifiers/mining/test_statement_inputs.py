"""The statements of mined tasks."""

import pytest

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.statements.example_search import Checkout
from swe_flywheel.environments.statements.examples import examples_in
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import case_for, mine_into
from tests.repositories import TWICE, commit

pytestmark = pytest.mark.slow
GREETING_TESTS = """
    import unittest.mock, greeting

    class Checks(unittest.TestCase):
        def setUp(self):
            self.printed = self.enterContext(unittest.mock.patch("builtins.print"))

        def test_greeting(self):
            greeting.greet()
            self.assertEqual(self.printed.call_args[0][0], "hi!")
"""
TWICE_WITH_WARNINGS = """
    import warnings

    def twice(x):
        if x is None:
            raise ValueError("it is empty")
        if x > 99:
            raise ValueError(
                'a size cannot be so large'
            )
        warnings.warn("old", DeprecationWarning)
        return x * 2
"""
WARNING_TESTS = """
    import pytest, twice

    def test_five():
        with pytest.warns(DeprecationWarning):
            assert twice.twice(5) == 10

    def test_refusals():
        with pytest.raises(ValueError, match="empty"):
            twice.twice(None)
        with pytest.raises(ValueError, match="a size cannot be so large"):
            twice.twice(100)
"""
SAVE = "def save(path, text):\n{}    return path.write_text(text)\n"
OLD_NOTE_TESTS = "from notes import save\n\n\ndef test_empty(tmp_path):\n    assert save(tmp_path / 'a', '') == 0\n"
NEW_NOTE_TESTS = """

def test_walrus_keeps_its_tusks_when_it_swims_north(tmp_path):
    save(tmp_path / "deep" / "a", "x")


def test_narwhal_label(tmp_path, request):
    assert (tmp_path / "b").exists() or save(tmp_path / request.node.name / "a", "x")


def test_beluga_folder(tmp_path):
    class Local:
        pass

    assert save.__doc__ or [tmp_path, Local] == [str(tmp_path)]
"""
LOGGING = "import logging\n\n\ndef report():\n    logging.getLogger().{}('late')\n"
LOGGING_TEST = (
    "import reports\n\n\ndef test_report(caplog):\n    reports.report()\n    assert len(caplog.records) == 1\n"
)


@pytest.fixture(scope="module")
def mined(tmp_path_factory, new_built_home):
    """A home that has mined one repository, with a commit to each of four functions."""
    source = tmp_path_factory.mktemp("source")
    first = {"greeting.py": "def greet():\n    print('hi')\n", "notes.py": SAVE.format("")}
    commit(source, "Begin", TWICE | first | {"reports.py": LOGGING.format("debug")})
    commit(source, "Report lateness", {"reports.py": LOGGING.format("error"), "test_reports.py": LOGGING_TEST})
    commit(source, "Greet warmly", {"greeting.py": "def greet():\n    print('hi' + '!')\n", "tests.py": GREETING_TESTS})
    commit(source, "Use * and not + in _inner()", {"twice.py": TWICE_WITH_WARNINGS, "test_twice.py": WARNING_TESTS})
    commit(source, "Test notes", {"test_notes.py": OLD_NOTE_TESTS})
    save = SAVE.format('    """Saves."""\n    path.parent.mkdir(exist_ok=True)\n')
    message = "Make the folder of a note, as test_narwhal_label shows"
    commit(source, message, {"notes.py": save, "test_notes.py": OLD_NOTE_TESTS + NEW_NOTE_TESTS})
    home = new_built_home()
    mine_into(home, source, kinds=["commit"])
    return home


@pytest.fixture
def verifier_of(mined):
    return lambda function: case_for(mined, "commit", function).verifier


def false_examples(home, case, statement):
    trees = starting_tree(home, case.task), gold_tree(home, case.task)
    return Checkout(home, case.environment, *trees, case.roles(home)).false_examples(statement)


@pytest.mark.parametrize("function", ["greet", "twice", "save"])
def test_every_example_runs_alone_in_the_checkout_as_it_is_told(mined, function):
    case = case_for(mined, "commit", function)
    statement = case.verifier.statement
    assert 1 <= len(examples_in(statement)) == statement.count("```python") <= 2
    assert not false_examples(mined, case, statement)


def test_an_example_that_is_told_wrongly_is_found(mined):
    case = case_for(mined, "commit", "greet")
    assert false_examples(mined, case, case.verifier.statement.replace("is `'hi'`", "is `'ho'`"))


def test_where_no_example_survives_the_failure_is_told_and_no_code_is_shown(verifier_of):
    statement = verifier_of("report").statement
    assert "assert 0 == 1" in statement and "```python" not in statement


def test_a_statement_keeps_most_assertions_unseen(verifier_of):
    statement = verifier_of("twice").statement
    assert sum(call in statement for call in ("twice(5)", "twice(None)", "twice(100)")) == 1


def test_a_statement_gives_the_symptom_and_not_the_fix(mined_shop):
    statement = case_for(mined_shop[0], "commit", "clamp").verifier.statement
    assert statement.startswith("Keep clamp below its upper bound\n") and "gives 15, but should give 10" in statement
    assert "value > high" not in statement and "Signed-off" not in statement and "test_clamp_high" not in statement


def test_a_statement_gives_the_interface_of_a_feature(mined_shop):
    statement = case_for(mined_shop[0], "commit", "Cart.first").verifier.statement
    assert "`Cart.first()` in `src/shop/cart.py`" in statement and "'cart is empty'" in statement


def test_no_statement_leaks(mined_shop):
    home = mined_shop[0]
    for case in active_cases(home.store, "default"):
        assert case.leak_detector(home).is_safe(case.verifier.statement)


def test_where_no_call_shows_the_symptom_a_script_does_with_the_tests_set_up(verifier_of):
    statement = verifier_of("greet").statement
    assert "patch('builtins.print')" in statement and "self" not in statement and "is `'hi'`" in statement


def test_a_statement_gives_the_warnings_and_wording_that_the_tests_require(verifier_of):
    statement = verifier_of("twice").statement
    assert "DeprecationWarning" in statement
    assert "- 'empty'" in statement and "- `a size cannot be so large`" in statement


def test_a_subject_that_tells_the_fix_is_left_out(verifier_of):
    assert "_inner" not in verifier_of("twice").statement


def test_a_statement_names_no_hidden_test(verifier_of):
    verifier = verifier_of("save")
    for word in ("walrus", "tusks", "narwhal", "beluga"):
        assert word not in verifier.statement + verifier.symptom
