"""Named sets of tasks, and finding a task by its id."""

import re

from swe_flywheel.environments.records import Alias, Freeze, Member, Task
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.storage.store import Store

DEFAULT_SET = "default"
_FROZEN = re.compile(r"[\w.-]+@\d+")


def check_set_name(name: str) -> str:
    """Of a set that may change."""
    if _FROZEN.fullmatch(name):
        raise InputError(f"{name!r} names a frozen set, which cannot change; use {name.partition('@')[0]!r}")
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.A):
        raise InputError(f"{name!r} cannot name a set; use up to 64 letters, digits and the marks _ . -")
    return name


def member(set_name: str, task: Task) -> Member:
    return Member(id=f"{set_name}/{task.id}", set=set_name, task=task.id)


def alias(name: str, task: Task) -> Alias:
    return Alias(id=name.strip().lower(), task=task.id)


def find_freeze(store: Store, name: str) -> Freeze | None:
    """None for a name with no `@N`."""
    if not isinstance(name, str):
        raise InputError(f"a set's name is text, not {name!r}")
    if not _FROZEN.fullmatch(name):
        return None
    if freeze := store.get(Freeze, name):
        return freeze
    others = ", ".join(one.id for one in store.find(Freeze))
    raise InputError(
        f"no set is frozen as {name!r}; {f'there are: {others}' if others else 'see `flywheel sets freeze`'}"
    )


def tasks_in(store: Store, set_name: str) -> list[Task]:
    if freeze := find_freeze(store, set_name):
        return store.find(Task, id=list(freeze.versions))
    return store.find(Task, id=[one.task for one in store.find(Member, set=check_set_name(set_name))])


def require_set(store: Store, set_name: str) -> list[Task]:
    if tasks := tasks_in(store, set_name):
        return tasks
    others = ", ".join(store.tally(Member, "set"))
    mend = f"the sets are: {others}" if others else "run `flywheel mine SOURCE` first"
    raise InputError(f"the set {set_name!r} has no tasks; {mend}")


def find_task(store: Store, prefix: str) -> Task:
    # An alias that could be the start of an id is the whole of a name, so it comes first.
    if known := prefix.isprintable() and store.get(Alias, prefix.strip().lower()):
        return store.require(Task, known.task)
    if task := store.matching(Task, prefix):
        return task
    raise InputError(f"unknown task {prefix!r}; `flywheel tasks list` shows the ids")
