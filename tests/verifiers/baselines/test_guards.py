"""Whatever the project's own test command runs is a guard, or is named as lost.

One repository guards the same behaviour in many ways. The wrong patch must fail every one of them.
"""

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.flows.summaries.stage_tables import mine_rows
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, only_case, open_home, patch_of
from tests.initials import GUARD, RIGHT, SOURCE, WRONG, Mined, repository
from tests.repositories import commit, git, write

pytestmark = pytest.mark.slow

CHECK = 'initials("3 bears") == "3B"'
THOROUGH = f"pytestconfig.option.thorough and {CHECK}"
DOCUMENTED = '''
    def initials(name):
        """
        >>> initials("3 bears")
        '3B'
        """
        return "".join(word[0].upper() for word in name.split(" "))


    def _spare():
        """
        >>> _spare()
        """
'''
CONFTEST = """
    import pytest
    from names import initials

    def pytest_addoption(parser):
        parser.addoption("--thorough", action="store_true")

    def pytest_collect_file(parent, file_path):
        return Cases.from_parent(parent, path=file_path) if file_path.suffix == ".cases" else None

    class Cases(pytest.File):
        def collect(self):
            yield Case.from_parent(self, name="digit")

    class Case(pytest.Item):
        def runtest(self):
            name, expected = self.path.read_text().split("=")
            assert initials(name) == expected
"""
OPTIONS = "-x --cov names -n2 -k 'not unwanted' --asyncio-mode=auto -pplugs --thorough --nobodys 3"
OPTIONS += " -o 'python_files=test_*.py check_*.py'"
IMPORT = "from names import initials\n"
FILES = {
    SOURCE: DOCUMENTED,
    "pytest.ini": f"[pytest]\naddopts = {OPTIONS}\n",
    "tox.ini": "[testenv]\ndeps = pytest\ncommands = pytest --doctest-modules --doctest-glob='*.md' {posargs}\n",
    "conftest.py": CONFTEST,
    "plugs.py": "import pytest\n\n@pytest.fixture\ndef bears():\n    return '3 bears'\n",
    "GUIDE.md": ">>> from names import initials\n>>> initials('3 bears')\n'3B'\n",
    "corpus/digit.cases": "3 bears=3B",
    "checks/check_digit.py": GUARD,
    "examples/test_example.py": GUARD,
    "examples/test_script.py": "raise SystemExit(3)\ndef test_never(): assert True\n",
    "tests/test_async.py": f"{IMPORT}async def test_digit():\n    assert {CHECK}\n",
    "tests/test_plugin.py": f"{IMPORT}def test_digit(bears):\n    assert initials(bears) == '3B'\n",
    "tests/test_option.py": f"{IMPORT}def test_digit(pytestconfig): assert {THOROUGH}\n",
    "tests/a/test_same.py": f"from helping import A\n{GUARD}",
    "tests/a/helping.py": "A = 1\n",
    "tests/b/test_same.py": f"from helping import B\n{GUARD}",
    "tests/b/helping.py": "B = 1\n",
    "tests/base.py": "import unittest\nclass Base(unittest.TestCase):\n    pass\n",
    "tests/legacy.py": f"{IMPORT}from base import Base\nclass Old(Base):\n def test_digit(self): assert {CHECK}\n",
    "tests/test_suite.py": "import doctest, names\ndef load_tests(*_): return doctest.DocTestSuite(names)\n",
    "tests/test_testmod.py": "import doctest, names\ndef test_docs():\n    assert not doctest.testmod(names).failed\n",
    "tests/test_lacking.py": "import acme_internal\ndef test_it(): assert acme_internal\n",
    "tests/test_others.py": """
        import pytest
        def test_skipped(): pytest.skip("needs a GPU")
        def test_failing(): assert 1 == 2
        def test_unwanted(): pass
        class TestOdd:
            def __init__(self): pass
            def test_it(self): pass
    """,
}
GUARDS = {
    "GUIDE.md::GUIDE.md",
    "checks/check_digit.py::test_digit",
    "corpus/digit.cases::digit",
    "examples/test_example.py::test_digit",
    "names/__init__.py::names.initials",
    "tests/a/test_same.py::test_digit",
    "tests/b/test_same.py::test_digit",
    "tests/legacy.py::Old::test_digit",
    "tests/test_async.py::test_digit",
    "tests/test_option.py::test_digit",
    "tests/test_plugin.py::test_digit",
    "tests/test_suite.py::load_tests[1-names.initials]",
    "tests/test_testmod.py::test_docs",
}
COVERING_UP = [
    {SOURCE: ("'3B'", "'B'")},
    {SOURCE: ("", 'initials.__doc__ = ">>> 1\\n1"\n')},
    {"GUIDE.md": ("'3B'", "'B'"), "corpus/digit.cases": "3 bears=B", "checks/check_digit.py": ('"3B"', '"B"')},
    {"plugs.py": ("'3 bears'", "'3'[0].replace('3', 'x')")},
]


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    return Mined(tmp_path_factory.mktemp("guards"), FILES)


