"""A secret is refused wherever it would be stored."""

import pytest

from swe_flywheel.infra.clients.package_index import index_urls
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.sections import BuildSettings, Recipe


def test_a_recipe_may_hold_no_login():
    with pytest.raises(ValueError, match="may hold no login"):
        Recipe(install="pip install -i https://ci:hunter2@host.invalid .")


def test_a_variable_in_an_index_url_may_stand_only_for_its_login():
    with pytest.raises(InputError, match="only before the @"):
        index_urls(BuildSettings(index_url="https://host.invalid/${TOKEN}/simple"))
