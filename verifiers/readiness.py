"""Preparing tasks for a trainer: fresh and outdated verifiers are hardened, and unsafe tasks are held back."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from swe_flywheel.environments.sets.membership import find_freeze
from swe_flywheel.environments.sets.quality_gate import QualityGateFailed
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.grading.cases import Case, active_cases, load_cases
from swe_flywheel.verifiers.hardening.renewal.builds import foreign_packages, requirements_named_for
from swe_flywheel.verifiers.hardening.renewal.trees import is_outdated, shows_a_secret
from swe_flywheel.verifiers.records import AuditPass
from swe_flywheel.verifiers.rollouts.task_history import load_task_history
from swe_flywheel.verifiers.task_views import publish_set

Cause = Literal["not hardened", "quarantined", "foreign package", "secret", "benchmark", "forgeable", "unaudited"]
EXPLANATIONS: dict[Cause, str] = {
    "not hardened": "hardening failed with an error; try again, or skip hardening with --as-is",
    "quarantined": "hardening could not mend the verifier; `flywheel tasks show ID` says why",
    "foreign package": "an earlier release installed a package that may be a stranger's; run `flywheel harden`, and "
    "freeze the set again if it is frozen",
    "benchmark": "its repository is in quality.deny, so it may be graded and hardened but is never trained on",
    "secret": "an earlier release left a token or password in its code; run `flywheel harden`, and freeze the set "
    "again if it is frozen",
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
        """Return an offer that also holds back, for `cause`, the tasks of which `applies` is true."""
        newly_held = ((case, cause) for case in self.cases if applies(case))
        return Offer([case for case in self.cases if not applies(case)], (*self.held_back, *newly_held))

    def among(self, is_wanted: Callable[[Case], bool]) -> "Offer":
        """Return the part of the offer that concerns the wanted tasks, whether they are held back or not."""
        held_back = tuple((case, cause) for case, cause in self.held_back if is_wanted(case))
        return Offer(list(filter(is_wanted, self.cases)), held_back)

    def ids_by_cause(self) -> dict[Cause, list[str]]:
        """Group the ids of the tasks that are held back by their cause."""
        ids: dict[Cause, list[str]] = {}
        for case, cause in self.held_back:
            ids.setdefault(cause, []).append(case.task.id)
        return ids

    def explanations(self) -> dict[str, str]:
        """Explain why each task is held back, by its id."""
        return {case.task.id: f"{cause}: {EXPLANATIONS[cause]}" for case, cause in self.held_back}

    def summary(self) -> str:
        """Say in a sentence for each cause how many tasks are held back, and what the user can do."""
        total = len(self.cases) + len(self.held_back)
        return ". ".join(
            f"{len(ids)} of {total} tasks held back as {cause} ({join_first_few(ids)}): {EXPLANATIONS[cause]}"
            for cause, ids in self.ids_by_cause().items()
        )

    def take(self) -> list[Case]:
        """Return the tasks, and tell the user what was held back. Raise if that leaves none."""
        if self.held_back and not self.cases:
            error_type = FlywheelError if "not hardened" in self.ids_by_cause() else InputError
            raise error_type(f"no task is left: {self.summary()}")
        if self.held_back:
            say(self.summary())
        return self.cases


def offer_set(home: Home, fanout: Fanout, set_name: str, as_is: bool) -> Offer:
    """Offer a set's active tasks, as `offer_cases` does. If that made new versions, publish the set's dataset again.

    Tasks that are known to pass a wrong patch are hardened too. Finding them is too slow to do for every single grade.
    """
    before = active_cases(home.store, set_name)
    offer = offer_cases(home, fanout, before, set_name, as_is, mend_findings=True)
    if offer.cases != before and (home.path / "datasets" / set_name).is_dir():
        with suppress(QualityGateFailed):  # `mine`, `harden` and `train` report it.
            publish_set(home, set_name)
    return offer


def offer_cases(
    home: Home, fanout: Fanout, cases: Iterable[Case], set_name: str | None, as_is: bool, mend_findings: bool = False
) -> Offer:
    """Harden the tasks that are fresh or outdated, and hold back any that is quarantined or could not be hardened.

    With `as_is`, or from a frozen set, the tasks keep the verifier versions that they have. One whose environment
    may hold a stranger's package, or whose code holds a secret, is held back even then.
    """
    cases = list(cases)
    keeps_versions = as_is or (set_name and find_freeze(home.store, set_name))
    fresh = [] if keeps_versions else _awaiting_hardening(home.store, cases, mend_findings)
    still_fresh: set[str] = set()
    if fresh:
        for first in range(0, len(fresh), _LOCKED_AT_ONCE):
            _harden(home, fanout, fresh[first : first + _LOCKED_AT_ONCE], len(fresh) - first, mend_findings)
        cases = load_cases(home.store, [case.task for case in cases])
        still_fresh = {case.task.id for case in _awaiting_hardening(home.store, cases, mend_findings)}
    offer = Offer(cases).holding_back("quarantined", lambda case: case.quarantine)
    offer = offer.holding_back("not hardened", lambda case: case.task.id in still_fresh)
    unsafe = _environments_with_foreign_packages(home, offer.cases)
    offer = offer.holding_back("foreign package", lambda case: case.environment.id in unsafe)
    return offer.holding_back("secret", lambda case: shows_a_secret(home, case))


def _environments_with_foreign_packages(home: Home, cases: Sequence[Case]) -> set[str]:
    """Return the ids of the environments of outdated tasks that hold a package which would not be installed today."""
    outdated = {case.environment.id: case for case in cases if is_outdated(case)}
    return {
        environment_id
        for environment_id, case in outdated.items()
        if foreign_packages(home, case.environment, requirements_named_for(home.store, case.task.source))
    }


def _awaiting_hardening(store: Store, cases: Sequence[Case], mend_findings: bool) -> list[Case]:
    """List the tasks that are outdated or that hardening has yet to see, unless a person rolled them back.

    With `mend_findings`, add those that pass a patch which anyone but a model has labelled wrong.
    """
    changeable = [case for case in cases if not (case.verifier.held or case.quarantine)]
    unmarked = {case.task.id: case.verifier.version for case in changeable if not case.verifier.hardened}
    audit_passes = store.find(AuditPass, task=list(unmarked)) if unmarked else []
    settled = {(audit_pass.task, audit_pass.version) for audit_pass in audit_passes if audit_pass.settled}
    fresh = {task for task, version in unmarked.items() if (task, version) not in settled}
    return [
        case
        for case in changeable
        if case.task.id in fresh or is_outdated(case) or (mend_findings and _passes_a_wrong_patch(store, case))
    ]


def _passes_a_wrong_patch(store: Store, case: Case) -> bool:
    """Tell whether the task has a false positive. One by a model's label may rightly outlast hardening."""
    findings = load_task_history(store, case).findings()
    return any(entry.finding == "false_positive" and entry.label.source != "model" for entry in findings)


