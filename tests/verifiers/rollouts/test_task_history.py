import pytest

from swe_flywheel.verifiers.records import Grade, Label
from swe_flywheel.verifiers.rollouts.task_history import contradicts


@pytest.mark.parametrize(("label", "contradicting"), [("correct", "fail"), ("wrong", "pass")])
def test_only_the_opposite_verdict_contradicts_a_label_and_never_an_error(label, contradicting):
    grades = [Grade.model_construct(verdict=verdict) for verdict in ("pass", "fail", "error")]
    found = [grade.verdict for grade in grades if contradicts(Label.model_construct(label=label), grade)]
    assert found == [contradicting]
