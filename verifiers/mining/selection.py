"""Choosing one source's tasks: the mix of kinds that was asked for, with no duplicates and no change too common."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from swe_flywheel.environments.candidates.duplicates import DuplicateIndex
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.records import Candidate, Rejected, Rejection, Task
from swe_flywheel.environments.sets.quotas import FEWEST_BALANCED_CHANGES, apportion, is_crowded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import KINDS, Kind
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.mining.candidate_stream import CandidateStreams
from swe_flywheel.verifiers.mining.outcomes import CandidateOutcome
from swe_flywheel.verifiers.mining.pipeline import AdmissionPipeline, Lookahead

_SOURCE_FAULTS = (RejectionReason.BUILD_FAILED, RejectionReason.NO_TEST_PASSES)
"""Reasons that tell of the source or its recipe more than of one candidate."""


class TaskSelector:
    """Draws a source's candidates and has them decided, until it has enough `tasks`.

    It considers outcomes in the order of the candidates, so its choice does not depend on which ends first.
    """

    def __init__(
        self, home: Home, pipeline: AdmissionPipeline, candidates: CandidateStreams, existing: Sequence[Task]
    ) -> None:
        """`existing` are tasks to add to. They are not chosen again, and they count towards the balance."""
        self._home = home
        self._pipeline = pipeline
        self._candidates = candidates
        self._streams = {kind: Lookahead(pipeline, self._new_items(kind), self._is_surplus) for kind in KINDS}
        self._existing_fingerprints = {task.fingerprint for task in existing}
        self._duplicates = DuplicateIndex()
        self._change_counts = Counter[str]()
        self._balances_changes = False
        self.tasks: list[Task] = []
        self.rejections: list[Rejection] = []
        for case in load_cases(home.store, existing):
            self._remember(case.task, case.verifier.fail_to_pass)

    def select(self, weights: Mapping[Kind, float], limit: int, on_chosen: Callable[[Task], None]) -> None:
        """Choose up to `limit` tasks, with the kinds in proportion to `weights`. `on_chosen` is given each.

        A kind that runs out leaves its places to the others. Commits come first, since they need no run of the whole
        suite, so a large project gives its first tasks soon.
        """
        open_kinds = {kind: weights[kind] for kind in KINDS if weights.get(kind) and self._candidates.offers(kind)}
        has_varied_changes = len(self._home.settings.mining.changes) >= FEWEST_BALANCED_CHANGES
        self._balances_changes = "mutation" in open_kinds and has_varied_changes
        while open_kinds and len(self.tasks) < limit:
            places = apportion(limit - len(self.tasks), open_kinds)
            for kind in list(open_kinds):
                if not self._fill(kind, len(self.tasks) + places[kind], on_chosen):
                    del open_kinds[kind]

    def obstacle(self) -> Rejected | None:
        """Return what is wrong with the source as a whole, if its newest tree or every rejected candidate shows it."""
        if self._candidates.obstacle:
            return self._candidates.obstacle
        if self.rejections and all(rejection.reason in _SOURCE_FAULTS for rejection in self.rejections):
            return Rejected(self.rejections[0].reason, self.rejections[0].detail)
        return None

    def _fill(self, kind: Kind, total: int, on_chosen: Callable[[Task], None]) -> bool:
        """Choose tasks of this kind until there are `total` of all kinds. Return False if it ran out first."""
        while len(self.tasks) < total:
            if self._is_crowded(kind):
                return False
            outcome = self._streams[kind].take(wanted=total - len(self.tasks))
            if outcome is None:
                return False
            if self._consider(outcome):
                on_chosen(self.tasks[-1])
        return True

    def _new_items(self, kind: Kind) -> Iterator[Candidate | CandidateOutcome]:
        """Draw from a kind's stream, and skip the existing tasks."""
        for item in self._candidates.stream(kind):
            if item.fingerprint not in self._existing_fingerprints:
                yield item

    def _is_surplus(self, candidate: Candidate) -> bool:
        """Tell whether a candidate is a mutation whose kind of change has its share just now."""
        return candidate.kind == "mutation" and self._is_crowded(candidate.change)

    def _is_crowded(self, change: str) -> bool:
        return self._balances_changes and is_crowded(change, self._change_counts)

    def _consider(self, outcome: CandidateOutcome) -> bool:
        """Choose an admitted task unless it is surplus or a duplicate, and note a rejection. Tell if one was chosen."""
        if isinstance(outcome, Rejection):
            self.rejections.append(outcome)
            return False
        if outcome.kind != "commit" and self._is_crowded(outcome.change):
            return False
        targets = load_cases(self._home.store, [outcome])[0].verifier.fail_to_pass
        if original := self._duplicates.original_of(outcome, targets):
            cause = Rejected(RejectionReason.DUPLICATE, f"nearly the same change as {original}")
            self.rejections.append(self._pipeline.reject(outcome, cause))
            return False
        self._remember(outcome, targets)
        self.tasks.append(outcome)
        return True

    def _remember(self, task: Task, targets: Sequence[str]) -> None:
        """Count a task when later ones are checked for duplicates and for balance."""
        self._duplicates.add(task, targets)
        if task.kind != "commit":
            self._change_counts[task.change] += 1
