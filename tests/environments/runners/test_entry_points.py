"""Which projects are run by their own command, and which stay with pytest."""

import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import tree

MANAGE = "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site_.settings')\nexecute_from_command_line(sys.argv)\n"
CASE = "import unittest\nclass Sum(unittest.TestCase):\n    def test_it(self): self.assertTrue(1)\n"
DJANGO_CASE = CASE.replace("import unittest", "import django.test as unittest")
SITE = {"manage.py": MANAGE, "site_/settings.py": "", "shop/__init__.py": "", "shop/tests.py": DJANGO_CASE}
APP = {"shop/__init__.py": "def start(): pass", "tests/test_shop.py": DJANGO_CASE, "tests/settings.py": ""}
PLAIN = {"shop/__init__.py": "def start(): pass", "tests/test_shop.py": CASE}
DISCOVER = "unittest.TextTestRunner().run(unittest.TestLoader().discover('tests'))\n"
LABELS = "parser.add_argument('modules', nargs='*')\n"


def recipe_of(files):
    return detect_recipe(tree(files), Recipe())


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (SITE, "manage.py test --noinput"),
        ({f"backend/{path}": text for path, text in SITE.items()}, "backend/manage.py test --noinput"),
        (SITE | {"requirements.txt": "pytest-django"}, "manage.py test --noinput"),
        (
            SITE | {"Makefile": "test:\n\t./manage.py test --settings=site_.ci", "site_/ci.py": ""},
            "manage.py test --noinput --settings=site_.ci",
        ),
        (
            APP | {"tox.ini": "[testenv]\ncommands = django-admin test --settings tests.settings"},
            "-m django test --noinput --settings=tests.settings",
        ),
        (APP | {"runtests.py": "get_runner(settings)().run_tests(['tests'])"}, "runtests.py"),
        (APP | {"tests/runtests.py": f"{LABELS}get_runner(settings)"}, "tests/runtests.py {labels}"),
        (PLAIN | {"run_tests.py": f"import shop\nshop.start()\n{DISCOVER}"}, "run_tests.py"),
        (PLAIN | {"runtests.py": f"os.environ['MODE'] = 'test'\n{DISCOVER}"}, "runtests.py"),
    ],
)
def test_a_command_that_prepares_the_tests_is_used(files, command):
    recipe = recipe_of(files)
    assert (recipe.runner, recipe.test) == ("unittest", f"python {command}")


@pytest.mark.parametrize(
    "files",
    [
        PLAIN,
        PLAIN | {"runtests.py": f"import sys\nsys.path.insert(0, '.')\n{DISCOVER}"},
        PLAIN | {"manage.py": "app.cli()"},
        PLAIN | {"examples/manage.py": MANAGE},
        SITE | {"pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = site_.settings"},
        SITE | {"tox.ini": "[testenv]\ncommands = pytest --ds=site_.settings"},
        SITE | {"tox.ini": "[testenv]\ndeps = pytest-django\nsetenv = DJANGO_SETTINGS_MODULE=site_.settings"},
        SITE | {"conftest.py": "import django\ndjango.setup()"},
        SITE | {"shop/tests.py": "def test_it():\n    assert 1"},
        APP | {"runtests.py": "import pytest\ncall_command('check')\npytest.main()"},
    ],
)
def test_any_other_project_stays_with_pytest(files):
    recipe = recipe_of(files)
    assert (recipe.runner, recipe.test) == ("pytest", None)


def test_the_script_and_the_settings_of_the_tests_are_the_verifiers():
    files = SITE | {"site_/ci.py": ""}
    files = {f"backend/{path}": text for path, text in files.items()}
    roles = Roles(recipe_of(files | {"Makefile": "test:\n\tpython manage.py test --settings=site_.ci"}))
    assert [path for path in files if roles.owns(path)] == [
        "backend/manage.py",
        "backend/shop/tests.py",
        "backend/site_/ci.py",
    ]


def test_settings_and_helpers_among_the_tests_are_no_test_files():
    files = APP | {"tests/test_sqlite.py": "DATABASES = {}", "tests/models.py": "class Test(Model): pass"}
    files["tests/runtests.py"] = "get_runner(settings)"
    recipe = recipe_of(files)
    assert runner_for(recipe).test_files(recipe, tree(files)) == ["tests/test_shop.py"]
