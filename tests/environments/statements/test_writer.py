import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.examples import Call, Example
from swe_flywheel.environments.statements.graded_tests import GradedTests
from swe_flywheel.environments.statements.writer import StatementWriter
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import tree

START, GOLD = {"a.py": "def f(x):\n    return x\n"}, {"a.py": "def f(x):\n    return abs(x) + 1\n"}


def call(code, actual, expected):
    return Call(code, Observation(kind="returns", shown=actual), Observation(kind="returns", shown=expected))


def writer_and_tests(message="Mend f", notes="", tests="def test_a():\n    assert f(-1) == 2\n", gold=GOLD, name="a"):
    candidate = Candidate(
        source="", kind="commit", snapshot="", delta="", change=message, notes=notes, focus="", fingerprint=""
    )
    start, gold = tree(START), tree(gold | {"test_a.py": tests})
    roles, targets = Roles(detect_recipe(gold, Recipe())), {f"test_a.py::test_{name}": f"test_a.py::test_{name}"}
    return StatementWriter(candidate, start, gold, roles, list(targets)), GradedTests(
        start, gold, roles, targets, targets
    )


def statement(message="Mend f", calls=None, errors=(), **options):
    writer, tests = writer_and_tests(message, **options)
    shown = writer.choose_calls([call("f(-1)", "-1", "2")] if calls is None else calls)
    return writer.write([call.as_example() for call in shown], errors, tests).text


def opening(message, **options):
    return statement(message, **options).partition("\n\n```")[0]


def test_a_statement_opens_with_the_message_up_to_where_it_tells_of_the_fix():
    written = statement("Mend f (#12)\n\nIt was negative. Now `_helper` uses abs. More.\n\nDiscussion.")
    assert written.startswith("Mend f\n\nIt was negative.\n\n```python\nf(-1)\n```\n\nThis gives -1, but should give 2")


@pytest.mark.parametrize("message", ["Use return abs(x)+1", "Mend f\n\nUse abs(x) + 1 instead."])
def test_a_message_that_quotes_the_fix_is_withheld(message):
    assert "abs" not in statement(message)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Mend f, as in https://forge.invalid/a/b/commit/0a1b2c3d4e and 0a1b2c3d4e", "Mend f"),
        ("Let @f take signs, thanks to @someone", "Let @f take signs"),
        ("fix(core): take signs (issue #12)", "Take signs"),
        ("Fixed #123 -- Took signs.", "Took signs"),
        ("Mend f\n\nSome signs, e.g. `_minus`, are lost.", "Mend f"),
        ("Mend f\n\nSome signs, e.g. Minus, are lost. Closes #3.", "Mend f\n\nSome signs, e.g. Minus, are lost."),
        ("Mend f\n\nSince #3 it loses signs. That is wrong", "Mend f\n\nThat is wrong."),
        ("Mend f\n\nIt loses signs. Like this:\n\n    f(-2)\n\n```python\nf(-3)\n```", "Mend f\n\nIt loses signs."),
        ("Mend f\n\nIt loses signs. Replace the call with\nmath.copysign(1, n)", "Mend f\n\nIt loses signs."),
        ("Mend f\n\nIt loses signs. See Comput. 4(2) on `_sign`.", "Mend f\n\nIt loses signs."),
        ("Mend f\n\nIt loses signs. 2 callers now use `_sign`.", "Mend f\n\nIt loses signs."),
        ("fix!(core): take signs\n\nPostgreSQL has them.", "Take signs\n\nPostgreSQL has them."),
        ("Mend f (#4)\n\n* Mend f\n\n* fix typo\n\n* Answer the review", "Mend f"),
    ],
)
def test_the_opening_is_in_whole_sentences_with_no_references_and_no_code(message, expected):
    assert opening(message) == expected


def test_a_list_of_contributors_is_no_part_of_a_changelogs_entry():
    notes = "* Signs are dropped.\n* Ada van Example (:ghuser:`ada`)\n* Bo Li (b@example.org)\n* Add Decimal (:pr:`5`)"
    assert opening("Mend f", notes=notes) == "Mend f\n\nSigns are dropped. Add Decimal."


@pytest.mark.parametrize(
    ("path", "page", "told"),
    [
        ("docs/use.md", "# Use\n\n`f` refuses texts.\n\n`g` is slow.\n\nIt is quick.\n", "`f` refuses texts."),
        ("README.rst", "``f`` refuses texts. It returns ``abs(x) + 1``.\n", "`f` refuses texts."),
        ("docs/use.md", "`f` fails when it is given a text.\n", "`f` fails when it is given a text."),
        ("docs/use.rst", "Use\n~~~\n\n``f`` refuses texts.\n", "`f` refuses texts."),
        ("docs/use.md", "`f` passes its argument to the helper `_strip_sign`.\n", ""),
        ("docs/CONTRIBUTING.md", "Remove `f` next year.\n", ""),
        ("docs/developer/plans.md", "Remove `f` next year.\n", ""),
        ("docs/use.md", "\n\n".join(f"`f` has use {number}." for number in range(20)), ""),
    ],
)
def test_what_a_commit_adds_to_the_manual_about_the_tested_names_is_told(path, page, told):
    assert opening("Mend f", gold=GOLD | {path: page}).partition("The manual is to say: ")[2] == told


def test_a_formula_that_only_a_comment_of_the_fix_has_is_no_code_of_it():
    gold = {"a.py": "def f(x):\n    # The distance D(x, 0), and one more.\n    return abs(max(x, 0))\n"}
    assert opening("Mend f\n\nIt ignored D(x, 0).", gold=gold) == "Mend f\n\nIt ignored D(x, 0)."


