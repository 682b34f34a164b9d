import datetime

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.observing.forms import describe_value
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.oracle.forgery import Answer, spelling_of, varies_with_the_input
from tests.helpers import mine_into
from tests.repositories import commit


def report(value):
    return Observation(**describe_value(value))


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (datetime.date(2020, 1, 2), "date(2020, 1, 2)"),
        (0.1 + 0.2, "0.3"),
        (3.0, "3"),
        ({"key": [b"it's\n"]}, """{"key": [b"it's\\n"]}"""),
    ],
)
def test_a_value_is_found_however_the_statement_spells_it(value, written):
    assert spelling_of(report(value)) and spelling_of(report(value)) in written.encode()


def test_truths_exceptions_and_attributes_that_a_report_may_omit_can_be_guessed():
    thing = type("Thing", (), {})()
    thing.secret = 12345
    others = Observation(kind="raises", form=["ValueError"]), Observation(kind="returns", form=["callable"])
    assert {spelling_of(value) for value in (report(True), report(None), report(thing), *others)} == {b""}


@pytest.mark.parametrize(
    ("new", "old", "is_safe"),
    [
        ([True] * 9, [], False),
        ([True] * 9, [False] * 2, False),
        ([True] * 5 + [False] * 5, [], False),
        ([True] * 2, [False] * 9, False),
        ([True] * 3, [False] * 3, True),
        ([2, 3, 4, 5], [], True),
    ],
)
def test_answers_are_safe_only_if_a_constant_the_old_answer_and_its_negation_all_fail(new, old, is_safe):
    answers = [Answer(0, report(value), is_new) for values, is_new in ((new, True), (old, False)) for value in values]
    assert varies_with_the_input(answers) == is_safe


OLD = "def label(name, *marks):\n    return '-'.join([name.upper(), *marks])\n"
SHOWN = "from labels import label\n\n\ndef test_plain():\n    assert label('a') == 'A'\n"
OPTION = (
    "def label(name, *marks, backward=False):\n    return '-'.join([name.upper(), *marks])[:: -1 if backward else 1]\n"
)
PADDING = f"{OLD}\n\ndef padded(name, width):\n    return label(name).ljust(width)\n"
WORDS = ("ant", "bee", "cricket", "dragonfly", "earwig")


def cases(assertion):
    return "".join(f"\n\ndef test_{word}():\n    assert {assertion(word)}\n" for word in WORDS)


def widths():
    rows = [(word, 11 + number) for number, word in enumerate(WORDS)]
    body = "def test_width(word, width):\n    text = labels.padded(word, width)\n    assert len(text) == width\n"
    return f"\n\nimport labels, pytest\n\n\n@pytest.mark.parametrize('word, width', {rows})\n{body}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gold", "tests", "is_forgeable"),
    [
        (OPTION, cases(lambda word: f"label({word!r}, backward=True) == {word.upper()[::-1]!r}"), False),
        (OPTION, cases(lambda word: f"label({word!r}, backward=False) == {word.upper()!r}"), True),
        (PADDING, widths(), True),
    ],
    ids=["an option that is used", "an option that may be ignored", "only lengths"],
)
def test_answers_that_need_no_fix_do_not_protect_a_task(tmp_path, new_built_home, gold, tests, is_forgeable):
    commit(tmp_path, "Begin", {"labels.py": OLD, "test_labels.py": SHOWN})
    commit(tmp_path, "Let labels take another form", {"labels.py": gold, "test_labels.py": SHOWN + tests})
    home = new_built_home()
    mine_into(home, tmp_path, kinds=["commit"])
    (case,) = active_cases(home.store, "default")
    assert case.verifier.forgeable == is_forgeable
