"""A commit whose tests ask for more than its message says, and an advisor that notices."""

import ast

import pytest

from swe_flywheel.verifiers.audit.advice.fairness import statements_on
from swe_flywheel.verifiers.hardening.edits import next_version
from swe_flywheel.verifiers.oracle.differential import Oracle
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


TABLE_AND_WORDING = """

    def test_table():
        for line, found in [
            ("a ", ["a"]),
            ("B", ["b"]),
        ]:
            assert tags(line) == found


    def test_no_text():
        with pytest.raises(TypeError, match=r"come .* text"):
            tags(7)
"""
CHECKED = """
    def tags(line):
        if not isinstance(line, str):
            raise TypeError("tags come from a text")
        return [tag.strip().lower() for tag in line.split(",")]
"""


def test_an_objection_to_a_row_or_to_relaxed_wording_leaves_the_fair_part_required(tmp_path, new_built_home):
    old_tests = text(TESTS).partition("\n\ndef test_stripped")[0]
    tests = f"{old_tests}\n{text(TABLE_AND_WORDING)}"
    commit(tmp_path, "Begin", {"tags.py": TAGS, "test_tags.py": old_tests})
    commit(tmp_path, "Strip each tag, and raise TypeError for a number", {"tags.py": CHECKED, "test_tags.py": tests})
    home = new_built_home(audit={"inputs": 60, "near_misses": 1})
    mine_into(home, tmp_path, kinds=["commit"])
    bench = Bench(home, "commit", "tags")
    home.store.add(next_version(bench.case.verifier).but(statement="Strip each tag. A number raises TypeError."))
    row, wording = (tests[: tests.index(part)].count("\n") + 1 for part in ('("B"', "match="))
    unfair = [
        {
            "test": "test_tags.py::test_table",
            "lines": [row],
            "requirement": "As in test_table, tags are in lower case.",
        },
        {"test": "test_tags.py::test_no_text", "lines": [wording]},
    ]
    assert harden_with(bench, unfair, [])["revised"]
    verifier = bench.case.verifier
    assert "tags are in lower case" in verifier.statement and "test_table" not in verifier.statement
    assert not verifier.only_advice and not any(b"BaseException" in home.blobs.get(f) for f in verifier.files.values())


def test_a_patch_that_a_person_called_wrong_still_fails_once_the_advisor_has_unsealed_its_check(bench, monkeypatch):
    fitted = returning('[t.strip().lower() if len(line) in (3, 4, 9, 11, 14) else t for t in line.split(",") if t]')
    bench.harden()
    assert bench.submit(fitted, label="wrong")["verdict"] == "fail"
    monkeypatch.setattr(Oracle, "compare", lambda *_, **__: None)  # As if a search had found what stops it.
    assert not harden_with(bench, UNFAIR, [])["quarantined"]
    assert bench.case.verifier.only_advice and bench.verdict(fitted) == "fail"