def test_a_long_message_ends_with_a_whole_sentence():
    assert opening("Mend f\n\n" + "It loses the sign of a number. " * 60).endswith("of a number.")


@pytest.mark.parametrize(
    ("name", "between", "is_told"),
    [("subclasses", "", True), ("negative_numbers", "", False), ("subclasses", "Now `_helper` mends it.", False)],
    ids=["a tested case", "no tested case", "after the fix"],
)
def test_a_long_messages_later_paragraph_is_told_if_only_it_speaks_of_a_tested_case(name, between, is_told):
    message = f"Mend f\n\n{'A negative number stayed so. ' * 40}{between}\n\nA subclass did too. Use abs(x) + 1."
    told = opening(message, name=name, tests=f"def test_{name}():\n    assert f(-1) == 2\n")
    assert told.endswith("stayed so.\n\nA subclass did too." if is_told else "stayed so.")


def test_a_changelogs_markup_and_references_are_removed():
    notes = "-   :func:`~a.f` keeps ``signs`` of\nnumbers. :issue:`12`\n- {func}`f` is kind. {issue}`3` {pr}`4`"
    assert opening("Mend f", notes=notes) == "Mend f\n\n`a.f` keeps `signs` of numbers. `f` is kind."


def test_what_a_new_tests_docstring_says_of_the_behaviour_is_told():
    tests = 'def test_a():\n    """Check that signs are dropped. Regression test for #3."""\n    assert f(-1) == 2\n'
    assert opening("Mend f", tests=tests).endswith("The expected behaviour:\n\n- Signs are dropped.")


def test_a_value_keeps_its_spaces():
    assert "gives 'a b', but should give 'a  b'" in statement(calls=[call("f(2)", "'a b'", "'a  b'")])


def test_a_value_is_never_cut_in_half():
    long = repr(list(range(200)))[:400]
    errors = ["AssertionError: assert [0, 1, 2, ...] == [1]", f"ValueError: no sign\n{long}"]
    written = statement(calls=[call("f(2)", long, "[1]")], errors=errors)
    assert "[0, 1" not in written and "```\nValueError: no sign\n```" in written


@pytest.mark.parametrize(("assertions", "shown"), [(1, 1), (4, 1), (5, 2), (40, 2)])
def test_most_of_what_is_graded_stays_unseen(assertions, shown):
    writer, tests = writer_and_tests(
        tests="def test_a():\n" + "".join(f"    assert f({n})\n" for n in range(assertions))
    )
    assert len(writer.choose_examples([Example(f"a.f{n}()", "") for n in range(9)], tests)) == shown


def test_one_filling_of_a_new_message_is_shown_and_not_each_tested_one():
    gold = {"a.py": "def f(x):\n    raise ValueError(f'no sign is known for {x}')\n"}
    tests = "def test_a():\n    assert error(7) == 'no sign is known for 7' != 'no sign is known for 9'\n"
    written = statement(gold=gold, tests=tests)
    assert "'no sign is known for 7'" in written and "for 9" not in written


def test_an_example_may_share_an_import_or_a_fence_with_the_fix():
    gold = {"a.py": "import warnings\n" + GOLD["a.py"], "README.md": "```python\nprint(f(-1))\n```\n"}
    assert "import warnings" in statement(calls=[call("import warnings\nf(-1)", "-1", "2")], gold=gold)


def test_a_new_name_is_given_though_an_index_has_it_on_a_line_of_its_own():
    gold = {
        "a.py": '__all__ = [\n    "plus_one",\n]\n\n\ndef plus_one(x):\n    return x + 1\n',
        "docs/index.rst": ".. autosummary::\n\n   plus_one\n",
        "b.py": 'def g():\n    """See also\n\n    plus_one\n    """\n',
    }
    written = statement("Add plus_one", tests="from a import plus_one\ndef test_a():\n    plus_one(1)\n", gold=gold)
    assert written.startswith("Add plus_one") and "- `plus_one(x)` in `a.py`" in written


def test_a_candidate_whose_only_symptom_quotes_the_fix_is_rejected():
    with pytest.raises(Rejected) as caught:
        statement(calls=[], errors=["source lacks 'return abs(x) + 1'"])
    assert caught.value.reason == RejectionReason.NO_SAFE_SYMPTOM


def test_in_another_language_one_assertion_is_quoted_and_not_the_test():
    test = (
        "const it = require('node:test')\nit('a', () => { assert.equal(f(1), 2); })\nit('b', () => assert.ok(f(9)))\n"
    )
    start = tree({"package.json": '{"scripts": {"test": "node --test"}}', "a.js": "exports.f = x => x\n"})
    gold = start | tree({"a.js": "exports.f = x => x * 2\n", "test/a.test.js": test})
    candidate = Candidate(source="", kind="commit", snapshot="", delta="", change="Mend f", focus="", fingerprint="")
    roles, targets = Roles(detect_recipe(gold, Recipe())), {"test/a.test.js::a": "test/a.test.js::a"}
    tests = GradedTests(start, gold, roles, targets, targets)
    written = StatementWriter(candidate, start, gold, roles).write([], ["Not equal:\n\n1 !== 2"], tests).text
    assert "Not equal:\n1 !== 2" in written
    assert "`assert.equal(f(1), 2)` should hold" in written and "f(9)" not in written
