import difflib

from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.patches.unified_diff import changed_line_ranges
from tests.environments.files.strategies import lines

texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "@@ d\n", " e\n", "+f\n"]), min_size=1, max_size=14)


@given(lines, lines)
def test_hunks_rebuild_the_new_text(old, new):
    old, new = b"".join(old), b"".join(new)
    rebuilt = old.splitlines(True)
    for before, after in reversed(changed_line_ranges(old, new)):
        rebuilt[before.start - 1 : before.stop - 1] = new.splitlines(True)[after.start - 1 : after.stop - 1]
    assert b"".join(rebuilt) == new


@given(texts, texts)
def test_the_hunks_of_ordinary_texts_are_difflibs(old, new):
    old, new = ["old\n", *old, "old\n"], ["new\n", *new, "new\n"]
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    expected = [(range(a + 1, b + 1), range(c + 1, d + 1)) for tag, a, b, c, d in steps if tag != "equal"]
    assert changed_line_ranges("".join(old).encode(), "".join(new).encode()) == expected
