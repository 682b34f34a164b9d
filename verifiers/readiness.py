"""Preparing tasks for a trainer: fresh verifiers are hardened, and tasks whose rewards are unsafe are held back."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from swe_flywheel.environments.sets.membership import find_freeze
from swe_flywheel.environments.sets.quality_gate import GateFailed
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.grading.cases import Case, active_cases, load_cases
from swe_flywheel.verifiers.records import AuditPass
from swe_flywheel.verifiers.task_views import publish_set

Cause = Literal["not hardened", "quarantined", "forgeable", "unaudited"]
EXPLANATIONS: dict[Cause, str] = {
    "not hardened": "hardening failed with an error; try again, or skip hardening with --as-is",
    "quarantined": "hardening could not mend the verifier; `flywheel tasks show ID` says why",
    "forgeable": "a forged test report would earn the reward; set training.include_forgeable = true to take them in",
    "unaudited": "training.audited_only is set, and `flywheel audit` has not reached the change",
}
_LOCKED_AT_ONCE = 256
"""Each lock is an open file."""


class Offer(NamedTuple):
    """The tasks that may be handed out, and those that may not."""

    cases: list[Case]
    held_back: tuple[tuple[Case, Cause], ...] = ()

    def holding_back(self, cause: Cause, applies: Callable[[Case], object]) -> "Offer":
        held = ((case, cause) for case in self.cases if applies(case))
        return Offer([case for case in self.cases if not applies(case)], (*self.held_back, *held))

    def among(self, is_wanted: Callable[[Case], bool]) -> "Offer":
        return Offer(list(filter(is_wanted, self.cases)), tuple(pair for pair in self.held_back if is_wanted(pair[0])))

    def ids_by_cause(self) -> dict[Cause, list[str]]:
        found: dict[Cause, list[str]] = {}
        for case, cause in self.held_back:
            found.setdefault(cause, []).append(case.task.id)
        return found

    def explanations(self) -> dict[str, str]:
        """Why each task is held back, by its id."""
        return {case.task.id: f"{cause}: {EXPLANATIONS[cause]}" for case, cause in self.held_back}

    def summary(self) -> str:
        total = len(self.cases) + len(self.held_back)
        return ". ".join(
            f"{len(ids)} of {total} tasks held back as {cause} ({some(ids)}): {EXPLANATIONS[cause]}"
            for cause, ids in self.ids_by_cause().items()
        )

    def take(self) -> list[Case]:
        """Return the tasks, and tell the user what was held back. Raise if that leaves none."""
        if self.held_back and not self.cases:
            kind = FlywheelError if "not hardened" in self.ids_by_cause() else InputError
            raise kind(f"no task is left: {self.summary()}")
        if self.held_back:
            say(self.summary())
        return self.cases


def offer_set(home: Home, fanout: Fanout, set_name: str, as_is: bool) -> Offer:
    """A set's active tasks, hardened. The set's published dataset follows any new versions."""
    before = active_cases(home.store, set_name)
    offer = offer_cases(home, fanout, before, set_name, as_is)
    if offer.cases != before and (home.path / "datasets" / set_name).is_dir():
        with suppress(GateFailed):  # `mine`, `harden` and `train` report it.
            publish_set(home, set_name)
    return offer


def offer_cases(home: Home, fanout: Fanout, cases: Iterable[Case], set_name: str | None, as_is: bool) -> Offer:
    """These tasks, hardened. With `as_is`, or from a frozen set, they keep the versions that they have."""
    cases, failed = list(cases), set[str]()
    if not (as_is or (set_name and find_freeze(home.store, set_name))) and (fresh := _fresh(home.store, cases)):
        for first in range(0, len(fresh), _LOCKED_AT_ONCE):
            _harden(home, fanout, fresh[first : first + _LOCKED_AT_ONCE], len(fresh) - first)
        cases = load_cases(home.store, [case.task for case in cases])
        failed = {case.task.id for case in _fresh(home.store, cases)}
    offer = Offer(cases).holding_back("quarantined", lambda case: case.quarantine)
    return offer.holding_back("not hardened", lambda case: case.task.id in failed)


def _fresh(store: Store, cases: Sequence[Case]) -> list[Case]:
    """The tasks that hardening has yet to see. A version that a person rolled back to is their choice, and stays."""
    unmarked = [case for case in cases if not (case.verifier.hardened or case.verifier.held or case.quarantine)]
    examinations = store.find(AuditPass, task=[case.task.id for case in unmarked]) if unmarked else []
    settled = {(found.task, found.version) for found in examinations if found.settled}
    return [case for case in unmarked if (case.task.id, case.verifier.version) not in settled]


def _harden(home: Home, fanout: Fanout, cases: Sequence[Case], remaining: int) -> None:
    """Harden those that no other thread or process has hardened meanwhile. An error leaves a task fresh."""
    from swe_flywheel.verifiers.audit.stage import audit  # These load libcst, which would slow every short command.
    from swe_flywheel.verifiers.hardening.stage import harden

    with _locked(home, cases), _slots(os.getpid(), home.settings.local_worker_count):
        if due := _fresh(home.store, load_cases(home.store, [case.task for case in cases])):
            say(f"Hardening fresh tasks first: {remaining - len(cases) + len(due)} to go. --as-is skips this.")
            try:
                harden(home, fanout, audit(home, fanout, due, probe_hardened=False))
            except FlywheelError as error:
                say(f"Could not harden: {error}")


@contextmanager
def _locked(home: Home, cases: Sequence[Case]) -> Iterator[None]:
    """Every caller locks in the order of the ids, so that none can deadlock."""
    with ExitStack() as held:
        for task in sorted({case.task.id for case in cases}):
            lock = FileLock(home.folder("running", "hardening") / f"{task}.lock")
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                say(f"Waiting for task {task}, which is being hardened elsewhere")
                held.enter_context(lock)
        yield


@cache
def _slots(process: int, workers: int) -> threading.Semaphore:
    """Bounds the callers that harden at once. A forked process gets its own, since it has none of the holders."""
    return threading.Semaphore(workers)
