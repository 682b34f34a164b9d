import pytest

from swe_flywheel.environments.roles.code_roles import code_roles
from tests.environments.projects import BASE, TEST
from tests.repositories import tree


@pytest.mark.parametrize(
    ("files", "shipped", "test_code"),
    [
        ({"pkg/test_utils.py": "def make(): pass", "pkg/a.py": "from . import test_utils"}, ["pkg/test_utils.py"], []),
        ({"pkg/tests/helpers.py": "def make(): pass", "pkg/tests/test_b.py": TEST}, [], []),
        ({"tests/helpers.py": "def make(): pass", "runtests.py": "def main():\n import tests.helpers"}, [], []),
        ({"pkg/a/__init__.py": "", "pkg/a/tests.py": "def load_tests(*_): pass"}, [], []),
        ({"testlib.py": "def f():\n    return 1", "tests/test_b.py": f"import testlib\n{TEST}"}, [], ["testlib.py"]),
        ({"table.py": "A = 1", "tests/test_a.py": "import table\ndef test_it(): pass"}, [], []),
        ({"lib/test.js": "exports.a = 1", "lib/index.js": "require('./test')"}, ["lib/test.js"], []),
        ({"cases.py": "CASES = [1]", "tests/test_b.py": f"import cases\n{TEST}"}, [], ["cases.py"]),
        ({"cases.py": "CASES = [1]", "tests/test_b.py": f"import cases\n{TEST}", "pkg/a.py": "import cases"}, [], []),
        ({"twice.py": "def f(x):\n    assert x\n    return x", "tests/test_b.py": f"import twice\n{TEST}"}, [], []),
    ],
)
def test_code_is_told_by_what_imports_it(files, shipped, test_code):
    assert code_roles(tree(BASE | files), [""]) == (shipped, test_code)
