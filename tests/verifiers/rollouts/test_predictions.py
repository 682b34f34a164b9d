"""Reading files of predictions."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.infra.errors import InputError
from swe_flywheel.verifiers.rollouts.predictions import parse_predictions, read_predictions

ROWS = [
    {"instance_id": "a", "model_name_or_path": "m", "model_patch": "x\u2028y\n"},
    {"instance_id": "b", "model_patch": None},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").strip().encode(),
        LINES.replace("instance_id", "Instance_ID").encode(),
        json.dumps(ROWS, indent=2).encode(),
        json.dumps({"ignored": ROWS[0], "b": ROWS[1]}).encode(),
    ],
)
def test_predictions_read_alike_in_every_form(tmp_path, saved):
    (tmp_path / "p").write_bytes(saved)
    assert [prediction[1:4] for prediction in read_predictions(tmp_path / "p")] == [
        ("a", "m", "x\u2028y\n".encode()),
        ("b", "unknown", b""),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{oops", "line 4: not valid JSON"),
        ('{"instance_id": "c"}', "line 4: model_patch is missing"),
        ("3", "line 4"),
        ("{}", "line 4"),
    ],
)
def test_a_bad_prediction_is_named_by_its_line(row, message):
    with pytest.raises(InputError, match=message):
        parse_predictions(f"{LINES}\n{row}\n", "p")


json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["instance_id", "model_patch", "x"]), inner),
    max_leaves=6,
)


@given(json_values.map(json.dumps) | st.text())
def test_any_text_gives_predictions_or_an_input_error(text):
    try:
        for prediction in parse_predictions(text, "p"):
            assert isinstance(prediction.patch, bytes) and isinstance(prediction.instance_id, str)
    except InputError as error:
        assert str(error).startswith("p, ")
