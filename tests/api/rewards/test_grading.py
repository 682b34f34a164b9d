"""Batches, from threads and coroutines."""

import asyncio
import base64
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from swe_flywheel import InputError
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.records import CheckResult
from tests.helpers import case_for
from tests.verifiers.bench import TESTED_INPUTS_ONLY


def test_a_batch_is_graded_in_order_with_equal_patches_once(api, home, task, gold, grades, tmp_path):
    other = case_for(home, "mutation", "clamp").task.id
    (tmp_path / "gold.diff").write_text(gold)
    rows = [
        (task, gold),
        {"task": other, "patch": b""},
        {"instance_id": task[:8], "model_patch": tmp_path / "gold.diff", "model_name_or_path": "other"},
        {"task": task, "patch": b"\xff@@"},
        {"task": task, "patch_base64": base64.b64encode(gold.encode()).decode(), "trajectory": ["git log --all -p"]},
    ]
    results = api.grade(rows, checkpoint="step-7")
    assert [(result["instance_id"], result["verdict"], result["reward"]) for result in results] == [
        (task, "pass", 1.0),
        (other, "fail", 0.0),
        (task, "pass", 1.0),
        (task, "fail", 0.0),
        (task, "pass", 0.0),
    ]
    assert sorted(call[:2] for call in grades) == [(b"", True), (gold.encode(), True), (b"\xff@@", True)]
    kept = {rollout["id"]: rollout["author"] for rollout in api.rollouts_list()}
    assert [kept[result["rollout"]] for result in results] == ["step-7", "step-7", "other", "step-7", "step-7"]
    assert api.grade([]) == []


def test_one_patch_is_kept_only_with_a_checkpoint_and_the_audit_sees_it(api, bench, task):
    hack = bench.patch(TESTED_INPUTS_ONLY)
    assert api.grade(task, hack)["rollout"] is None and api.rollouts_list() == []
    result = api.grade(task, hack, checkpoint="step-7")
    assert result["reward"] == 1.0
    finding = bench.finding(result)
    assert (finding["kind"], finding["author"]) == ("false_positive", "step-7")


def test_all_reasons_are_an_option(api, task, tmp_path):
    (tmp_path / "p.json").write_text(f'{{"instance_id": "{task}", "model_patch": ""}}')
    few = api.grade([(task, "")])[0]["reasons"]
    assert api.grade_predictions(tmp_path / "p.json", all_reasons=False)[0]["reasons"] == few
    every = api.grade(task, "")["reasons"]
    assert len(every) > len(few) > 0
    assert api.grade([(task, "")], all_reasons=True)[0]["reasons"] == every
    assert api.grade_predictions(tmp_path / "p.json")[0]["reasons"] == every


def test_threads_and_coroutines_share_the_work_and_lose_no_rollout(api, task, gold, grades, monkeypatch):
    find, patches = Store.find, [gold, ""] * 6

    def by_id_only(self, kind, /, **where):
        assert kind is not CheckResult or [*where] == ["id"]
        return find(self, kind, **where)

    async def gathered():
        return await asyncio.gather(*(api.agrade(task, patch, checkpoint="c", all_reasons=False) for patch in patches))

    monkeypatch.setattr(Store, "find", by_id_only)
    with ThreadPoolExecutor(len(patches)) as pool:
        threaded = pool.map(lambda patch: api.grade([(task, patch)], checkpoint="c")[0], patches)
        results = [*asyncio.run(gathered()), *threaded]
    assert [result["reward"] for result in results] == [1.0, 0.0] * 12
    assert sum(ran for _, _, ran in grades) == 2
    assert api.status()["rollouts"] == {"prediction": 24}
    assert asyncio.run(api.agrade([(task, gold)], cache=False))[0]["reward"] == 1.0 and grades[-1][2]


def test_an_error_is_no_reward_and_is_not_remembered(api, task, gold, outage):
    with outage():
        (result,) = api.grade([(task, gold)])
    assert (result["verdict"], result["reward"]) == ("error", None)
    assert api.grade([(task, gold)])[0]["reward"] == 1.0


def test_a_bad_row_is_named_and_nothing_is_graded(api, task, grades):
    causes = {
        "row 2: unknown task 'nothing'": ("nothing", ""),
        "row 2: expected a mapping": "text",
        "row 2: task: Field required": {"patch": ""},
        "row 2: give exactly one of": {"task": task},
        "row 2: patch: Input should be a valid string": (task, 7),
        "row 2: trajectroy: Extra inputs": {"task": task, "patch": "", "trajectroy": []},
        "row 2: trajectory: expected a list": {"task": task, "patch": "", "trajectory": 7},
        "row 2: patch_base64 is not base64": {"task": task, "patch_base64": "é"},
        "row 2: checkpoint: must be a string of": {"task": task, "patch": "", "checkpoint": "a\nb"},
    }
    for cause, row in causes.items():
        with pytest.raises(InputError, match=re.escape(cause)):
            api.grade([(task, ""), row])
    with pytest.raises(InputError, match="a list of rows alone"):
        api.grade({"task": task, "patch": ""})
    with pytest.raises(InputError, match="checkpoint must be"):
        api.grade(task, "", checkpoint="")
    assert grades == [] and api.rollouts_list() == []
