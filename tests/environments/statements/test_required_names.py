import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.graded_tests import GradedTests
from swe_flywheel.environments.statements.required_names import required_names
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import tree

CORE = """
class Base:
    def size(self):
        return 0

class Box(Base):
    def pack(self, item):
        return item

def old():
    return 1
"""
START = {"lib/__init__.py": "from .core import Box, old\n", "lib/core.py": CORE, "lib/other.py": ""}
PACK = "def pack(self, item):"


def names(changes, body, other_test="pass", errors=""):
    tests = f"import lib\n\ndef test_a():\n    {body}\n\ndef test_b():\n    {other_test}\n"
    start, gold = tree(START), tree(START | changes | {"test_lib.py": tests})
    roles, targets = Roles(detect_recipe(gold, Recipe())), {"test_lib.py::test_a": "test_lib.py::test_a"}
    graded = GradedTests(start, gold, roles, targets, targets)
    return required_names(start, gold, roles, graded.files, errors, lambda text: True)


def core(old, new):
    return {"lib/core.py": CORE.replace(old, new)}


@pytest.mark.parametrize(
    ("changes", "body", "expected"),
    [
        (
            {"lib/other.py": "def new(a, b=1): ...\n", "lib/__init__.py": "from .other import *\n"},
            "lib.new(1)",
            "`new(a, b=1)` in `lib/__init__.py`",
        ),
        ({"lib/other.py": "LIMIT = 1\n"}, "from lib.other import LIMIT", "`LIMIT` in `lib/other.py`"),
        ({"lib/extra.py": "pass\n"}, "import lib.extra", "the new module `lib/extra.py`"),
        (core(PACK, f"def seal(self): ...\n    {PACK}"), "make().seal()", "`Box.seal()` in `lib/core.py`"),
        (core("return item", "self.count = 1"), "lib.Box().count", "the attribute `Box.count` in `lib/core.py`"),
        (
            core(PACK, "def pack(self, item, tight=False, spare=0):"),
            "lib.Box().pack(1, tight=True)",
            "the keyword argument `tight` of `Box.pack` in `lib/core.py`",
        ),
        (
            core(PACK, "def pack(self, item, tight=False):"),
            "lib.Box().pack(1, True)",
            "the parameter `tight` of `Box.pack(item, tight=False)` in `lib/core.py`",
        ),
        (core("return item", "return item['MAX_SIZE']"), "lib.Box().pack({'MAX_SIZE': 1})", "the string `MAX_SIZE`"),
    ],
)
def test_a_name_that_a_right_patch_fails_without_is_listed(changes, body, expected):
    assert names(changes, body) == [expected]


@pytest.mark.parametrize(
    ("changes", "body"),
    [
        ({"lib/other.py": "from .core import old\n"}, "lib.old()"),
        ({"lib/other.py": "def old(): ...\n", "lib/__init__.py": "from .other import old\n"}, "lib.old()"),
        (core(PACK, f"def size(self): ...\n    {PACK}"), "lib.Box().size()"),
        (core(PACK, "def pack(self, item, spare=0):"), "spare = lib.Box().pack(1)"),
        (core(PACK, "def pack(self, thing):"), "lib.Box().pack(1)"),
        (core("def old():", "def helper(): ...\ndef old():"), "helper = lib.old()"),
        (core("return item", "self.result = item"), "result = lib.Box().pack(1)"),
    ],
    ids=["imported", "moved", "overridden", "never passed", "renamed", "a helper", "never read"],
)
def test_a_name_that_is_old_or_needless_is_not_listed(changes, body):
    assert names(changes, body) == []


def test_a_name_that_only_another_test_uses_is_not_listed():
    assert names({"lib/other.py": "LIMIT = 1\n"}, "lib.old()", other_test="from lib.other import LIMIT") == []
