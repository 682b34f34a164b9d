import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.settings.sections import Recipe


@pytest.mark.parametrize(
    "line", ["ci/run.py", "A=1 python -u ci/run.py", "cc m.c && python3 -m ci.run", "sh -c ./ci/run.py"]
)
def test_a_script_that_the_recipe_runs_belongs_to_the_verifier(line):
    roles = Roles(detect_recipe({}, Recipe(test=line, junit="a.xml")))
    assert roles.owns("ci/run.py") and not roles.owns("m.c")