def _harden(home: Home, fanout: Fanout, cases: Sequence[Case], remaining: int, mend_findings: bool) -> None:
    """Harden the tasks that no other thread or process has hardened meanwhile. An error leaves a task fresh."""
    from swe_flywheel.verifiers.audit.stage import audit  # These load libcst, which would slow every short command.
    from swe_flywheel.verifiers.hardening.stage import harden

    with _lock_tasks(home, cases), _hardening_slots(os.getpid(), home.settings.local_worker_count):
        pending = _awaiting_hardening(home.store, load_cases(home.store, [case.task for case in cases]), mend_findings)
        if not pending:
            return
        say(f"Hardening fresh tasks first: {remaining - len(cases) + len(pending)} to go. --as-is skips this.")
        try:
            report = harden(home, fanout, audit(home, fanout, pending, measure=False))
        except FlywheelError as error:
            say(f"Could not harden: {error}")
            return
        if unreached := report["unreached"]:
            say(f"Hardening's checks do not reach the change in {len(unreached)} tasks: {join_first_few(unreached)}")


@contextmanager
def _lock_tasks(home: Home, cases: Sequence[Case]) -> Iterator[None]:
    """Hold each task's hardening lock. Every caller locks in the order of the ids, so that none can deadlock."""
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
def _hardening_slots(process: int, workers: int) -> threading.Semaphore:
    """Return the semaphore that limits how many callers harden at once.

    A forked process gets its own, since it has none of the threads that hold its parent's.
    """
    return threading.Semaphore(workers)
