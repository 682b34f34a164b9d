"""Calls cut from tests and docs, by the two users of `slicing`."""

import pytest

from swe_flywheel.verifiers.oracle.seeds_from_docs import docstring_examples, manual_examples
from swe_flywheel.verifiers.oracle.seeds_from_tests import CallExtractor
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
    assert [call.code for call in CallExtractor(FILES, FILES, [""]).extract(f"tests/test_it.py::{test}", 9)] == calls


def test_doc_examples_become_calls():
    assert list(docstring_examples(FILES, "lib.py", [""])) == [(1, "from lib import f\nxs = [1]\nf(xs)")]
    assert list(manual_examples(FILES)) == ["import lib\nlib.f(4)"]
