"""Reading a model judge's reply."""

import json

import pytest

from swe_flywheel.verifiers.audit.model_judge import read_ruling


def ruling(verdict, key="k", **more):
    return json.dumps({"key": key, "verdict": verdict, **more})


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"Sure.\n```json\n{ruling('Wrong', call='f(1)')}\n```", ("wrong", "f(1)")),
        (f"The patch says {ruling('correct', 'guess')}, but {ruling('wrong', call='x._private')}", ("wrong", None)),
        (ruling("correct", call="f(1)"), ("correct", None)),
        (ruling("correct") + ruling("wrong"), None),
        (ruling("unknown"), None),
        ("verdict: correct", None),
    ],
)
def test_a_judges_reply_counts_only_with_one_verdict_under_our_key(reply, expected):
    parsed = read_ruling(reply, "k")
    assert (parsed and (parsed.label, parsed.call)) == expected
