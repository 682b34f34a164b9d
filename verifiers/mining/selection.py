"""Choosing one source's tasks: the wanted mix of kinds, with no near-duplicates and no change that crowds the rest."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from swe_flywheel.environments.candidates.duplicates import Chosen
from swe_flywheel.environments.records import Candidate, Rejected, Rejection, Task
from swe_flywheel.environments.sets.quotas import VARIED_CHANGES, apportion, is_crowded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import KINDS, Kind
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.mining.candidate_stream import Supply
from swe_flywheel.verifiers.mining.pipeline import BUILD_FAILED, AdmissionPipeline, Outcome

_BATCH_PER_WORKER = 12


class Miner:
    def __init__(self, home: Home, examiner: AdmissionPipeline, supply: Supply, held: Sequence[Task]) -> None:
        """`held` are tasks to add to. They are not chosen again, and count towards the balance."""
        self._home, self._examiner, self._supply = home, examiner, supply
        self._chosen, self._changes, self._held = Chosen(), Counter[str](), {task.fingerprint for task in held}
        self._streams = {kind: supply.of(kind) for kind in KINDS}
        self._balanced = False
        self.tasks: list[Task] = []
        self.rejections: list[Rejection] = []
        for case in load_cases(home.store, held):
            self._note(case.task, case.verifier.fail_to_pass)

    def mine(self, weights: Mapping[Kind, float], limit: int, advance: Callable[[int], None]) -> None:
        """A kind that runs out leaves its places to the others."""
        open_kinds = {kind: weights[kind] for kind in KINDS if weights.get(kind) and self._supply.offers(kind)}
        self._balanced = "mutation" in open_kinds and len(self._home.settings.mining.changes) >= VARIED_CHANGES
        while open_kinds and len(self.tasks) < limit:
            places = apportion(limit - len(self.tasks), open_kinds)
            for kind in list(open_kinds):
                if not self._take(kind, len(self.tasks) + places[kind], advance):
                    del open_kinds[kind]

    def obstacle(self) -> Rejected | None:
        """What kept the source from giving any task, where that is more than its candidates' own fault."""
        unusable = [one for one in self.rejections if one.reason in (BUILD_FAILED, "no test passes with gold")]
        if not self._supply.obstacle and unusable and len(unusable) == len(self.rejections):
            return Rejected(unusable[0].reason, unusable[0].detail)
        return self._supply.obstacle

    def _take(self, kind: Kind, total: int, advance: Callable[[int], None]) -> bool:
        """Choose tasks of this kind until there are `total` in all. False if it ran out first."""
        workers = self._home.settings.worker_count
        while (wanted := total - len(self.tasks)) > 0:
            size = min(max(wanted, workers), workers * _BATCH_PER_WORKER)
            if self._is_crowded(kind) or not (batch := list(itertools.islice(self._worth_trying(kind), size))):
                return False
            outcomes = iter(self._examiner.decide(batch))
            while len(self.tasks) < total and (outcome := next(outcomes, None)):
                advance(self._count_in(outcome))
            if spare := list(outcomes):
                self._streams[kind] = itertools.chain(spare, self._streams[kind])
        return True

    def _worth_trying(self, kind: Kind) -> Iterator[Candidate | Outcome]:
        for one in self._streams[kind]:
            crowded = kind == "mutation" and isinstance(one, Candidate) and self._is_crowded(one.change)
            if not (crowded or one.fingerprint in self._held):
                yield one

    def _is_crowded(self, change: str) -> bool:
        return self._balanced and is_crowded(change, self._changes)

    def _count_in(self, outcome: Outcome) -> int:
        if isinstance(outcome, Task):
            targets = load_cases(self._home.store, [outcome])[0].verifier.fail_to_pass
            if outcome.kind != "commit" and self._is_crowded(outcome.change):
                return 0
            if not (twin := self._chosen.twin_of(outcome, targets)):
                self._note(outcome, targets)
                self.tasks.append(outcome)
                return 1
            outcome = self._examiner.reject(outcome, Rejected("duplicate", f"nearly the same change as {twin}"))
        self.rejections.append(outcome)
        return 0

    def _note(self, task: Task, targets: Sequence[str]) -> None:
        self._chosen.add(task, targets)
        self._changes.update([task.change] if task.kind != "commit" else [])
