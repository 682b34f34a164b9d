"""Which packages of an earlier release's environment may be a stranger's. `tests/upgrade` renews whole tasks."""

import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.records import Environment
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.hardening.renewal.builds import foreign_packages
from tests.helpers import open_home
from tests.repositories import TWICE, tree


@pytest.mark.parametrize(
    ("module", "installed", "foreign"),
    [
        ("acme_internal", "acme-internal", ["acme-internal"]),
        ("nacl", "nacl", ["nacl"]),
        ("nacl", "pynacl", []),
        ("acme", "acme", ["acme"]),
        ("acme", "python-acme", []),
        ("acme_internal", "pytest", []),
    ],
)
def test_a_package_that_was_installed_for_its_name_alone_is_foreign(tmp_path, module, installed, foreign):
    home = open_home(tmp_path / "home")
    files = tree(TWICE | {"test_twice.py": "def test_nothing(): pass\n", "docs/requirements.txt": "python-acme\n"})
    environment = Environment(
        id="0" * 16,
        recipe=detect_recipe(files, Recipe()),
        snapshot=store_tree(home.blobs, files),
        version=None,
        repairs=(module,),
        declaration="",
        lock=[f"{installed}==1.0"],
        build_lock=[],
        installed=[module],
        products="",
        log="",
    )
    assert foreign_packages(home, environment, ()) == foreign
