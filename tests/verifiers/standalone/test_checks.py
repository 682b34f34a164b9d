"""An archive of checks and the agent's tree are enough to make the task again."""

import pytest

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree, visible_tree
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.verifiers.standalone.checks import checks_archive, load_checks, required_tests
from tests.helpers import case_for, open_home


@pytest.fixture
def exported(mined_shop, tmp_path):
    home = mined_shop[0]
    case = case_for(home, "commit", "clamp")
    (tmp_path / "checks").write_bytes(checks_archive(home, case))
    return home, case, tmp_path / "checks"


def test_another_home_gets_the_same_trees_and_checks(exported, tmp_path):
    home, case, archive = exported
    other = open_home(tmp_path / "other")
    loaded = load_checks(other, archive, visible_tree(home, case.task), {})
    assert starting_tree(other, loaded.task) == starting_tree(home, case.task)
    assert gold_tree(other, loaded.task) == gold_tree(home, case.task)
    assert required_tests(other, loaded) == required_tests(home, case)
    assert loaded.sealed_checks(other) == case.sealed_checks(home) != []


def test_checks_in_the_image_of_another_task_are_an_error(exported, tmp_path):
    home, case, archive = exported
    with pytest.raises(FlywheelError, match="not the image of task"):
        load_checks(open_home(tmp_path / "other"), archive, gold_tree(home, case.task), {})
