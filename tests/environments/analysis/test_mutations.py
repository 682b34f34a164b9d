import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges

OPERATORS = ["+", "-", "*", "//", "<", ">=", "==", "is not", "not in", "in", "and", "or"]
expressions = st.recursive(
    st.sampled_from(["a", "b", "0", "12", "True", "'é < 1'", "min(a, b)", "a.lower()"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner), inner.map("(not {})".format)
    ),
    max_leaves=5,
)


def mutations(source):
    (function,) = definitions(source)
    return mutations_of(source, function.lines)


@given(expressions, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]))
def test_a_mutation_changes_one_line_and_no_other_byte(expression, ending, encoding):
    header = "# coding: latin-1" if encoding == "latin-1" else "# é"
    source = ending.join([header, "X = 1 + 1", "def f(a, b=2):", f"\treturn {expression}  # é", ""]).encode(encoding)
    for mutation in mutations(source):
        mutant = mutation.apply_to(source)
        assert changed_line_ranges(source, mutant) == [(range(4, 5), range(4, 5))]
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
    source, expected = (f"def f(self, a, b):\n    {body}\n".encode() for body in (before, after))
    assert expected in {mutation.apply_to(source) for mutation in mutations(source) if mutation.kind == kind}


def test_no_mutation_leaves_a_comment_without_its_code():
    source = b"def f(a):\n    # Tell g.\n    g(a)\n    h(a)  # And h.\n    i(a)\n    return a\n"
    assert [(mutation.kind, mutation.before.strip()) for mutation in mutations(source)] == [("deletion", "i(a)")]
