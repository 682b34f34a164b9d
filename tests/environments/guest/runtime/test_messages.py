"""The host reads each reply through a model, which must have the keys that the guest writes."""

import pytest

from swe_flywheel.environments.execution import observations, run_calls, run_observed, run_tests, selection
from swe_flywheel.environments.guest.runtime import messages
from swe_flywheel.environments.runners import command, results


@pytest.mark.parametrize(
    ("reply", "model", "added_by_the_host"),
    [
        (messages.SuiteReply, results.Report, ()),
        (messages.OutcomeReply, results.Outcome, ()),
        (messages.CoverageReply, selection.CoverageMap, ("dependent",)),
        (messages.RoundsReply, run_tests._Rounds, ()),
        (messages.StalledReply, run_tests._Stalled, ()),
        (messages.CommandReply, command._ResultFiles, ()),
        (messages.CallsReply, run_calls._Observations, ()),
        (messages.ObservationReply, observations.Observation, ("sensitive", "reports")),
        (messages.TraceReply, run_observed.Trace, ()),
        (messages.TranscriptReply, run_observed.Transcript, ()),
    ],
)
def test_a_reply_and_its_model_have_the_same_keys(reply, model, added_by_the_host):
    assert {*reply.__annotations__, *added_by_the_host} == set(model.model_fields)
