"""Reading question files as people save them."""

import codecs
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.infra.errors import InputError
from swe_flywheel.trainer.suites.question_files import STARTER_SET, Question, parse_questions, read_questions

CSV = 'id,en,zh-hans,facts\na,"Who, then?",谁,"One.\nTwo."\n'
ROW = {"ID": "a", "English": "Who, then?", "zh_CN": "谁", "Reference facts": "One.\nTwo."}


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CSV.replace("\n", "\r\n").encode(),
        CSV.encode("utf-16"),
        f"sep=,\nOur questions; with facts\n{CSV}".encode(),
        ("\n" + CSV.replace("facts\n", "FACTS\n\n,,,\n").rstrip()).encode(),
        'id;en;zh-hans;facts\na;Who, then?;谁;"One.\nTwo."'.encode(),
        'id,language,question,facts\na,EN,"Who, then?","One.\nTwo."\na,zh-Hans,谁,"One.\nTwo."'.encode(),
        'id,question,简体中文,facts\na,"Who, then?",谁,"One.\nTwo."'.encode(),
        f"\r\n{json.dumps(ROW)}\r\n\r\n".encode(),
    ],
)
def test_a_question_file_reads_alike_however_it_was_saved(saved, tmp_path):
    (tmp_path / "q").write_bytes(saved)
    expected = [Question("a", "en", "Who, then?", "One.\nTwo."), Question("a", "zh-hans", "谁", "One.\nTwo.")]
    assert read_questions(tmp_path / "q") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("en,Chinese,facts\nA?,B?,x\n", "unknown column 'chinese'"),
        ("en,facts\n", "holds no questions"),
        ("en,facts\nA?,x\nB?,\n", "line 3: facts is missing"),
        ("en,facts\nA, or B?,x\n", "line 2: more cells"),
        ('en,facts\n"A?,x\n', "not valid CSV"),
        ("id,en,facts\na,A?,x\na,B?,y\n", "line 3: the id 'a' is given twice"),
        ("question,language,facts\nA?,Welsh,x\n", "unknown language 'Welsh'"),
        ('{"en": "A?", "facts": "x"}\n{"prompt": "B?", "facts": "x"}', "line 2: no question"),
        ('{"en": {"text": "A?"}, "facts": "x"}', "en must be text"),
    ],
)
def test_a_mistake_in_a_question_file_is_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_questions(text, "q")


@given(st.text('en,facts"\n{}[]:; \0a'))
def test_any_text_gives_questions_or_a_clear_error(text):
    with suppress(InputError):
        assert all(question.text and question.facts for question in parse_questions(f"en,facts\n{text}", "q"))
    with suppress(InputError):
        assert parse_questions(text, "q")


def test_the_starter_set_has_thirty_questions_in_three_languages():
    questions = read_questions(STARTER_SET)
    assert (
        len({question.text for question in questions})
        == len(questions)
        == 3 * len({question.id for question in questions})
        >= 90
    )
