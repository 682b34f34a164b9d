import datetime

import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.observing.forms import describe_value
from swe_flywheel.verifiers.oracle.forgery import Answer, spelling_of, varies_with_the_input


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
