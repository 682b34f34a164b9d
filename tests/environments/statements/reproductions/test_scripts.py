import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.reproductions.scripts import FailingTest, scripts_for
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import text, tree

CONFTEST = """
    import pytest, lib

    @pytest.fixture
    def app():
        return lib.App()

    @pytest.fixture
    def session(app):
        with app.open() as session:
            yield session
        app.close()
"""


def scripts(test, name="test_a", old="", error="", files=None):
    start = tree({"lib.py": "", "tests/test_a.py": old})
    gold = tree({"lib.py": "", "tests/conftest.py": CONFTEST, "tests/test_a.py": test, **(files or {})})
    location = f"tests/test_a.py::{name}"
    roles = Roles(detect_recipe(gold, Recipe()))
    return list(scripts_for(FailingTest(location, [location], error), start, gold, roles))


def test_fixtures_are_written_out_without_their_clean_up():
    assert scripts("def test_a(session):\n    assert session.size == 1\n")[0] == (
        "import lib\n\napp = lib.App()\nwith app.open() as session:\n    assert session.size == 1"
    )


def test_what_a_fixture_gives_the_class_is_a_variable_that_hides_no_other_name():
    test = """
        import pytest
        from lib import clock

        @pytest.fixture
        def noon(request):
            request.cls.clock = clock.Clock(request.cls.__name__)

        @pytest.mark.usefixtures("noon")
        class Clocks:
            def test_a(self):
                assert self.clock == clock.NOON
    """
    assert scripts(test, "Clocks::test_a")[0] == (
        "from lib import clock\n\nown_clock = clock.Clock('Clocks')\nassert own_clock == clock.NOON"
    )


def test_a_new_call_of_a_checking_method_comes_before_the_old_assertions():
    test = """
        import unittest
        from lib import parse

        class Parsing(unittest.TestCase):
            def parse(self, text):
                return parse(text, strict=True)

            def validate(self, text):
                self.assertEqual(str(self.parse(text)), text)

            def test_a(self):
                self.assertEqual(parse("1"), 1)
                {}
                self.validate("3")
    """
    first = scripts(test.format('self.validate("2")'), "Parsing::test_a", old=test.format("pass"))[0]
    assert first.endswith("assert str(own_parse(text)) == text\n\nvalidate('2')")
    assert "return parse(text, strict=True)" in first


def test_a_helper_is_defined_though_the_test_calls_it_before_the_helper_that_needs_it():
    test = """
        class Numbers:
            def read(self, text):
                return int(text)

            def validate(self, text):
                assert self.read(text) == 2

            def test_a(self):
                assert self.read("1") == 1
                self.validate("2")
    """
    script = next(script for script in scripts(test, "Numbers::test_a") if script.endswith("validate('2')"))
    assert script.startswith("def read(text):")


def test_a_class_variable_comes_after_those_that_it_is_made_from():
    test = "class Limits:\n    LOW = 5\n    HIGH = LOW + 1\n    def test_a(self):\n        assert self.HIGH == 6\n"
    assert scripts(test, "Limits::test_a")[0] == "LOW = 5\nHIGH = LOW + 1\nassert HIGH == 6"


def test_a_fixture_of_pytest_gets_a_stand_in():
    assert "tmp_path = pathlib.Path(tempfile.mkdtemp())" in scripts("def test_a(tmp_path):\n    assert tmp_path\n")[0]


def test_a_test_that_takes_an_unknown_fixture_gives_no_script():
    assert scripts("def test_a(database):\n    assert database\n") == []


def test_the_assertion_that_failed_comes_first_with_only_what_it_needs():
    test = "from lib import f\ndef test_a():\n    a = f(1)\n    assert a == 1\n    b = f(2)\n    assert b == 2\n"
    assert scripts(test, error="AssertionError: assert b == 2")[0] == "from lib import f\n\nb = f(2)\nassert b == 2"


@pytest.mark.parametrize(
    "test",
    [
        "@pytest.mark.parametrize('n, m', [{}])\ndef test_a(n, m):\n    assert f(n) == m\n",
        "def test_a():\n    for n, m in [{}]:\n        assert f(n) == m\n",
    ],
)
def test_one_new_row_of_a_table_is_shown_and_not_the_table(test):
    first = scripts(test.format("(1, 2), (30, 40), (50, 60)"), old=test.format("(1, 2)"))[0]
    assert "30" in first and "40" in first and "1" not in first and "50" not in first


def test_only_the_branch_that_a_case_takes_is_shown():
    test = """
        @pytest.mark.parametrize("way", ["up", "down"])
        def test_a(way):
            if way == "up":
                n = 1
            else:
                n = 2
            assert n
    """
    assert scripts(test)[:2] == ["n = 1\nassert n", "n = 2\nassert n"]


def test_a_test_case_becomes_plain_code():
    test = """
        import unittest, lib

        class Base(unittest.TestCase):
            LIMIT = 3

            def setUp(self):
                self.box = lib.Box(self.LIMIT)

        class Checks(Base):
            def test_a(self):
                with self.subTest():
                    self.assertEqual(self.box.size, 3)
    """
    assert scripts(test, "Checks::test_a")[0] == "import lib\n\nLIMIT = 3\nbox = lib.Box(LIMIT)\nassert box.size == 3"


def test_a_coroutine_is_run():
    assert scripts("async def test_a():\n    assert await f()\n")[0] == (
        "import asyncio\n\nasync def main():\n    assert await f()\n\nasyncio.run(main())"
    )


def test_a_helper_from_another_test_file_is_copied():
    helpers = {"tests/helpers.py": "def make():\n    return 1\n"}
    first = scripts("from .helpers import make\ndef test_a():\n    assert make()\n", files=helpers)[0]
    assert first == "def make():\n    return 1\n\nassert make()"


def test_a_django_test_sets_up_its_application_before_it_imports_the_models():
    test = """
        from django.test import TestCase
        from .models import Book

        class Checks(TestCase):
            def test_a(self):
                self.assertEqual(Book.objects.count(), 0)
    """
    first = scripts(test, "Checks::test_a", files={"tests/models.py": "class Book: ...\n"})[0]
    assert "INSTALLED_APPS=['tests']" in first
    assert first.partition("verbosity=0)\n\n")[2] == text(
        "from tests.models import Book\n\nassert Book.objects.count() == 0"
    )
