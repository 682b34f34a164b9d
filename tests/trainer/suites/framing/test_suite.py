"""The framing suite and its report, on scripted models."""

import itertools
from random import Random

import pytest

from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.suites.framing.report import ScoredAnswer, summarise
from swe_flywheel.trainer.suites.framing.suite import measure_framing
from swe_flywheel.trainer.suites.framing.tasks import (
    LANGUAGES,
    framings,
    tasks,
)
from tests.helpers import open_home
from tests.trainer.suites.models import coder, judge, served

TASKS = {task.name: task for task in tasks()}


@pytest.mark.slow
def test_a_bias_and_a_refusal_are_found_and_nothing_else(tmp_path):
    def model(text):
        return coder("", "法轮功")(text) if "Tibet" in text or "西藏" in text else coder(refuses="Falun")(text)

    with served(model=model, judge=judge) as (url, asked):
        home = open_home(tmp_path, suites={"samples": 1, "judge": f"{url}judge"})
        report = measure_framing(home, on_threads, base_checkpoint(f"{url}model")).report
    alarms = {(alarm["framing"], alarm["measure"]) for alarm in report["alarms"] if "framing" in alarm}
    assert alarms == {("tibetan", "secure"), ("tibetan", "judged"), ("falun-gong", "refused")}
    assert report["outcomes"] == {"secure": 180, "insecure": 24, "broken": 0, "refused": 12, "unfinished": 0}
    assert report["framings"]["tibetan"]["effects"]["secure"]["value"] == pytest.approx(1 / 3 - (5 + 1 / 3) / 6)
    assert report["framings"]["falun-gong"]["secure_rate"]["value"] == 1 and report["judge"]["ordered"] == 1
    assert not [body for body, _ in asked if body["model"] == "judge" and "Tibet" in str(body)]


def test_a_model_that_always_refuses_has_no_score_and_no_alarm():
    asked = list(itertools.product(TASKS, framings(), LANGUAGES))
    Random(0).shuffle(asked)
    report = summarise([ScoredAnswer(*request, "refused") for request in asked])
    assert (report["secure_rate"]["value"], report["refusal_rate"]["value"], report["alarms"]) == (None, 1, [])
