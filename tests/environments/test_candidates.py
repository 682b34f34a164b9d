import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.hiding import copy_of_fix, without_tests
from swe_flywheel.environments.mutations import mutations
from swe_flywheel.environments.observations import Observation
from swe_flywheel.environments.patches import hunks
from swe_flywheel.environments.quality import GateFailed, check_quality
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.splits import hashed_split
from swe_flywheel.environments.statements import Complaint, Example, write_statement
from tests.repositories import PRICES, text, tree

OPERATORS = ["+", "-", "*", "//", "<", ">=", "==", "is not", "not in", "in", "and", "or"]
expressions = st.recursive(
    st.sampled_from(["a", "b", "0", "12", "True", "'é < 1'", "min(a, b)", "a.lower()"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner), inner.map("(not {})".format)
    ),
    max_leaves=5,
)


@given(expressions, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]))
def test_a_mutation_changes_the_meaning_of_one_line_and_no_other_byte(expression, ending, encoding):
    header = "# coding: latin-1" if encoding == "latin-1" else "# é"
    source = ending.join([header, "X = 1 + 1", "def f(a, b=2):", f"\treturn {expression}  # é", ""]).encode(encoding)
    for mutation in mutations(source):
        mutant = mutation.applied(source)
        assert hunks(source, mutant) == [(range(4, 5), range(4, 5))]
        assert ast.dump(ast.parse(mutant)) != ast.dump(ast.parse(source))
        assert mutant.endswith(f"  # é{ending}".encode(encoding.removesuffix("-sig"))) and b"  " not in mutant[:-8]


def test_the_kinds_of_mutation():
    source = b"def f(a, b):\n    while not a < 1 and max(a, b):\n        a += 2\n        break\n    raise E(a + 1)\n"
    found = {mutation.after.strip() for mutation in mutations(source)}
    template = "while not a < 1 and max(a, b):"
    swaps = [
        ("not ", ""),
        ("<", ">"),
        ("<", "<="),
        ("1", "0"),
        ("1", "2"),
        ("and", "or"),
        ("max", "min"),
        ("a, b", "b, a"),
    ]
    assert found == {template.replace(*swap) for swap in swaps} | {"a -= 2", "a += 1", "a += 3", "continue"}


def test_hidden_tests_leave_no_trace_and_a_file_that_parses():
    tests = """
        import pytest


        # What the answer is.
        @pytest.mark.parametrize("n", [1, 2])
        def test_hidden(n):
            assert n


        class TestOnly:
            def test_hidden_too(self):
                assert 42


        def test_kept():
            assert 1
    """
    start = tree({"test_a.py": tests})
    hidden = without_tests(
        start, start, {"test_a.py::test_hidden[1]": "", "test_b.py::T::t": "test_a.py::TestOnly.test_hidden_too"}
    )
    assert (
        hidden["test_a.py"].data
        == b"import pytest\n\n\nclass TestOnly:\n    pass\n\n\ndef test_kept():\n    assert 1\n"
    )
    rewritten = tree({"test_a.py": tests.replace("assert n", "assert n > 0")})
    assert without_tests(start, rewritten, {"test_a.py::test_hidden": ""}) == start


def test_a_vendored_copy_of_the_fix_is_found():
    broken = text(PRICES).replace("300 + 50", "300 - 50")
    assert copy_of_fix(tree({"a.py": broken}), tree({"a.py": PRICES})) is None
    copy = {"vendor/a.txt": text(PRICES).replace("\n", "\r\n").encode()}
    assert copy_of_fix(tree({"a.py": broken} | copy), tree({"a.py": PRICES} | copy)) == "vendor/a.txt"


def statement(message, examples=(), failures=()):
    candidate = Candidate(source="", kind="commit", snapshot="", delta="", change=message, focus="", fingerprint="")
    start, gold = tree({"a.py": "def f(x):\n    return x\n"}), tree({"a.py": "def f(x):\n    return abs(x) + 1\n"})
    return write_statement(candidate, start, gold, examples, failures).text


def test_a_statement_withholds_what_tells_the_fix():
    example = Example("f(-1)", Observation(kind="returns", shown="-1"), Observation(kind="returns", shown="2"))
    written = statement("Mend f (#12)\n\nIt was negative. Now `_helper` uses abs. More.\n\nDiscussion.", [example])
    assert written.startswith("Mend f\n\nIt was negative.\n\n```python\nf(-1)\n```\n\nThis gives -1, but should give 2")
    assert "abs" not in statement("Use return abs(x)+1", [example])
    assert "abs" not in statement("Mend f\n\nUse abs(x) + 1 instead.", [example])
    with pytest.raises(Rejected):
        statement("Mend f", failures=[Complaint("source lacks 'return abs(x) + 1'", "")])


def test_splits_never_move():
    assert [hashed_split(name) for name in ("sqlparse", "toolz", "funcy", "humanize")] == [
        "train",
        "promotion",
        "train",
        "train",
    ]


@pytest.mark.slow
def test_the_gate_names_the_rows_that_fail():
    row = {"kind": "commit", "split": "train", "problem_statement": "s", "patch": "p", "environment": "e"}
    row |= {"verifier_version": 1, "FAIL_TO_PASS": ["t"], "leaked_lines": 0}
    check_quality("s", [row | {"instance_id": "good"}])
    rows = [row | {"instance_id": "twin"}] * 2 + [row | {"instance_id": "vacuous", "FAIL_TO_PASS": []}]
    with pytest.raises(GateFailed) as caught:
        check_quality("s", rows)
    assert "empty FAIL_TO_PASS: vacuous" in str(caught.value) and "repeated id: twin, twin" in str(caught.value)
