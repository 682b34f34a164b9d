from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.guest.rules.paths import is_under
from swe_flywheel.environments.roles.data_roles import collapse_to_folders, find_test_data
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import tree


def test_expected_files_are_found_for_a_recipes_command_too():
    files = tree({"lib.zig": "", "golden/a.out": "1", "tests/check.sh": "zig run ./lib.zig | diff - golden/a.out"})
    roles = Roles(detect_recipe(files, Recipe(test="sh tests/check.sh", junit="report.xml")))
    assert find_test_data(files, roles) == {"golden/a.out"}


@given(st.dictionaries(st.from_regex(r"([ab]/){0,2}[xy]", fullmatch=True), st.booleans()))
def test_folders_stand_for_exactly_the_files_that_were_given(chosen):
    places = collapse_to_folders(chosen, {path for path in chosen if chosen[path]})
    assert {path: is_under(path, places) for path in chosen} == chosen
