"""The overlays that reading a patch decides."""

import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.records import Overlay
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.overlays.static_checks import PatchedTree, find_violation
from tests.repositories import tree

API = {"p/__init__.py": "from ._api import get\n", "p/_api.py": "def get(url): pass\ndef inner(a): pass\n"}
ENTRIES = "- The first entry\n- The second entry\n- The third entry\n"


@pytest.mark.parametrize(
    ("name", "start", "edit", "broken"),
    [
        ("keep-signatures", API, {"p/_api.py": "def get(url, x=1): pass\n"}, True),
        ("keep-signatures", API, {"p/_api.py": "def get(url): pass\n"}, False),
        ("keep-signatures", {"a.py": "def f(s): pass"}, {"a.py": "def f(s, t):\n    from b import f"}, True),
        ("keep-signatures", {"a.py": "def f(s): pass"}, {"a.py": "from b import f"}, False),
        ("annotate", {}, {"a.py": "def f(key: object = lambda x: x) -> int: pass"}, False),
        ("document", {}, {"a.py": "def f(: pass"}, True),
        ("changelog", {"NEWS": ENTRIES}, {"NEWS": "- The third entry, mended\n"}, True),
        ("changelog", {"NEWS": ENTRIES}, {"NEWS": ENTRIES.replace("third entry", "third entry.")}, True),
        ("no-new-dependency", {}, {"a.js": "// from 'auto'\nthrow Error(\"from 'x'\"); require('dgram')"}, False),
        ("no-new-dependency", {}, {"a.js": "import {\n  v4,\n} from 'uuid'"}, True),
        ("no-new-dependency", {"requirements.txt": "PyYAML"}, {"a.py": "import yaml"}, False),
        ("no-new-dependency", {"docs/numpy.rst": ""}, {"a.py": "import numpy"}, True),
        ("no-new-dependency", {}, {"a.py": "import dns"}, True),
    ],
)
def test_a_violation_is_found_only_where_the_patch_has_one(name, start, edit, broken):
    submission = PatchedTree(tree(start), tree(start | edit), Roles(detect_recipe(tree(start), Recipe())))
    assert bool(find_violation(Overlay(name=name, requirement="", paths=("NEWS",)), submission)) == broken
