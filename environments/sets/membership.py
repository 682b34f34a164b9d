"""Named sets of tasks, and finding a task by its id or its alias."""

import re

from swe_flywheel.environments.records import Alias, Freeze, Member, Task
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.storage.store import Store

DEFAULT_SET = "default"
_FROZEN_NAME = re.compile(r"[\w.-]+@\d+")


def check_set_name(name: str) -> str:
    """Return `name` if it can name a set that may change. Raise if it is malformed, or names a frozen set."""
    if _FROZEN_NAME.fullmatch(name):
        raise InputError(f"{name!r} names a frozen set, which cannot change; use {name.partition('@')[0]!r}")
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.A):
        raise InputError(f"{name!r} cannot name a set; use up to 64 letters, digits and the marks _ . -")
    return name


def member_record(set_name: str, task: Task) -> Member:
    """Make the record that puts a task in a set. The caller stores it."""
    return Member(id=f"{set_name}/{task.id}", set=set_name, task=task.id)


def alias_record(name: str, task: Task) -> Alias:
    """Make the record that lets another tool's name for a task stand for it. The caller stores it."""
    return Alias(id=_alias_id(name), task=task.id)


def _alias_id(name: str) -> str:
    return name.strip().lower()


def find_freeze(store: Store, name: str) -> Freeze | None:
    """Look up the frozen set `NAME@N`, and raise if there is none. A name without `@N` gives None."""
    if not isinstance(name, str):
        raise InputError(f"a set's name is text, not {name!r}")
    if not _FROZEN_NAME.fullmatch(name):
        return None
    if freeze := store.get(Freeze, name):
        return freeze
    others = ", ".join(other.id for other in store.find(Freeze))
    advice = f"there are: {others}" if others else "see `flywheel sets freeze`"
    raise InputError(f"no set is frozen as {name!r}; {advice}")


def tasks_in(store: Store, set_name: str) -> list[Task]:
    """Return the tasks of a set, frozen or not. A set that nothing was added to is empty."""
    if freeze := find_freeze(store, set_name):
        return store.find(Task, id=list(freeze.versions))
    members = store.find(Member, set=check_set_name(set_name))
    return store.find(Task, id=[record.task for record in members])


def require_set(store: Store, set_name: str) -> list[Task]:
    """Return the tasks of a set, and raise if it has none."""
    if tasks := tasks_in(store, set_name):
        return tasks
    others = ", ".join(store.tally(Member, "set"))
    advice = f"the sets are: {others}" if others else "run `flywheel mine SOURCE` first"
    raise InputError(f"the set {set_name!r} has no tasks; {advice}")


def find_task(store: Store, prefix: str) -> Task:
    """Find a task by an alias or by the start of its id, and raise if there is none."""
    # An alias is the whole of a name, so it wins over an id that merely starts with it.
    if prefix.isprintable() and (named := store.get(Alias, _alias_id(prefix))):
        return store.require(Task, named.task)
    if task := store.find_by_prefix(Task, prefix):
        return task
    raise InputError(f"unknown task {prefix!r}; `flywheel tasks list` shows the ids")
