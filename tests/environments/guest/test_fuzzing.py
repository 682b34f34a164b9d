"""The variations of a call, and their distances. Nothing here needs a sandbox."""

import ast
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.guest.fuzzing.call_mutators import CallMutator
from swe_flywheel.environments.guest.fuzzing.call_parts import Snippet
from swe_flywheel.environments.guest.fuzzing.input_validity import (
    ALIKE,
    EDGE,
    OUTSIDE,
    STRETCHED,
    InputContracts,
    Signature,
)
from swe_flywheel.environments.guest.fuzzing.shrinking import smaller_snippets
from swe_flywheel.environments.guest.fuzzing.string_mutators import StringMutator, find_elements
from swe_flywheel.environments.guest.fuzzing.value_mutators import CodeConstants

SEEDS = [
    Snippet(f"import m\nm.f({n}, 20, [1.5, 2.5], 'é some words', mode={mode!r})")
    for n, mode in ((3, "up"), (8, "down"))
]
SIGNATURE = Signature(["low", "high", "sizes", "text", "mode"], {}, "sizes are sorted. high is at most 50.")
CONTRACTS = InputContracts(SEEDS, {"f": SIGNATURE}, {"up", "down", "flat"})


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
    mutator = CallMutator(SEEDS, SEEDS[:1], CONTRACTS, CodeConstants([20], ["flat"]), random.Random(seed))
    variations = filter(None, (mutator.vary(SEEDS[0]) for _ in range(40)))
    kept = [snippet for snippet, distance in variations if distance < EDGE]
    assert kept
    for call in (ast.parse(snippet.code).body[-1].value for snippet in kept):
        low, high, sizes, words = map(ast.literal_eval, call.args)
        assert 0 < low <= high <= 50 and type(low) is int and sizes == sorted(sizes) != [] and words.strip()
        assert call.keywords[0].value.value in ("up", "down", "flat")


@given(st.text(alphabet="<>/ab (){}[]'\"\n!-"))
def test_the_elements_of_any_text_lie_within_it(text):
    assert all(0 <= start < end <= len(text) for spans in find_elements(text).values() for start, end in spans)


def test_a_reduction_is_shorter_and_empties_nothing():
    call = Snippet("import m\nv = m.Box()\nv.put([1, 2], 'a b')")
    smaller = [snippet.code for snippet in smaller_snippets(call)]
    assert "import m\nv = m.Box()\nv.put([2], 'a b')" in smaller
    assert all(len(code) < len(call.code) and "[]" not in code and "''" not in code for code in smaller)


def test_a_letter_beyond_ascii_is_varied_to_another():
    words = {StringMutator([], random.Random(seed)).word_like("Índia") for seed in range(30)}
    assert len({word[0] for word in words if not word[0].isascii()}) > 3 and all(word.istitle() for word in words)
