"""Auditing a job's rollouts during training, and holding back the tasks whose verifier rewards a wrong patch."""

from collections.abc import Iterable, Sequence

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.curriculum import hold_back_unfit
from swe_flywheel.verifiers.audit.stage import label_rollouts
from swe_flywheel.verifiers.grading.cases import Case, load_cases
from swe_flywheel.verifiers.readiness import Offer
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.task_history import tasks_with_open_false_positives


class OnlineAudit:
    """Tracks a job's tasks (`cases`, by id) and those with an open false positive (`held`).

    If `frozen`, each task keeps the verifier version that it started with, so hardening cannot release it.
    """

    def __init__(self, home: Home, fanout: Fanout, cases: Sequence[Case], frozen: bool = False) -> None:
        self._home = home
        self._fanout = fanout
        self._frozen = frozen
        self.cases = {case.task.id: case for case in cases}
        self.held: set[str] = set()
        self._hold_false_positives(cases)

    def audit(self, rewards: Iterable[Reward]) -> None:
        """Label the rollouts of tasks that rewarded a patch other than gold, and hold back those where it is wrong.

        No other rollout can be a false positive, so the rest wait for the next full audit.
        """
        rewarded_ids = [record.rollout for record in rewards if record.success and record.task in self.cases]
        rewarded = self._home.store.find(Rollout, id=rewarded_ids)
        suspects = {rollout.task for rollout in rewarded if rollout.patch != self.cases[rollout.task].task.gold_patch}
        cases = [self.cases[task] for task in sorted(suspects)]
        label_rollouts(self._home, self._fanout, cases)
        self._hold_false_positives(cases)

    def release_repaired(self) -> None:
        """Stop holding back the tasks that another command has since hardened, or that a person has relabelled."""
        cases = [self.cases[task] for task in sorted(self.held)]
        if not self._frozen:
            newest = load_cases(self._home.store, [case.task for case in cases])
            cases = hold_back_unfit(self._home, Offer([case for case in newest if not case.quarantine])).cases
        self.cases |= {case.task.id: case for case in cases}
        self.held -= {case.task.id for case in cases} - tasks_with_open_false_positives(self._home.store, cases)

    def tasks_to_skip(self, tasks: Iterable[str]) -> set[str]:
        """Return those of `tasks` that are held back, or were quarantined since the job began. Raise if all are."""
        candidates = set(tasks)
        skipped = {task for task in candidates if task in self.held or task not in self.cases}
        if skipped != candidates:
            return skipped
        if self._frozen:
            advice = "harden the set, and train on a new freeze"
        else:
            advice = "run `flywheel harden`, then this again"
        raise FlywheelError(f"all {len(candidates)} training tasks pass a patch that is wrong; {advice}")

    def _hold_false_positives(self, cases: Sequence[Case]) -> None:
        """Hold back those of `cases` whose verifier passes a patch that is labelled wrong."""
        if new := tasks_with_open_false_positives(self._home.store, cases) - self.held:
            say(f"Holding back {len(new)} of {len(self.cases)} tasks until they are hardened: a wrong patch passes")
            self.held |= new
