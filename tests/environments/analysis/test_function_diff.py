import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.analysis import function_diff
from swe_flywheel.environments.analysis.function_diff import function_edits
from tests.repositories import text, tree

SOURCE = text('''
    LIMIT = 3


    def outer(value, step=1):
        """Doc."""
        def inner():
            return value
        return inner() + step


    class Box:
        size = 1

        @property
        def area(self):
            return _square(self.size)


    def _square(side):
        return side * side
''')


def changed(*replacements):
    new = SOURCE
    for old, replacement in replacements:
        assert old in new
        new = new.replace(old, replacement)
    return function_edits(tree({"a.py": SOURCE}), tree({"a.py": new}), "a.py")


def names(differences):
    return differences and sorted((edit.old or edit.new).name for edit in differences)


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([("+ step", "+ step  # A comment.")], []),
        ([("+ step", "- step")], ["outer"]),
        ([("return value", "return -value")], ["inner"]),
        ([("+ step", "- step"), ("side * side", "side**2")], ["_square", "outer"]),
        (
            [("_square(self.size)", "self.size**2"), ("def _square(side):\n    return side * side\n", "")],
            ["_square", "area"],
        ),
        ([("+ step", "+ _same(step)\n\n\ndef _same(x):\n    return x")], ["_same", "outer"]),
        ([("LIMIT = 3", "LIMIT = 3.0")], None),
        ([("step=1", "step=True")], None),
        ([("size = 1", "size = 2")], None),
        ([("@property", "@staticmethod")], None),
        ([("Doc.", "Other.")], None),
        ([("return inner()", "yield inner()")], None),
        ([("+ step", "+ step\nLIMIT = 4")], None),
        ([("(self.size)", "(self.size)\n    size = 5")], None),
        ([("+ step", "+ step\n\n\ndef public():\n    pass")], None),
        ([("+ step", "+ step\n\n\ndef _runs(x=print()):\n    pass")], None),
        ([("def _square(side):\n    return side * side\n", "")], None),
        ([("+ step", "+ (step")], None),
    ],
)
def test_only_a_change_inside_bodies_is_confined_to_functions(replacements, expected):
    assert names(changed(*replacements)) == expected


@given(st.data())
def test_parsing_one_function_finds_what_parsing_the_file_does(data):
    lines = SOURCE.splitlines(True)
    place, dropped = data.draw(st.integers(0, len(lines))), data.draw(st.integers(0, 2))
    statement = data.draw(
        st.sampled_from(["x = 1", "", "else: pass", "'''", "x = \\", "def f(): pass", "# c", "if 1:"])
    )
    lines[place : place + dropped] = [" " * data.draw(st.sampled_from([0, 2, 4, 8])) + statement + "\n"]
    quick = names(changed((SOURCE, "".join(lines))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(function_diff, "_parse_changed_function", lambda old, new: None)
        assert quick == names(changed((SOURCE, "".join(lines))))


@pytest.mark.parametrize(
    ("statement", "reaches"),
    [("import math", True), ("os.chdir('/')", True), ("global LIMIT", True), ("yaml.x", True), ("time = re.I", False)],
)
def test_a_new_use_of_the_world_outside_is_noticed(statement, reaches):
    (edit,) = changed(("return side *", f"{statement}\n    return side *"))
    assert edit.adds_global_effects(["yaml"]) == reaches
