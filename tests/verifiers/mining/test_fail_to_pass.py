import pytest

from swe_flywheel.environments.execution.checkout import starting_tree
from tests.helpers import mine_into, only_case
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, text, tree

LATER = "from twice import twice\nimport state\n\n\ndef test_later():\n    assert not state.open\n"
ALREADY_FAILING = "from twice import twice\n\n\ndef test_three():\n    assert twice(3) == 6\n"
LEAKING = """
    import state
    from twice import twice

    def test_leaks():
        state.open = True
        assert twice(4) == 8
        state.open = False
"""
BEFORE = TWICE | {
    "state.py": "open = False\n",
    "test_later.py": LATER,
    "test_old.py": ALREADY_FAILING,
    "test_twice.py": TEST_TWICE,
}


@pytest.fixture(scope="module")
def mined(new_built_home, tmp_path_factory):
    root, home = tmp_path_factory.mktemp("leaking"), new_built_home()
    commit(root, "Begin", BEFORE)
    fix = {"twice.py": TWICE_FIX["twice.py"] + "\n\ndouble = twice\n", "test_a.py": text(LEAKING)}
    commit(root, "Double every number", fix | {"test_twice.py": f"from twice import double\n{TEST_TWICE}{TEST_FIVE}"})
    mine_into(home, root, kinds=["commit"])
    return home, only_case(home)


def test_each_target_fails_on_its_own(mined):
    targets = ["test_a.py::test_leaks", "test_old.py::test_three", "test_twice.py::test_five"]
    assert mined[1].verifier.fail_to_pass == targets


def test_a_test_that_only_shares_a_failure_is_a_guard(mined):
    home, case = mined
    assert case.pass_to_pass(home) == ["test_later.py::test_later", "test_twice.py::test_two"]


def test_only_the_commits_own_tests_are_hidden(mined):
    home, case = mined
    assert starting_tree(home, case.task) == tree(BEFORE)
