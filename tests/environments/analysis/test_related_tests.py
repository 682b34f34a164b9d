import pytest

from swe_flywheel.environments.analysis.related_tests import edits_between, related_tests
from tests.repositories import tree

QUERY = """
    class Query:
        def count(self):
            return self._rows()

        def _rows(self):
            return 1

        def first(self):
            return 2
"""
PROJECT = tree(
    {
        "orm/__init__.py": "from orm.query import Query\n",
        "orm/query.py": QUERY,
        "tests/test_admin.py": "import orm\ndef test_site():\n    orm.Query()\n",
        "tests/test_mail.py": "import orm\ndef test_discount():\n    pass\n",
        "tests/test_totals.py": "import orm\ndef test_a():\n    orm.Query()\ndef test_n():\n    orm.Query().count()\n",
    }
)


def ranked(edits, project=PROJECT, **options):
    modules = [path for path in project if path.startswith("tests/")]
    return related_tests(project, [""], modules, edits, seconds=1, **options)


def test_a_rare_name_outranks_one_that_many_files_have():
    files = ranked({"orm/query.py": ["Query.count"]}).files
    assert files == ["tests/test_totals.py", "tests/test_admin.py", "tests/test_mail.py"]


def test_a_private_function_is_found_through_its_caller():
    assert ranked({"orm/query.py": ["Query._rows"]}).files[0] == "tests/test_totals.py"


def test_a_change_outside_any_function_is_found_by_imports_and_file_names():
    project = PROJECT | tree({"tests/test_z.py": "from orm import query\n", "tests/test_query.py": ""})
    assert set(ranked({"orm/query.py": []}, project).files[:2]) == {"tests/test_z.py", "tests/test_query.py"}


def test_the_functions_that_name_the_change_run_first():
    assert ranked({"orm/query.py": ["count"]}).order[:2] == ["tests/test_totals.py::test_n", "tests/test_totals.py"]


def test_only_so_much_text_is_loaded_beside_the_files_that_come_first():
    large = tree({f"tests/test_large_{number}.py": "Query.count\n" * 20_000 for number in range(5)})
    files = ranked({"orm/query.py": ["Query.count"]}, PROJECT | large, first=["tests/test_mail.py"]).files
    assert files == ["tests/test_mail.py", "tests/test_large_0.py"]


def test_an_edit_is_a_rewritten_or_removed_function_and_not_a_new_one_or_a_comment():
    new = "class Query:\n    def count(self):\n        return 3\n    def _rows(self):\n        return 1  # One.\n"
    changed = tree(
        {"orm/query.py": f"{new}    def last(self): pass\n", "orm/__init__.py": "from orm.query import Query  #"}
    )
    assert edits_between(PROJECT, changed, changed) == {"orm/query.py": ["Query.count", "Query.first"]}


@pytest.mark.parametrize(
    ("addition", "name"), [("LIMIT = 0\n", "LIMIT"), ("class A:\n    size = 0\n", "A.size"), ("def f(): 0\n", "f")]
)
def test_redefining_a_constant_an_attribute_or_a_function_is_an_edit(addition, name):
    source = "LIMIT = 1\ndef f(): 1\nclass A:\n    size = 1\n"
    assert edits_between(tree({"m.py": source}), tree({"m.py": source + addition}), ["m.py"]) == {"m.py": [name]}


def test_code_too_deep_to_compare_counts_as_edited():
    deep = f"def f():\n    return {' + '.join(['x'] * 1100)}\n"
    assert edits_between(tree({"m.py": "def f(): 1\n"}), tree({"m.py": deep}), ["m.py"]) == {"m.py": ["f"]}
