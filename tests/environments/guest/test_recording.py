"""What the recorder reads from a test, and the form of its reply. Nothing here needs a sandbox."""

import ast
import datetime

import pytest

from swe_flywheel.environments.execution.recordings import RecordedCall, RecordedTest, Recording
from swe_flywheel.environments.guest.recording.frames import claims_by_line
from swe_flywheel.environments.guest.recording.messages import RecordedCallReply, RecordedTestReply, RecordingReply
from swe_flywheel.environments.guest.recording.value_source import SourceWriter, Unrenderable


def claims_in(tmp_path, *lines):
    path = tmp_path / "test_it.py"
    path.write_text("\n".join(lines))
    return {line: ast.unparse(claim) for line, claim in claims_by_line(str(path)).items()}


def test_a_method_of_unittest_is_recorded_like_the_assert_statement_that_it_stands_for(tmp_path):
    claims = claims_in(tmp_path, "self.assertIsInstance(f(), int)", "assert isinstance(f(), int)")
    assert claims == dict.fromkeys([1, 2], "isinstance(f(), int)")


def test_near_equality_is_not_recorded_as_equality(tmp_path):
    assert claims_in(tmp_path, "self.assertAlmostEqual(f(), 0.3)") == {}


def test_an_assertion_that_unpacks_its_arguments_does_not_hide_the_others(tmp_path):
    assert claims_in(tmp_path, "self.assertEqual(f(), *rest)", "self.assertEqual(f(), 1)") == {2: "f() == 1"}


@pytest.mark.parametrize("value", [(1,), {"a": [b"b", {2.5}]}, float("inf"), datetime.date(2020, 1, 2), ast.parse])
def test_the_source_of_a_value_makes_it_again(value):
    writer = SourceWriter(set(), lambda _: None)
    source, namespace = writer.value(value), {}
    exec("\n".join(writer.prelude), namespace)
    assert eval(source, namespace) == value


@pytest.mark.parametrize("value", [object(), pytest, list(range(1000))], ids=["anonymous", "test tool", "large"])
def test_a_value_that_a_sealed_call_could_not_hold_is_refused(value):
    with pytest.raises(Unrenderable):
        SourceWriter(set(), lambda _: None).value(value)


@pytest.mark.parametrize(
    ("reply", "model"),
    [(RecordingReply, Recording), (RecordedTestReply, RecordedTest), (RecordedCallReply, RecordedCall)],
)
def test_the_host_reads_the_keys_that_the_recorder_writes(reply, model):
    assert reply.__annotations__.keys() == model.model_fields.keys()
