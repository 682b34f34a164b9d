"""Examining a job's passing patches before they are paid, and holding back the tasks that pass a wrong one."""

from collections.abc import Iterable, Sequence

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.curriculum import hold_back_unfit
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.verifiers.audit.examination import examine_rollouts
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

    def examine(
        self, groups: Sequence[Sequence[GradedRollout]], already_paid: Iterable[Reward] = ()
    ) -> list[list[GradedRollout]]:
        """Return the groups with each passing patch that is proved wrong marked as unsolved, and hold its task back.

        The successes among `already_paid` are examined too, for their tasks' sake. A failure cannot be a false
        positive, so it waits for the next full audit.
        """
        paid_ids = [
            record.rollout
            for record in already_paid
            if record.success
            and record.task in self.cases
            and record.verifier_version == self.cases[record.task].verifier.version
        ]
        passing = [graded.rollout for group in groups for graded in group if graded.grade.verdict == "pass"]
        passing += self._home.store.find(Rollout, id=paid_ids)
        cases = [self.cases[task] for task in sorted({rollout.task for rollout in passing})]
        outcomes = examine_rollouts(self._home, self._fanout, cases, passing, progress=True)
        self._hold_false_positives(cases)
        wrong = {rollout for rollout, outcome in outcomes.items() if outcome == "proved wrong"}
        return [
            [
                graded._replace(solved=False, proved_wrong=True) if graded.rollout.id in wrong else graded
                for graded in group
            ]
            for group in groups
        ]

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
