"""The commands that show rollouts and label them: `rollouts`, `review` and `label`."""

from typing import get_args

from typing_extensions import TypedDict

from swe_flywheel.api.tasks import cases_to_list
from swe_flywheel.environments.sets.membership import DEFAULT_SET
from swe_flywheel.infra.errors import require_positive
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import parse_choice
from swe_flywheel.verifiers.audit.replay import ReplayResult, replay
from swe_flywheel.verifiers.audit.review_queue import (
    RolloutDetails,
    RolloutSummary,
    describe_rollout,
    rollouts_to_review,
    summarize_rollout,
)
from swe_flywheel.verifiers.grading.cases import active_cases, find_case
from swe_flywheel.verifiers.records import LabelName, Rollout
from swe_flywheel.verifiers.rollouts.grades_and_labels import find_rollout, label_by_person
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_task_history


class LabelResult(TypedDict):
    """The label that `label` recorded."""

    task: str
    rollout: str
    label: LabelName


class ReviewItem(RolloutDetails):
    """A rollout that waits for a person's label."""

    same_patch: list[str]
    """Other undecided rollouts with the same patch, which deserve the same label."""


class ReviewQueue(TypedDict):
    """The first undecided rollouts, and how many are waiting in all."""

    queue: list[ReviewItem]
    waiting: int


def list_rollouts(home: Home, set_name: str, task: str | None, probes: bool) -> list[RolloutSummary]:
    """Summarise the rollouts of a set, or of one task. The audit's own probes are left out unless asked for."""
    if task:
        cases = [find_case(home.store, task, None if set_name == DEFAULT_SET else set_name)]
    else:
        cases = cases_to_list(home, set_name)
    rows = []
    for case in cases:
        history = load_task_history(home.store, case)
        rows += [
            summarize_rollout(history, rollout) for rollout in history.rollouts if probes or rollout.origin != "probe"
        ]
    return rows


def show_rollout(home: Home, rollout_id: str) -> RolloutDetails:
    """Return a rollout's statement, patch, verdict and evidence."""
    history, rollout = _find_with_history(home, rollout_id, None)
    return describe_rollout(home, history, rollout)


def replay_rollout(home: Home, rollout_id: str, set_name: str | None) -> ReplayResult:
    """Grade a rollout again, and run its witness."""
    history, rollout = _find_with_history(home, rollout_id, set_name)
    return replay(home, history, rollout)


def label_rollout(home: Home, rollout_id: str, label: str, note: str) -> LabelResult:
    """Record a person's label, `correct` or `wrong`."""
    recorded = label_by_person(home.store, rollout_id, parse_choice(label, get_args(LabelName), "label"), note)
    return LabelResult(task=recorded.task, rollout=recorded.rollout, label=recorded.label)


def show_review_queue(home: Home, set_name: str, limit: int) -> ReviewQueue:
    """Return the first `limit` undecided patches of a set, the most useful to label first."""
    require_positive(limit=limit)
    waiting = rollouts_to_review([load_task_history(home.store, case) for case in active_cases(home.store, set_name)])
    items: list[ReviewItem] = [
        {**describe_rollout(home, history, first), "same_patch": [rollout.id for rollout in others]}
        for history, (first, *others) in waiting[:limit]
    ]
    return ReviewQueue(queue=items, waiting=len(waiting))


def _find_with_history(home: Home, rollout_id: str, set_name: str | None) -> tuple[TaskHistory, Rollout]:
    """Find a rollout by the start of its id, and load its task's history."""
    rollout = find_rollout(home.store, rollout_id)
    return load_task_history(home.store, find_case(home.store, rollout.task, set_name)), rollout
