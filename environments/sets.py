"""Named sets of tasks, and finding a task by its id."""

import re

from swe_flywheel.environments.records import Member, Task
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.store import Store

DEFAULT_SET = "default"


def check_set_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.A):
        raise InputError(f"{name!r} cannot name a set; use up to 64 letters, digits and the marks _ . -")
    return name


def member(set_name: str, task: Task) -> Member:
    return Member(id=f"{set_name}/{task.id}", set=set_name, task=task.id)


def tasks_in(store: Store, set_name: str) -> list[Task]:
    return store.find(Task, id=[one.task for one in store.find(Member, set=check_set_name(set_name))])


def require_set(store: Store, set_name: str) -> list[Task]:
    if tasks := tasks_in(store, set_name):
        return tasks
    others = ", ".join(store.tally(Member, "set"))
    mend = f"the sets are: {others}" if others else "run `flywheel mine SOURCE` first"
    raise InputError(f"the set {set_name!r} has no tasks; {mend}")


def find_task(store: Store, prefix: str) -> Task:
    if task := store.matching(Task, prefix):
        return task
    raise InputError(f"unknown task {prefix!r}; `flywheel tasks list` shows the ids")
