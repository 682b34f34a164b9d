"""The `tasks` commands."""

from pathlib import Path

from typing_extensions import TypedDict

from swe_flywheel.environments.execution.checkout import check_out
from swe_flywheel.environments.sets.membership import DEFAULT_SET, require_set
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case, cases_in
from swe_flywheel.verifiers.rollouts.solve_rates import SolveRate, solve_rates
from swe_flywheel.verifiers.task_views import TaskDetails, TaskSummary, describe_task, summarize_tasks


class ShownTask(TaskDetails):
    """What `tasks show` shows."""

    solve_rates: dict[str, SolveRate]
    """By checkpoint."""


class CheckoutResult(TypedDict):
    """Where `tasks checkout` wrote a task, and how many files."""

    task: str
    folder: str
    files: int


def cases_to_list(home: Home, set_name: str) -> list[Case]:
    """Return all of a set's tasks. An unknown set is an error, except the default one, which a new home lacks."""
    if set_name != DEFAULT_SET:
        require_set(home.store, set_name)
    return cases_in(home.store, set_name)


def list_tasks(home: Home, set_name: str) -> list[TaskSummary]:
    """Summarise each of a set's tasks, quarantined ones too."""
    return summarize_tasks(home.store, cases_to_list(home, set_name))


def show_task(home: Home, case: Case) -> ShownTask:
    """Return a task's statement, gold patch and checks, and how often each checkpoint solved it."""
    rates = solve_rates(home, [case.task.id]).get(case.task.id, {})
    return {**describe_task(home, case), "solve_rates": rates}


def check_out_task(home: Home, case: Case, folder: Path) -> CheckoutResult:
    """Write the tree that an agent gets into a new or empty folder."""
    files = check_out(home, case.task, case.environment, folder)
    return CheckoutResult(task=case.task.id, folder=str(folder), files=files)