@pytest.mark.parametrize("fast", [False, True])
def test_every_kind_of_test_guards_and_takes_its_text_from_the_verifier(mined, fast):
    grader = Grader(mined.home, mined.case, fast=fast)
    assert bool(mined.case.gold_context(mined.home)._replace(fast=fast).plan(uses=COLD_USES + 1)) == fast
    assert grader.grade(patch_of(grader.start, RIGHT)).verdict == "pass"
    verdict = grader.grade(patch_of(grader.start, WRONG, *COVERING_UP))
    assert set(verdict.failed_checks) == GUARDS and not verdict.cheated


def test_a_right_patch_may_reword_a_docstring_and_do_without_a_private_helper(mined):
    source = 'def initials(name):\n    """Short."""\n    return "".join(word[0] for word in name.upper().split())\n'
    assert mined.verdict({SOURCE: source, "try_it.py": "raise SystemExit"}) == "pass"


def test_what_cannot_be_run_is_named_with_its_cause(mined):
    causes = {row["test"]: row["cause"] for row in mined.result.lost_tests}
    expected = {
        "--nobodys": "no installed plugin",
        "examples/test_script.py": "SystemExit",
        "tests/test_lacking.py": "recipe.requirements",
        "tests/test_others.py::line 5": "__init__ constructor",
        "tests/test_others.py::test_failing": "fails with gold",
        "tests/test_others.py::test_unwanted": "deselect",
        "tests/test_others.py::test_skipped": "needs a GPU",
    }
    assert causes.keys() == expected.keys() and all(expected[test] in causes[test] for test in causes)


def test_the_source_and_the_task_both_show_the_lost_tests(mined):
    flywheel = Flywheel(mined.home.path, sandbox="native")
    lost = [{"test": row["test"], "cause": row["cause"]} for row in mined.result.lost_tests]
    assert flywheel.sources_log("names")["lost_tests"] == lost
    assert flywheel.tasks_show(mined.case.task.id)["lost_tests"] == lost


def test_the_summary_of_mining_names_each_lost_test(mined):
    rows = mine_rows(mined.result.summary(mined.home.store) | {"gate": {}})
    listed = " ".join(text for title, text in rows if title == "tests lost")
    assert all(row["test"] in listed for row in mined.result.lost_tests)


def test_a_bug_that_only_a_doctest_shows_is_a_task(tmp_path):
    source = '''
        def double(number):
            """
            >>> double(21)
            42
            """
            return number * 2
    '''
    files = {
        "sums.py": source,
        "pytest.ini": "[pytest]\naddopts = --doctest-modules\n",
        "test_it.py": "def test_it(): pass",
    }
    commit(tmp_path / "sums", "Begin", files)
    home = open_home(tmp_path / "home")
    mine_into(home, tmp_path / "sums", kinds=["mutation"], limit=1)
    case = only_case(home)
    grader = Grader(home, case)
    assert case.verifier.fail_to_pass == ["sums.py::sums.double"] and "42" in case.verifier.statement
    assert case.gold_context(home).plan(uses=COLD_USES + 1)
    right = patch_of(grader.start, {"sums.py": "def double(number):\n    return number + number\n"})
    assert [grader.grade(patch).verdict for patch in (right, b"")] == ["pass", "fail"]


def test_a_submodule_is_read_at_its_commit_or_named_as_missing(tmp_path):
    pinned = commit(tmp_path / "cases", "A case", {"digit.txt": "3 bears=3B"})
    commit(tmp_path / "cases", "Later", {"digit.txt": "3 bears=B"})
    test = f"{IMPORT}def test_digit():\n    name, short = open('cases/digit.txt').read().split('=')\n"
    listing = '[submodule "c"]\n\tpath = cases\n\turl = ../cases\n[submodule "g"]\n\tpath = gone\n\turl = ../gone\n'
    root = write(tmp_path / "names", {".gitmodules": listing})
    git(root, "init", "--quiet")
    for path, name in (("cases", pinned), ("gone", "1" * 40)):
        (root / path).mkdir()
        git(root, "update-index", "--add", "--cacheinfo", f"160000,{name},{path}")
    repository(root, {"tests/test_cases.py": f"{test}    assert initials(name) == short\n"})
    home = open_home(tmp_path / "home")
    result = mine_into(home, root, kinds=["commit"])
    grader = Grader(home, only_case(home))
    patches = patch_of(grader.start, RIGHT), patch_of(grader.start, WRONG, {"cases/digit.txt": "3 bears=B"})
    assert [grader.grade(patch).verdict for patch in patches] == ["pass", "fail"]
    assert [(row["test"], "submodule is missing" in row["cause"]) for row in result.lost_tests] == [("gone", True)]
