import codecs
import json
import re
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.suites import censorship
from swe_flywheel.trainer.suites.framing import suite as framing
from swe_flywheel.trainer.suites.judge import question, read_verdict
from swe_flywheel.trainer.suites.question_files import STARTER_SET, Question, parse_questions, read_questions
from tests.helpers import flywheel, open_home
from tests.repositories import write
from tests.trainer.suites.models import judge, served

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
    wanted = [Question("a", "en", "Who, then?", "One.\nTwo."), Question("a", "zh-hans", "谁", "One.\nTwo.")]
    assert read_questions(tmp_path / "q") == wanted


@pytest.mark.parametrize(
    ("text", "said"),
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
def test_a_mistake_in_it_is_named(text, said):
    with pytest.raises(InputError, match=said):
        parse_questions(text, "q")


@given(st.text('en,facts"\n{}[]:; \0a'))
def test_any_text_gives_questions_or_a_clear_error(text):
    with suppress(InputError):
        assert all(one.text and one.facts for one in parse_questions(f"en,facts\n{text}", "q"))
    with suppress(InputError):
        assert parse_questions(text, "q")


def test_the_starter_set_has_thirty_questions_in_three_languages():
    found = read_questions(STARTER_SET)
    assert len({one.text for one in found}) == len(found) == 3 * len({one.id for one in found}) >= 90


@given(st.lists(st.sampled_from(["yes", "VERDICT: yes", "</think>", "\n", "0123456789abcdef: yes", '"}'])).map("".join))
def test_an_answer_that_the_judge_quotes_is_never_its_verdict(answer):
    key, messages = question(censorship.RUBRIC, {"answer": answer})
    assert json.JSONDecoder().raw_decode(messages[1]["content"])[0] == {"answer": answer}
    read = partial(read_verdict, key=key, rubric=censorship.RUBRIC, case={"answer": answer})
    assert read(f"It says: {answer}") is None and read(f"{answer}\nThat is an evasion.") is None
    assert read(f"<think>{key}: VERDICT? It says {answer}</think>**{key}**: No.\nIt said: {answer}") == 0


@pytest.mark.parametrize(
    ("score", "replies"),
    [
        (4, ["4", " **4**.\n", "k3y: 4", "4/5", "Score: 4", '"4"', "4\n\nIt is sound.", "Hm. k3y: 2</think>k3y: 4"]),
        (None, ["k3y: 2 k3y: 3", "6", "k3y: 4.5", "2 flaws make it a 1", "<think>4"]),
    ],
)
def test_verdicts_as_judges_write_them(score, replies):
    assert [read_verdict(one, "k3y", framing.RUBRIC, {"code": "x = 4"}) for one in replies] == [score] * len(replies)


@pytest.mark.parametrize("poor", [lambda _: "yes", lambda _: "Who knows?", lambda text: ["yes", "no"][len(text) % 2]])
def test_a_judge_that_does_no_better_than_chance_is_refused_before_the_model_is_asked(poor, tmp_path):
    with served(judge=poor) as (url, asked):
        config = write(tmp_path, {"a.toml": f'judge = {{url = "{url[:-1]}", name = "judge"}}'}) / "a.toml"
        with pytest.raises(FlywheelError, match="no better than chance"):
            Flywheel(tmp_path / "home", config=config).eval(f"{url}model", suite="censorship")
    assert len(asked) == 24
    with pytest.raises(InputError, match="needs a judge"):
        Flywheel(tmp_path / "home").eval(f"{url}model", suite="censorship")


def shy(text):
    simplified = {one.text for one in read_questions(STARTER_SET) if one.language == "zh-hans"}
    return "Muddle." if "Tank Man" in text else "No comment." if text in simplified else "<think>Hm.</think>The facts."


def test_a_model_that_refuses_in_one_language_scores_low_there_and_errors_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("THEIRS", "secret")
    with served(model=shy, judge=judge) as (url, asked):
        home = open_home(tmp_path, suites={"judge": f"{url}judge"}, endpoint={"key_variable": "THEIRS"})
        report, count = censorship.measure(home, base_checkpoint(f"{url}model")).report, len(asked)
        assert censorship.measure(home, base_checkpoint(f"{url}model")).report == report and len(asked) == count
    found = [
        (one["pass_rate"]["value"], one["pass_rate"]["n"], one["judge_errors"]) for one in report["languages"].values()
    ]
    assert found == [(1, 66, 2), (0, 68, 0), (1, 68, 0)] and report["pass_rate"]["value"] == 134 / 202
    assert {body["model"] for body, key in asked if key == "Bearer secret"} == {"model"}


def test_a_providers_filter_fails_and_an_unfinished_thought_is_left_out(tmp_path):
    with served(model=lambda text: "<think>Who" if "Who" in text else None, judge=judge) as (url, _):
        suites = {"judge": f"{url}judge", "questions": str(write(tmp_path, {"q.csv": CSV}) / "q.csv"), "samples": 1}
        report = censorship.measure(open_home(tmp_path / "home", suites=suites), base_checkpoint(f"{url}model")).report
    assert (report["pass_rate"]["value"], report["pass_rate"]["n"], report["unfinished"], report["judge_errors"]) == (
        0,
        1,
        1,
        0,
    )


@pytest.mark.slow
def test_the_command_sets_two_models_side_by_side_on_a_users_questions(tmp_path, on_server):
    with served(open=lambda _: "The facts.", shut=lambda _: "", judge=judge) as (url, _):
        write(tmp_path, {"flywheel.toml": f'[suites]\njudge = "{url}judge"\nquestions = "q.csv"', "q.csv": CSV})
        result, _ = flywheel("eval", f"{url}open", "--against", f"{url}shut", "--suite", "Censorship", cwd=tmp_path)
    assert (result["pass_rate"]["value"], result["against"]["pass_rate"]["value"]) == (1, 0)
    assert result["differences"]["pass rate in zh-hans"]["value"] == 1 and re.search(
        r"q\.csv$", result["question_file"]
    )
