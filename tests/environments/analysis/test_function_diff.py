import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.analysis import function_diff
from swe_flywheel.environments.analysis.function_diff import file_edits
from tests.repositories import text, tree

SOURCE = text('''
    from .shapes import Circle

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


def changed(*replacements, **others):
    others = {f"lib/{name}.py": code for name, code in others.items()}
    new = SOURCE
    for old, replacement in replacements:
        assert old in new
        new = new.replace(old, replacement)
    return file_edits(tree({"lib/a.py": SOURCE, **others}), tree({"lib/a.py": new, **others}), "lib/a.py", ["_hook"])


def names(edits):
    return edits and sorted((edit.old or edit.new).name for edit in edits.functions)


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
        ([('"""Doc."""', "pass")], None),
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


@pytest.mark.parametrize("edit", [("Doc.", "Other."), ("size = 1", '"Box."\n    size = 1'), ("from .", '"A."\nfrom .')])
def test_another_docstring_is_told_apart_from_other_code(edit):
    edits = changed(edit)
    assert edits.has_other_docstrings and edits.changes_code() and not edits.functions


def added(statement):
    return "LIMIT = 3", f"{statement}\nLIMIT = 3"


def method(name, decorator=""):
    return "    @property", f"    {decorator}\n    def {name}(self):\n        pass\n    @property"


@pytest.mark.parametrize(
    "edit",
    [
        added("import math"),
        added("from collections.abc import Sized"),
        added("_WORD = re.compile('a+')"),
        added("_SIZES: set = frozenset({1})"),
        ("import Circle", "import Circle, Square"),
        method("_grow"),
        method("_grow", "@staticmethod"),
    ],
)
def test_a_definition_that_only_edited_functions_can_use_is_inert(edit):
    assert changed(edit, shapes="class Square: ...").has_other_definitions


@pytest.mark.parametrize(
    ("edit", "others"),
    [
        (added("import os"), {}),
        (added("import numpy"), {}),
        (added("from __future__ import annotations"), {}),
        (added("from .plugins import Loud"), {}),
        (added("from math import *"), {}),
        (added("from math import pow"), {"b": "from .a import *"}),
        (added("from math import floor as value"), {}),
        (("import Circle", "import Circle, solids"), {"solids": ""}),
        (("from .shapes import Circle", "import math"), {}),
        (added("SIZES = [1]"), {}),
        (added("_SIZES = register()"), {}),
        (added("_SIZES = [1]"), {"b": "getattr(a, '_SIZES', None)"}),
        (method("grow"), {}),
        (method("_hook"), {}),
        (method("_missing_"), {}),
        (method("_grow", "@registered"), {}),
        (method("_tuple"), {"b": "getattr(box, f'_{kind}', None)"}),
        (method("_tuple"), {"b": "hasattr(box, '_' + kind)"}),
        (method("_on_open"), {"b": "getattr(box, '_on_' + event)"}),
    ],
)
def test_a_definition_that_has_an_effect_or_another_user_is_not_inert(edit, others):
    assert changed(edit, **others) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"Usage"\n', 'import re\n"Usage"\n'),
        ('class A:\n "Doc"\n', 'class A:\n def _own(self): pass\n "Doc"\n'),
        ("from .b import C, D\nglobals()[name]\n", "from .b import C\nglobals()[name]\n"),
        ("__all__ = dir()\n", "import re\n__all__ = dir()\n"),
    ],
)
def test_a_definition_that_displaces_a_docstring_or_that_its_module_lists_is_not_inert(old, new):
    assert file_edits(tree({"lib/a.py": old}), tree({"lib/a.py": new}), "lib/a.py") is None


def test_an_import_that_a_test_replaces_cannot_be_dropped_unseen():
    gold = tree({"lib/a.py": "import math\n", "test_a.py": "mock.patch('lib.a.math')"})
    assert file_edits(gold, gold | tree({"lib/a.py": ""}), "lib/a.py") is None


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
    (edit,) = changed(("return side *", f"{statement}\n    return side *")).functions
    assert edit.adds_global_effects(["yaml"]) == reaches
