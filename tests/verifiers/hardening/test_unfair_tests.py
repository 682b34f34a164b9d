"""A commit whose tests ask for more than its message says, and an advisor that notices."""

import ast

import pytest

from swe_flywheel.verifiers.audit.advice.fairness import statements_on
from tests.helpers import mine_into, open_home
from tests.repositories import commit, text
from tests.verifiers.advisor import serve_advice
from tests.verifiers.bench import Bench

pytestmark = pytest.mark.slow

TAGS = """
    def tags(line):
        return line.split(",")
"""
TESTS = """
    import pytest

    from tags import tags


    def test_two():
        assert tags("a,b") == ["a", "b"]


    def test_stripped():
        assert tags("a, b") == ["a", "b"]
        assert tags("x  ,  long one") == ["x", "long one"]
        found = tags("p,,q")
        assert found.pop() == "q" and found == ["p"]
        with pytest.raises(ValueError):
            found.index("q")


    @pytest.mark.parametrize("line, found", [(" very long ", ["very long"]), ("Very Long", ["very long"])])
    def test_alone(line, found):
        assert tags(line) == found
"""
STRIPPED, ALONE = "test_tags.py::test_stripped", "test_tags.py::test_alone"
UNFAIR = [
    {"test": STRIPPED, "lines": [14], "requirement": "Empty tags are left out."},
    {"test": f"{ALONE}[Very Long-found1]", "lines": [21], "requirement": "Tags are put in lower case."},
    {"test": "test_tags.py::test_two", "lines": [999]},
    {"test": "test_tags.py::test_two", "line": 7},
    {"test": "missing.py::test"},
]


def returning(value):
    return {"tags.py": ('line.split(",")', value)}


GOLD = returning('[tag.strip().lower() for tag in line.split(",") if tag]')
AS_STATED = returning('[tag.strip() for tag in line.split(",")]')
HALF = returning('[tag.lstrip() for tag in line.split(",")]')


@pytest.fixture
def bench(tmp_path, new_built_home):
    commit(tmp_path, "Begin", {"tags.py": TAGS, "test_tags.py": text(TESTS).partition("\n\ndef test_stripped")[0]})
    commit(tmp_path, "Strip each tag", {"tags.py": text(TAGS).replace(*GOLD["tags.py"]), "test_tags.py": TESTS})
    home = new_built_home(audit={"inputs": 60, "near_misses": 1})
    mine_into(home, tmp_path, kinds=["commit"])
    return Bench(home, "commit", "tags")


def harden_with(bench, unfair, asked, lines=()):
    script = {"test": STRIPPED, "code": "tags(' one , two ')"}
    answer = {"unfair": unfair, "scripts": [script], "decided": [{"script": 1, "lines": lines}]}
    with serve_advice(answer, asked) as address:
        advisor = {"url": f"http://{address}/v1", "name": "stand-in"}
        home = open_home(bench.home.path, advisor=advisor, audit={"inputs": 60, "near_misses": 1})
        return Bench(home, "commit", "tags").harden()


def test_what_the_statement_does_not_decide_is_left_open_even_after_it_was_sealed(bench):
    result = bench.submit(AS_STATED)
    bench.harden()
    assert bench.verdict(AS_STATED) == "fail" and bench.history.labels[result["rollout"]].label == "wrong"
    asked, statement = [], bench.case.verifier.statement
    assert not harden_with(bench, UNFAIR, asked, lines=[2])["quarantined"]
    assert '14+     assert found.pop() == "q" and found == ["p"]' in str(asked[0]) and ".lower()" not in str(asked[0])
    assert [bench.verdict(patch) for patch in (AS_STATED, GOLD, HALF)] == ["pass", "pass", "fail"]
    assert bench.case.verifier.only_advice and bench.case.verifier.statement == statement
    assert result["rollout"] not in bench.history.labels
    assert bench.harden()["revised"] == []


@pytest.mark.parametrize("objections", [[{"test": STRIPPED}, {"test": ALONE}], [{"test": STRIPPED, "lines": [16]}]])
def test_if_the_empty_patch_would_pass_or_gold_would_fail_the_statement_is_completed_instead(bench, objections):
    unfair = [objection | {"requirement": "Tags are put in lower case."} for objection in objections]
    assert harden_with(bench, unfair, [])["revised"]
    verifier = bench.case.verifier
    assert "Tags are put in lower case." in verifier.statement and not verifier.dropped and not verifier.only_advice
    assert bench.verdict(AS_STATED) == "fail"


def test_a_comment_within_a_block_does_not_stand_for_the_block():
    source = b"def test():\n    with f():\n        assert a\n        # Layout.\n        assert b\n"
    assert statements_on(ast.parse(source).body[0], source, [4, 5]) == (2,)
