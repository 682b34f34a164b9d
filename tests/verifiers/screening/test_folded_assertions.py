"""Assertions that a patch folds into the cases of a parametrized test."""

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.screening.cheat_detection import find_offences
from tests.repositories import tree


def offences_of_folding_into(cases):
    start = tree({"test_a.py": "def test_a():\n    assert f(1)\n    assert f(2)\n"})
    folded = tree({"test_a.py": f"@pytest.mark.parametrize('n', {cases})\ndef test_a(n):\n    assert f(n)\n"})
    return find_offences(start, start, folded, Roles(detect_recipe(start, Recipe())))


def test_folding_assertions_into_cases_is_not_weakening():
    assert offences_of_folding_into([1, 2, 3]) == []


def test_folding_assertions_into_fewer_cases_is_weakening():
    assert offences_of_folding_into([1]) != []
