import ast
import random

from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.observing.scripts import instrumented
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.verifiers.oracle.amplification.candidates import target_seeds
from swe_flywheel.verifiers.oracle.amplification.variations import Variant, Varier
from swe_flywheel.verifiers.oracle.amplification.vocabulary import Vocabulary
from tests.repositories import text, tree

ROLES = Roles(ResolvedRecipe.model_construct(language="python", roots=[""], test=None))
START = tree({"lib.py": "def cut(items, n, strict=False):\n    return items\n\ndef trim(items, n):\n    pass\n"})
FIXED = """
def cut(items, n, strict=False):
    return items[:n] if n < 40 else ";"

def trim(items, n):
    cut(items, n)
"""


def seeds_for(tests):
    gold = START | tree({"lib.py": FIXED, "test_lib.py": "import pytest\nfrom lib import cut\n\n" + text(tests)})
    return gold, target_seeds(START, gold, ROLES, ["test_lib.py::test_it"])


def bodies(tests):
    return [seed.script.split("\n")[1:] for seed in seeds_for(tests)[1]]


def variants_of(tests):
    gold, (seed,) = seeds_for(tests)
    vocabulary = Vocabulary(gold, ROLES, find_focus(START, gold), "", ["test_lib.py"])
    vocabulary.read_signatures(["cut"])
    base = Variant.of(seed)
    return [edit.apply(base) for site in Varier(vocabulary, [], random.Random(0)).sites(base) for edit in site.edits]


def test_each_case_of_a_table_is_a_seed_without_its_expected_value():
    parametrized = """
        @pytest.mark.parametrize("n, result", [(1, "x777"), pytest.param(2, "y777")])
        def test_it(n, result):
            assert cut("ab", n) == result
    """
    looping = """
        def test_it():
            rows = [(1, "x777"), (2, "y777")]
            for n, result in rows:
                assert cut("ab", n) == result
    """
    assert bodies(parametrized) == bodies(looping) == [["n = 1", "cut('ab', n)"], ["n = 2", "cut('ab', n)"]]


def test_a_case_keeps_only_the_branch_that_it_takes_and_not_the_value_that_chose_it():
    source = """
        @pytest.mark.parametrize("n, result", [(1, -777), (2, None)])
        def test_it(n, result):
            if result is None:
                pytest.raises(ValueError, cut, n)
            else:
                assert cut(n) == result
    """
    assert bodies(source) == [["n = 1", "cut(n)"], ["n = 2", "with _flywheel.raised():", "    cut(n)"]]


def test_a_long_test_is_split_into_parts_that_keep_their_own_set_up():
    lines = "".join(f"    items = [{n}]\n    items.append(0)\n    assert cut(items, 1) == 7\n" for n in range(6))
    assert bodies(f"def test_it():\n{lines}") == [
        [f"items = [{n}]", "items.append(0)", "cut(items, 1)"] for n in range(6)
    ]


def test_variants_cover_each_kind_of_input_where_honest_mistakes_hide():
    scripts = "\n".join(variant.script for variant in variants_of("def test_it():\n    assert cut(('a', 'b'), 2) == 7"))
    wanted = [
        *(f"cut(('a', 'b'), {number})" for number in ("0", "(-1)", "0.5", "None", "39", "40", "41")),
        *(f"cut({items}, 2)" for items in ("()", "('a',)", "('a', 'b', 'a')", "['a', 'b']", "iter(('a', 'b'))")),
        "cut(type('Sub', (tuple,), {})(('a', 'b')), 2)",
        "namedtuple",
        "cut(('a', 'b'), 2, strict=True)",
        "trim(('a', 'b'), 2)",
        "cut(('a', 'b'), 2)\ncut(('a', 'b'), 2)",
    ]
    assert [part for part in wanted if part not in scripts] == []
    assert "'a;'" in scripts or "';a'" in scripts


LITERALS = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(st.integers(), inner, max_size=1),
    max_leaves=2,
)


@given(LITERALS)
def test_every_variant_is_python_and_knows_where_its_lines_came_from(value):
    for variant in variants_of(f"def test_it():\n    é = {value!r}\n    assert cut(é, n={value!r}) == 7"):
        ast.parse(instrumented(variant.script, ""))
        assert len(variant.origins) == variant.script.count("\n") + 1


def test_a_mock_keeps_its_target_and_only_plain_items_are_put_in_a_set():
    source = """
        def test_it(monkeypatch):
            monkeypatch.setattr(os, "sep", "/")
            assert cut([object(), object()], 1) == cut([1, 2], 1)
    """
    scripts = [variant.script for variant in variants_of(source)]
    mocks = {line for script in scripts for line in script.split("\n") if "setattr" in line}
    assert len(mocks) > 1 and all(line.startswith("monkeypatch.setattr(os, 'sep', ") for line in mocks)
    assert "frozenset([1, 2])" in str(scripts) and "frozenset([object" not in str(scripts)
