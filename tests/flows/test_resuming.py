"""What an interrupted run relies on in order to go on correctly."""

import errno

import pytest

from swe_flywheel.flows.records import Iteration
from swe_flywheel.verifiers.audit.task_errors import catch_task_errors
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import mine_into
from tests.verifiers.bench import Bench


def test_mining_more_adds_no_others_when_it_is_resumed(home, shop_repository):
    first, again = (mine_into(home, shop_repository, kinds=["mutation"], limit=1, more=True, members=8) for _ in "ab")
    assert first.tasks == again.tasks and len(active_cases(home.store, "default")) == 9


def test_an_outage_is_no_fault_of_one_task(home):
    def work(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        catch_task_errors(work)(home, Bench(home).history)


@pytest.mark.parametrize(("promoted", "next_start"), [(True, "trained"), (False, "start")])
def test_the_next_iteration_starts_from_a_checkpoint_only_if_it_was_promoted(promoted, next_start):
    counts = {"number": 1, "tasks": 1, "rollouts": 1}
    iteration = Iteration(
        id="r/1", run="r", started_from="start", checkpoint="trained", promoted=promoted, stages={}, **counts
    )
    assert iteration.next_start == next_start
