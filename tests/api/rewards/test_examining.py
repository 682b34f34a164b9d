"""Examining a passing patch before it is paid. Only the measurement searches for real: see also `test_online_audit`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from swe_flywheel import Flywheel
from swe_flywheel.api.service import schemas
from swe_flywheel.cli.views.grading import print_verdicts
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.verifiers.audit import examination_work
from swe_flywheel.verifiers.audit.examination import is_proof
from swe_flywheel.verifiers.grading.worker_pool import GradingPool
from swe_flywheel.verifiers.records import Doubt, Guards, Judgement, SealedCheck
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY

WITNESS = SealedCheck(call="sealed_call()", expected=None)
PROOF = Judgement(label="wrong", source="oracle", evidence="sealed_call() gives another value", witness=WITNESS)
DOUBT = Doubt(kind="differs from gold", evidence="sealed_call() may differ", witness=WITNESS)
SAME_TREE = {"tests/test_more.py": "def test_more():\n    assert 1\n"}


@pytest.fixture
def searched(monkeypatch):
    """The patches that a stand-in for the search was given. It proves the lookup table wrong, and doubts the rest."""
    patches = []

    def label_patch(grader, oracle, patch, suite_seconds):
        patches.append(patch)
        return PROOF if b"(15, 99)" in patch else DOUBT

    monkeypatch.setattr(examination_work, "label_patch", label_patch)
    monkeypatch.setattr("swe_flywheel.verifiers.audit.stage.draw_inputs", lambda context, seed: [])
    return patches


def outcomes(results):
    return [(result["verdict"], result["examination"], result["reward"]) for result in results]


@pytest.mark.parametrize(
    ("opinion", "expected"),
    [
        (PROOF, True),
        (PROOF.but(witness=None, guards=Guards(tests=("test_a.py::test_a",))), True),
        (PROOF.but(witness=None), False),
        (PROOF.but(source="model"), False),
        (PROOF.but(label="correct"), False),
        (DOUBT, False),
    ],
)
def test_only_what_can_be_run_again_is_a_proof(opinion, expected):
    assert is_proof(opinion) is expected


def test_a_proof_costs_the_reward_and_each_tree_is_searched_once(api, bench, task, gold, searched, monkeypatch):
    wrong, right = bench.patch(TESTED_INPUTS_ONLY), bench.patch(RIGHT)
    rows = [(task, patch) for patch in (wrong, bench.patch(TESTED_INPUTS_ONLY, SAME_TREE), right, gold, "@@")]
    with ThreadPoolExecutor(2) as pool:
        results, again = pool.map(lambda _: api.grade(rows, examine=True), range(2))
    expected = [*[("pass", "proved wrong", 0)] * 2, *[("pass", "not proved wrong", 1)] * 2, ("fail", None, 0)]
    assert outcomes(results) == outcomes(again) == expected and len(searched) == 2
    assert "sealed_call" not in json.dumps(results)
    history = bench.history
    assert {entry.rollout.id for entry in history.actionable_findings()} == {
        result["rollout"] for result in (*results[:2], *again[:2])
    }
    assert history.doubts()[results[2]["rollout"]] == DOUBT

    monkeypatch.setattr(GradingPool, "run_once", lambda *_: pytest.fail("a stored search was repeated"))
    assert outcomes(api.grade(rows, examine=True)) == expected
    assert "examination" not in (unexamined := api.grade(rows[:1])[0]) and unexamined["reward"] == 1
    api.label(results[0]["rollout"], "correct")
    assert outcomes(api.grade(rows[1:2], examine=True)) == [("pass", "not proved wrong", 1)]


def test_our_own_trouble_changes_no_reward_and_is_not_remembered(api, bench, task, searched, monkeypatch):
    rows = [(task, bench.patch(TESTED_INPUTS_ONLY))]

    def break_down(*arguments):
        raise SandboxError("the sandbox is down")

    for step in ("tree_digest", "draw_audit_inputs", "label_patch"):
        with monkeypatch.context() as patch:
            patch.setattr(examination_work, step, break_down)
            assert outcomes(api.grade(rows, examine=True)) == [("pass", "error", 1)]
    assert len(bench.history.unexamined()) == 3
    assert outcomes(api.grade(rows, examine=True)) == [("pass", "proved wrong", 0)]


def test_every_way_to_get_a_reward_can_ask_for_it(api, bench, task, searched, monkeypatch, tmp_path):
    wrong = bench.patch(TESTED_INPUTS_ONLY).decode()
    assert api.grade(task, wrong, examine=True)["examination"] == "proved wrong" and not bench.history.audit_passes
    (tmp_path / "p.json").write_text(json.dumps({"instance_id": task, "model_patch": wrong}))
    assert [result["success"] for result in api.grade_predictions(tmp_path / "p.json", examine=True)] == [0]
    logged, reward = {}, api.reward_function(as_is=True, examine=True)
    assert reward(completions=[f"```diff\n{wrong}```"], instance_id=[task], log_metric=logged.__setitem__) == [0]
    assert logged["flywheel/proved_wrong_rate"] == 1

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with api.grader(port=0, as_is=True) as service:

        def post(path, **body):
            return requests.post(service.url + path, json=body, timeout=120).json()

        row, workspace = {"task": task, "patch": wrong}, f"/workspaces/{post('/workspaces', task=task)['id']}"
        post(f"{workspace}/run", command=f"git apply <<'END'\n{wrong}END")
        results = [
            post("/grade", **row, examine=True),
            *post("/grade/batch", submissions=[row], examine=True)["results"],
            post(f"{workspace}/submit", examine=True),
        ]
    assert outcomes(results) == [("pass", "proved wrong", 0)] * 3
    assert results[0].keys() == schemas.Graded.model_fields.keys()


def test_a_measurement_gives_the_rates_apart_and_stores_nothing(home, bench, task, gold, tmp_path, capsys):
    def stored():
        return sorted(home.store.bodies()), sorted(home.path.glob("blobs/**/*"))

    patches = [("wrong", bench.patch(TESTED_INPUTS_ONLY).decode()), ("wrong", "@@"), ("correct", gold)]
    rows = [{"instance_id": task, "model_patch": patch, "label": label} for label, patch in patches]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    (tmp_path / "few.toml").write_text("audit.inputs = 60")
    before = stored()
    measured = Flywheel(home.path, config=tmp_path / "few.toml", sandbox="native").measure_predictions(
        tmp_path / "rows.json", examine=True
    )
    assert stored() == before
    assert [result["examination"] for result in measured["results"]] == ["proved wrong", None, "not proved wrong"]
    examined = measured["examined"]
    assert (measured["false_positive_rate"]["value"], examined["false_positive_rate"]["value"]) == (0.5, 0)
    assert (examined["false_negative_rate"]["value"], examined["errors"]) == (0, 0)
    print_verdicts(measured)
    printed = capsys.readouterr().out
    assert "proved wrong, so it earns no reward" in printed and "wrong patches that are paid" in printed
    assert "clamp(" not in printed + json.dumps(measured)
