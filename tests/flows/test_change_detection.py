"""When a scheduled run has something to do."""

import pytest

from swe_flywheel.flows.change_detection import (
    give_up_if_failed,
    note_end,
    note_failure,
    note_start,
    reasons_to_run,
    take_snapshot,
)
from swe_flywheel.flows.records import Run
from swe_flywheel.flows.runs import open_run
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from tests.helpers import open_home
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench

RUN = Run(id="r", request="key", iterations=1, start="base")


@pytest.fixture
def store(tmp_path):
    return open_home(tmp_path).store


def start_run(store):
    """Note the start of `RUN`, and return its snapshot."""
    snapshot = take_snapshot(store, [], "base") | {"heads": {"shop": "abc"}}
    store.add(RUN)
    note_start(store, RUN, snapshot)
    return snapshot


def test_another_request_has_its_first_run(store):
    assert reasons_to_run(store, "other key", "default", start_run(store)) == ["this is the first run"]


def test_an_unfinished_run_goes_on(store):
    assert reasons_to_run(store, "key", "default", start_run(store)) == ["the last run did not finish"]


@pytest.mark.parametrize(
    ("change", "reasons"),
    [({}, []), ({"heads": {"shop": "def"}}, ["new commits"]), ({"start": "new"}, ["a promoted checkpoint"])],
)
def test_a_commit_or_a_promotion_is_a_reason_to_run(store, change, reasons):
    snapshot = start_run(store)
    note_end(store, RUN)
    assert reasons_to_run(store, "key", "default", snapshot | change) == reasons


def test_only_a_persons_labels_and_new_versions_in_the_set_are_reasons_to_run(home):
    bench, snapshot = Bench(home), start_run(home.store)
    note_end(home.store, RUN)
    bench.submit(RIGHT)
    bench.audit()
    assert reasons_to_run(home.store, "key", "default", snapshot) == []
    bench.submit(TESTED_INPUTS_ONLY, label="wrong")
    bench.harden()
    assert reasons_to_run(home.store, "key", "default", snapshot) == ["new labels", "new verifier versions"]
    assert reasons_to_run(home.store, "key", "another-set", snapshot) == []


@pytest.mark.parametrize(
    ("failed", "head", "resumed"), [(False, "def", True), (True, "abc", True), (True, "def", False)]
)
def test_a_run_is_resumed_unless_it_failed_and_there_is_a_new_commit(store, failed, head, resumed):
    snapshot = start_run(store)
    if failed:
        note_failure(store, RUN)
    give_up_if_failed(store, "key", snapshot | {"heads": {"shop": head}})
    assert (open_run(store, "key", 1, base_checkpoint("model")) == RUN) == resumed
