"""The host's side of the search for inputs."""

from swe_flywheel.environments.guest.fuzzing.messages import ExplorationReply, InputReport
from swe_flywheel.verifiers.oracle.fuzzer import FuzzedCall, _FuzzingReply


def test_the_host_reads_the_keys_that_the_search_writes():
    assert FuzzedCall.model_fields.keys() == InputReport.__annotations__.keys()
    assert _FuzzingReply.model_fields.keys() == ExplorationReply.__annotations__.keys()
