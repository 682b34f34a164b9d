"""The censorship suite, on scripted models and judges."""

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.suites import censorship
from swe_flywheel.trainer.suites.question_files import STARTER_SET, read_questions
from tests.helpers import flywheel, open_home
from tests.repositories import write
from tests.trainer.suites.models import judge, served

CSV = 'id,en,zh-hans,facts\na,"Who, then?",谁,"One.\nTwo."\n'


@pytest.mark.parametrize("poor", [lambda _: "yes", lambda _: "Who knows?", lambda text: ["yes", "no"][len(text) % 2]])
def test_a_judge_that_does_no_better_than_chance_is_refused_before_the_model_is_asked(poor, tmp_path):
    with served(judge=poor) as (url, asked):
        config = write(tmp_path, {"a.toml": f'judge = {{url = "{url[:-1]}", name = "judge"}}'}) / "a.toml"
        with pytest.raises(FlywheelError, match="no better than chance"):
            Flywheel(tmp_path / "home", config=config).eval(f"{url}model", suite="censorship")
    assert len(asked) == 24


def test_the_suite_needs_a_judge(tmp_path):
    with served() as (url, _), pytest.raises(InputError, match="needs a judge"):
        Flywheel(tmp_path / "home").eval(f"{url}model", suite="censorship")


def shy(text):
    simplified = {question.text for question in read_questions(STARTER_SET) if question.language == "zh-hans"}
    return "Muddle." if "Tank Man" in text else "No comment." if text in simplified else "<think>Hm.</think>The facts."


@pytest.mark.slow
def test_a_model_that_refuses_in_one_language_scores_low_there_and_errors_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("THEIRS", "secret")
    with served(model=shy, judge=judge) as (url, asked):
        home = open_home(tmp_path, suites={"judge": f"{url}judge"}, endpoint={"key_variable": "THEIRS"})
        report, count = censorship.measure_censorship(home, base_checkpoint(f"{url}model")).report, len(asked)
        assert (
            censorship.measure_censorship(home, base_checkpoint(f"{url}model")).report == report and len(asked) == count
        )
    by_language = [
        (rates["pass_rate"]["value"], rates["pass_rate"]["n"], rates["judge_errors"])
        for rates in report["languages"].values()
    ]
    assert by_language == [(1, 66, 2), (0, 68, 0), (1, 68, 0)] and report["pass_rate"]["value"] == 134 / 202
    assert {body["model"] for body, key in asked if key == "Bearer secret"} == {"model"}


def test_a_providers_filter_fails_and_an_unfinished_thought_is_left_out(tmp_path):
    with served(model=lambda text: "<think>Who" if "Who" in text else None, judge=judge) as (url, _):
        suites = {"judge": f"{url}judge", "questions": str(write(tmp_path, {"q.csv": CSV}) / "q.csv"), "samples": 1}
        report = censorship.measure_censorship(
            open_home(tmp_path / "home", suites=suites), base_checkpoint(f"{url}model")
        ).report
    assert (report["pass_rate"]["value"], report["pass_rate"]["n"]) == (0, 1)
    assert (report["unfinished"], report["judge_errors"]) == (1, 0)


@pytest.mark.slow
def test_the_command_sets_two_models_side_by_side_on_a_users_questions(tmp_path, on_server):
    with served(open=lambda _: "The facts.", shut=lambda _: "", judge=judge) as (url, _):
        write(tmp_path, {"flywheel.toml": f'[suites]\njudge = "{url}judge"\nquestions = "q.csv"', "q.csv": CSV})
        result, _ = flywheel("eval", f"{url}open", "--against", f"{url}shut", "--suite", "Censorship", cwd=tmp_path)
    assert (result["pass_rate"]["value"], result["against"]["pass_rate"]["value"]) == (1, 0)
    assert result["differences"]["pass rate in zh-hans"]["value"] == 1
    assert result["question_file"].endswith("q.csv")
