import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.analysis.excerpts import excerpt_of_test
from swe_flywheel.environments.analysis.mutations import mutations
from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.candidates.hidden_tests import copy_of_fix, without_tests
from swe_flywheel.environments.candidates.model_bugs import with_proposal
from swe_flywheel.environments.execution.run_calls import Observation
from swe_flywheel.environments.files.deltas import apply_delta, make_delta
from swe_flywheel.environments.patches.unified_diff import hunks
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sets.splits import hashed_split
from swe_flywheel.environments.statements.writer import Complaint, Example, Writer
from swe_flywheel.infra.settings.schema import Recipe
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
def test_a_mutation_changes_one_line_and_no_other_byte(expression, ending, encoding):
    header = "# coding: latin-1" if encoding == "latin-1" else "# é"
    source = ending.join([header, "X = 1 + 1", "def f(a, b=2):", f"\treturn {expression}  # é", ""]).encode(encoding)
    for mutation in mutations(source):
        mutant = mutation.applied(source)
        assert hunks(source, mutant) == [(range(4, 5), range(4, 5))]
        assert ast.parse(mutant) and mutant != source
        assert mutant.endswith(f"  # é{ending}".encode(encoding.removesuffix("-sig"))) and b"  " not in mutant[:-8]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("argument", "g(a, key=b)", "g(a)"),
        ("arguments", "g(a, b)", "g(b, a)"),
        ("arithmetic", "a += 2", "a -= 2"),
        ("attribute", "g(self.low, self.high)", "g(self.high, self.high)"),
        ("boundary", "return a < b", "return a <= b"),
        ("branches", "return a if c else b", "return b if c else a"),
        ("comparison", "return a is not b", "return a is b"),
        ("condition", "return a and b", "return b"),
        ("constant", "return True", "return False"),
        ("control", "while a: break", "while a: continue"),
        ("deletion", "g(a)\n    return b", "return b"),
        ("function", "return max(a)", "return min(a)"),
        ("logic", "return a and b", "return a or b"),
        ("negation", "return not a", "return a"),
        ("offset", "return a[:b]", "return a[:b + 1]"),
        ("operands", "return a - b", "return b - a"),
        ("order", "g(a)\n    g(b)", "g(b)\n    g(a)"),
        ("string", "return ','.join(a)", "return ';'.join(a)"),
        ("unwrapping", "return a.strip()", "return a"),
        ("variable", "return a", "return b"),
    ],
)
def test_the_kinds_of_mutation(kind, before, after):
    source, wanted = (f"def f(self, a, b):\n    {body}\n".encode() for body in (before, after))
    assert wanted in {one.applied(source) for one in mutations(source) if one.kind == kind}


def test_no_mutation_leaves_a_comment_without_its_code():
    source = b"def f(a):\n    # Tell g.\n    g(a)\n    h(a)  # And h.\n    i(a)\n    return a\n"
    assert [(one.kind, one.before.strip()) for one in mutations(source)] == [("deletion", "i(a)")]


def test_a_proposed_bug_keeps_the_files_style_and_loses_its_comments():
    source = b"class A:\r\n\tdef f(self, x):\r\n\t\treturn x + 1\r\n"
    (function,) = definitions(source)

    def proposed(reply):
        return with_proposal(source, function, function.lines, reply)

    assert proposed("def f(self, x):\n\t# The bug:\n\treturn x - 1  # Wrong") == source.replace(b"+", b"-")
    assert not any(map(proposed, ["Sure!", "def f(self):\n\treturn 1", "def f(self, x):\n\treturn (x + 1)", ""]))
    assert not proposed("def f(self, x):\n\treturn x\nimport os")


files = st.dictionaries(
    st.sampled_from("abc"), st.lists(st.sampled_from([b"x\n", b"y\r\n", b"\xff", b"\r"])).map(b"".join)
)


@given(files, files)
def test_a_delta_rebuilds_the_tree(old, new):
    assert apply_delta(tree(old), json.loads(json.dumps(make_delta(tree(old), tree(new))))) == tree(new)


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
    writer = Writer(candidate, start, gold, Roles(declare(gold, Recipe())))
    return writer.write(writer.choose(examples), failures).text


def test_a_statement_withholds_what_tells_the_fix():
    example = Example("f(-1)", Observation(kind="returns", shown="-1"), Observation(kind="returns", shown="2"))
    written = statement("Mend f (#12)\n\nIt was negative. Now `_helper` uses abs. More.\n\nDiscussion.", [example])
    assert written.startswith("Mend f\n\nIt was negative.\n\n```python\nf(-1)\n```\n\nThis gives -1, but should give 2")
    assert "abs" not in statement("Use return abs(x)+1", [example])
    assert "abs" not in statement("Mend f\n\nUse abs(x) + 1 instead.", [example])
    linked = statement("Mend f, as in https://forge.invalid/a/b/commit/0a1b2c3d4e and 0a1b2c3d4e", [example])
    assert "0a1b2c3" not in linked and "forge" not in linked
    with pytest.raises(Rejected):
        statement("Mend f", failures=[Complaint("source lacks 'return abs(x) + 1'", "")])


def test_splits_never_move():
    assert [hashed_split(name) for name in ("sqlparse", "toolz", "funcy", "humanize")] == [
        "train",
        "promotion",
        "train",
        "train",
    ]


def test_a_decorator_in_a_message_stays_and_a_person_goes():
    example = Example("f(-1)", Observation(kind="returns", shown="-1"), Observation(kind="returns", shown="2"))
    assert statement("Let @f take signs, thanks to @someone", [example]).startswith("Let @f take signs\n")


def test_the_excerpt_of_a_long_test_reaches_its_newest_line():
    old = "def test_a():\n    check = make()\n" + "".join(f"    check({n})\n" for n in range(90))
    excerpt = excerpt_of_test(tree({"t.py": old}), tree({"t.py": f"{old}    check('new')\n"}), "t.py::test_a")
    assert "check = make()" in excerpt and excerpt.endswith("check('new')") and "check(0)" not in excerpt


def test_an_excerpt_shows_the_new_parameters_and_a_value_keeps_its_spaces():
    test = "@pytest.mark.parametrize('n', [{}])\ndef test_a(n):\n    assert n\n"
    assert "[3]" in excerpt_of_test(*(tree({"t.py": test.format(n)}) for n in ("1, 2", "1, 2, 3")), "t.py::test_a[3]")
    example = Example("f(2)", Observation(kind="returns", shown="'a b'"), Observation(kind="returns", shown="'a  b'"))
    assert "gives 'a b', but should give 'a  b'" in statement("Indent more", [example])
