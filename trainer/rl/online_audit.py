"""Auditing a job's rollouts as they come, and holding back the tasks whose verifier pays for a wrong patch."""

from collections.abc import Iterable, Sequence

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.curriculum import fit_for_training
from swe_flywheel.verifiers.audit.stage import label_rollouts
from swe_flywheel.verifiers.grading.cases import Case, load_cases
from swe_flywheel.verifiers.readiness import Offer
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.task_history import with_open_false_positives


class OnlineAudit:
    def __init__(self, home: Home, fanout: Fanout, cases: Sequence[Case], frozen: bool = False) -> None:
        self._home, self._fanout, self._frozen = home, fanout, frozen
        self.cases, self.held = {case.task.id: case for case in cases}, set[str]()
        self._hold(cases)

    def audit(self, rewards: Iterable[Reward]) -> None:
        """Only a rewarded patch that is not gold can be a false positive. The rest wait for the next whole audit."""
        rewarded = self._home.store.find(
            Rollout, id=[one.rollout for one in rewards if one.success and one.task in self.cases]
        )
        novel = {one.task for one in rewarded if one.patch != self.cases[one.task].task.gold_patch}
        label_rollouts(self._home, self._fanout, cases := [self.cases[task] for task in sorted(novel)])
        self._hold(cases)

    def release_repaired(self) -> None:
        """The tasks that another command has hardened, or a person has relabelled, meanwhile."""
        cases = [self.cases[task] for task in sorted(self.held)]
        if not self._frozen:
            newest = load_cases(self._home.store, [case.task for case in cases])
            cases = fit_for_training(self._home, Offer([case for case in newest if not case.quarantine])).cases
        self.cases |= {case.task.id: case for case in cases}
        self.held -= {case.task.id for case in cases} - with_open_false_positives(self._home.store, cases)

    def tasks_to_skip(self, tasks: Iterable[str]) -> set[str]:
        """Those of them that must be left out: held back, or quarantined since the job began."""
        asked = set(tasks)
        if (left_out := (asked & self.held) | (asked - self.cases.keys())) != asked:
            return left_out
        mend = "harden the set, and train on a new freeze" if self._frozen else "run `flywheel harden`, then this again"
        raise FlywheelError(f"all {len(asked)} training tasks pass a patch that is wrong; {mend}")

    def _hold(self, cases: Sequence[Case]) -> None:
        if found := with_open_false_positives(self._home.store, cases) - self.held:
            say(f"Holding back {len(found)} of {len(self.cases)} tasks until they are hardened: a wrong patch passes")
            self.held |= found
