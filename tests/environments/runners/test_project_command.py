import pytest

from swe_flywheel.environments.runners.project_command import read_project_command
from tests.environments.projects import BASE, TEST
from tests.repositories import tree


@pytest.mark.parametrize(
    ("files", "options", "paths"),
    [
        ({"tox.ini": "[testenv]\ndeps =\n  pytest\ncommands = pytest -m fast {posargs:tests}\n"}, [], []),
        (
            {"Makefile": "test:\n\tpython -m pytest --doctest-modules pkg \\\n tests\n"},
            ["--doctest-modules"],
            ["pkg", "tests"],
        ),
        ({"noxfile.py": 'session.run("pytest", "--doctest-modules", "pkg")'}, ["--doctest-modules"], ["pkg"]),
        (
            {".github/workflows/ci.yml": "- run: python -m doctest README.rst"},
            ["--doctest-glob=README.rst"],
            ["README.rst", "."],
        ),
        (
            {"tox.ini": '[testenv]\ncommands = pytest --doctest-glob="*.md" -m ""'},
            ["--doctest-glob=*.md", "-m", ""],
            ["."],
        ),
        ({"noxfile.py": 'session.run(\n  "pytest",\n  "--doctest-modules",\n)'}, ["--doctest-modules"], ["."]),
        (
            {"Makefile": "PKG = pkg\nt:\n\tpip install . && $(PYTEST) --doctest-modules $(PKG)"},
            ["--doctest-modules"],
            ["pkg"],
        ),
        ({"Makefile": "t:\n\tpython -m doctest pkg/*.py"}, ["--doctest-modules"], ["pkg/__init__.py", "."]),
        ({"docs/test_docs.py": TEST}, [], ["."]),
        ({"docs/test_docs.py": TEST, "pytest.ini": "[pytest]\ntestpaths = tests\n"}, [], []),
    ],
)
def test_the_projects_own_command_is_read(files, options, paths):
    assert read_project_command(tree(BASE | files)) == (options, paths)


def test_a_tox_environment_that_runs_in_another_folder_adds_no_options():
    tox = "[testenv:plugins]\nchangedir = extra\ncommands = pytest --ds=s\n[testenv:io]\ncommands = pytest -p trio\n"
    assert read_project_command(tree({"tox.ini": tox})).options == ["-p", "trio"]


def test_an_examples_own_suite_is_left_out_but_the_manuals_doctests_are_not():
    files = {
        "tox.ini": "[testenv]\ncommands = pytest tests\n[testenv:shop]\ncommands = pytest -p shop examples/shop/tests\n"
        "[testenv:docs]\ncommands = pytest --doctest-glob=*.rst docs\n",
        "examples/shop/tests/conftest.py": "import shop\n",
        "examples/shop/tests/test_shop.py": TEST,
        "docs/conftest.py": "",
        "docs/index.rst": ">>> 1\n1\n",
    }
    assert read_project_command(tree(BASE | files)) == (["--doctest-glob=*.rst"], ["tests", "docs"])


def test_a_further_folder_of_the_projects_own_tests_is_kept_with_its_conftest():
    files = {
        "tox.ini": "[pytest]\ntestpaths = tests/unit\n[testenv]\ncommands = pytest tests/slow\n",
        "tests/unit/test_a.py": TEST,
        "tests/slow/test_b.py": TEST,
        "tests/slow/conftest.py": "",
    }
    assert read_project_command(tree(files)).paths == ["tests/slow"]
