"""Error rates on a user's own labelled patches."""

import json

import pytest

from swe_flywheel import InputError
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, fix


@pytest.fixture
def labelled(bench, tmp_path):
    """Writes a predictions file from pairs of a label and an edit."""

    def write_rows(*pairs):
        rows = [
            {"instance_id": bench.task.id, "model_patch": bench.patch(edit).decode(), "label": label}
            for label, edit in pairs
        ]
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / "rows.jsonl"

    return write_rows


def test_each_rate_counts_its_own_label_and_no_unlabelled_row(api, labelled):
    wrong = [("wrong", TESTED_INPUTS_ONLY), ("Wrong", {}), ("wrong", fix("return 0")), ("wrong", fix("return 1"))]
    measured = api.measure_predictions(labelled(*wrong, ("correct", RIGHT), ("correct", {}), (None, RIGHT)))
    assert [(result["label"], result["verdict"]) for result in measured["results"]] == [
        ("wrong", "pass"),
        *[("wrong", "fail")] * 3,
        ("correct", "pass"),
        ("correct", "fail"),
        (None, "pass"),
    ]
    rates = measured["false_positive_rate"], measured["false_negative_rate"]
    assert [(rate["value"], rate["n"]) for rate in rates] == [(0.25, 4), (0.5, 2)]


def test_nothing_is_stored(api, home, labelled):
    def stored():
        return sorted(home.store.bodies()), sorted(home.path.glob("blobs/**/*"))

    before = stored()
    (result,) = api.measure_predictions(labelled(("wrong", TESTED_INPUTS_ONLY)))["results"]
    assert stored() == before and result["rollout"] is None


def test_patches_that_hardening_has_seen_are_pointed_out(api, bench, labelled):
    rows = labelled(("wrong", TESTED_INPUTS_ONLY), ("correct", RIGHT))
    rollout = bench.submit(TESTED_INPUTS_ONLY)["rollout"]
    assert api.measure_predictions(rows)["seen_by_hardening"] == 0
    bench.home.store.add(bench.case.verifier.but(id=f"{bench.task.id}@2", version=2, used=(rollout,)))
    assert api.measure_predictions(rows)["seen_by_hardening"] == 1


def test_an_error_is_in_neither_rate(api, labelled, outage):
    with outage():
        measured = api.measure_predictions(labelled(("wrong", TESTED_INPUTS_ONLY), ("correct", RIGHT)))
    assert [result["verdict"] for result in measured["results"]] == ["error"] * 2
    assert measured["false_positive_rate"]["n"] == measured["false_negative_rate"]["n"] == 0


@pytest.mark.parametrize(
    ("label", "cause"),
    [("right", "line 1: unknown label 'right'"), (False, "unknown label 'False'"), (None, "no row has a label")],
)
def test_a_file_whose_labels_cannot_be_counted_is_refused(api, labelled, label, cause):
    with pytest.raises(InputError, match=cause):
        api.measure_predictions(labelled((label, RIGHT)))


def test_labels_are_ignored_unless_they_are_measured(api, labelled):
    (result,) = api.grade_predictions(labelled((["anything"], RIGHT)))
    assert result["verdict"] == "pass" and api.rollouts_show(result["rollout"])["label"] is None
