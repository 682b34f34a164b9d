"""Calls cut from tests and docs, and their variations. Nothing here needs a sandbox."""

import ast
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.guest.fuzzing.call_mutators import Variations
from swe_flywheel.environments.guest.fuzzing.call_parts import Snippet
from swe_flywheel.environments.guest.fuzzing.input_validity import ALIKE, EDGE, OUTSIDE, STRETCHED, Contracts, Signature
from swe_flywheel.environments.guest.fuzzing.shrinking import reductions
from swe_flywheel.environments.guest.fuzzing.string_mutators import Texts, elements
from swe_flywheel.environments.guest.fuzzing.value_mutators import Material
from swe_flywheel.verifiers.oracle.seeds_from_docs import docstring_examples, manual_examples
from swe_flywheel.verifiers.oracle.seeds_from_tests import Scenarios
from tests.repositories import tree

FILES = tree(
    {
        "lib.py": 'def f(x):\n    """\n    >>> xs = [1]\n    >>> y = 3\n    >>> f(xs)\n    2\n    """\n',
        "README.md": "```\n>>> import lib\n>>> lib.f(4)\n5\n```\n",
        "tests/conftest.py": "import lib, pytest\n@pytest.fixture\ndef box():\n    yield lib.Box(2)\n    close()\n",
        "tests/base.py": "class Mixin:\n    def test_size(self):\n        self.assertEqual(self.KIND(1).size, 1)\n",
        "tests/test_it.py": """
            import lib, pytest
            from unittest import mock
            from .base import Mixin

            class Own(lib.Box):
                size = 9

            class TestBoxes(Mixin):
                KIND = Own

            def test_steps(box):
                expected = [7, 8]
                box.put(7)
                assert box.size == 1
                assert expected == box.items()

            @pytest.mark.parametrize("text, result", [("a", 1), pytest.param("b", 2, id="b")])
            def test_cases(text, result):
                assert lib.f(text) == result

            def test_raises():
                with pytest.raises(KeyError):
                    lib.f(None)

            def test_mocked():
                with mock.patch("lib.g"):
                    assert lib.f(1) == 2
        """,
    }
)


@pytest.mark.parametrize(
    ("test", "calls"),
    [
        ("test_steps", [f"import lib\nbox = lib.Box(2)\nbox.put(7)\nbox.{last}" for last in ("items()", "size")]),
        ("test_cases[a-1]", ["import lib\nlib.f('a')", "import lib\nlib.f('b')"]),
        ("test_raises", ["import lib\nlib.f(None)"]),
        ("TestBoxes::test_size", ["import lib\nclass Own(lib.Box):\n    size = 9\nself_KIND = Own\nself_KIND(1).size"]),
        ("test_mocked", []),
        ("test_missing", []),
    ],
)
def test_a_call_is_cut_with_what_it_needs_and_no_expected_value(test, calls):
    assert [one.code for one in Scenarios(FILES, FILES, [""]).of(f"tests/test_it.py::{test}", 9)] == calls


def test_doc_examples_become_calls():
    assert list(docstring_examples(FILES, "lib.py", [""])) == [(1, "from lib import f\nxs = [1]\nf(xs)")]
    assert list(manual_examples(FILES)) == ["import lib\nlib.f(4)"]


SEEDS = [
    Snippet(f"import m\nm.f({n}, 20, [1.5, 2.5], 'é some words', mode={mode!r})")
    for n, mode in ((3, "up"), (8, "down"))
]
SIGNATURE = Signature(["low", "high", "sizes", "text", "mode"], {}, "sizes are sorted. high is at most 50.")
CONTRACTS = Contracts(SEEDS, {"f": SIGNATURE}, {"up", "down", "flat"})


@pytest.mark.parametrize(
    ("old", "new", "distance"),
    [
        ("(3,", "(5,", ALIKE),
        ("'up'", "'flat'", ALIKE),
        (" 20,", " 45,", STRETCHED),
        ("(3,", "(0,", EDGE),
        ("(3,", "(-3,", EDGE),
        ("[1.5, 2.5]", "[]", EDGE),
        ("'up'", "'sideways'", EDGE),
        ("(3,", "(30,", OUTSIDE),
        (" 20,", " 51,", OUTSIDE),
        ("[1.5, 2.5]", "[2.5, 1.5]", OUTSIDE),
    ],
)
def test_how_far_an_input_strays(old, new, distance):
    assert CONTRACTS.distance(Snippet(SEEDS[0].code.replace(old, new))) == distance


@given(st.integers())
def test_a_variation_within_the_contract_keeps_the_shapes_that_the_tests_use(seed):
    variations = Variations(SEEDS, SEEDS[:1], CONTRACTS, Material([20], ["flat"]), random.Random(seed))
    kept = [one for one, distance in filter(None, (variations.vary(SEEDS[0]) for _ in range(40))) if distance < EDGE]
    assert kept
    for call in (ast.parse(one.code).body[-1].value for one in kept):
        low, high, sizes, words = map(ast.literal_eval, call.args)
        assert 0 < low <= high <= 50 and type(low) is int and sizes == sorted(sizes) != [] and words.strip()
        assert call.keywords[0].value.value in ("up", "down", "flat")


@given(st.text(alphabet="<>/ab (){}[]'\"\n!-"))
def test_the_elements_of_any_text_lie_within_it(text):
    assert all(0 <= start < end <= len(text) for spans in elements(text).values() for start, end in spans)


def test_a_reduction_is_shorter_and_empties_nothing():
    call = Snippet("import m\nv = m.Box()\nv.put([1, 2], 'a b')")
    smaller = [one.code for one in reductions(call)]
    assert "import m\nv = m.Box()\nv.put([2], 'a b')" in smaller
    assert all(len(code) < len(call.code) and "[]" not in code and "''" not in code for code in smaller)


def test_a_letter_beyond_ascii_is_varied_to_another():
    words = {Texts([], random.Random(seed)).word_like("Índia") for seed in range(30)}
    assert len({word[0] for word in words if not word[0].isascii()}) > 3 and all(word.istitle() for word in words)
