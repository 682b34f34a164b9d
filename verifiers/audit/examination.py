"""Examining passing patches before they are paid: the audit's search for a witness, with the patch in hand.

A verifier's checks were chosen before the patch existed, so a search that is aimed at the patch finds more. The outcome
is only ever an `Examination`. The witness goes into the rollout's label, for hardening to seal, and not to the caller,
who may be the patch's author.

Each step runs on the workers: find the patches' graded trees, draw the inputs of a task that has none, and search each
tree that no stored search covers. An error in any step leaves the patches that it concerns for the next audit.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, Result, Shard, on_threads, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.records import Record
from swe_flywheel.verifiers.audit.examination_work import (
    SearchOrder,
    TreesOrder,
    draw_first_inputs,
    find_graded_trees,
    search_patch,
)
from swe_flywheel.verifiers.audit.labelling import Opinion
from swe_flywheel.verifiers.audit.stage import share_of_suite_seconds
from swe_flywheel.verifiers.audit.task_errors import TaskError
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.worker_pool import grading_pool_of
from swe_flywheel.verifiers.records import AuditPass, CheckResult, Doubt, Examination, Judgement, Rollout
from swe_flywheel.verifiers.rollouts.grades_and_labels import as_label
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_task_history


def examine_rollouts(
    home: Home, fanout: Fanout, cases: Iterable[Case], rollouts: Sequence[Rollout], progress: bool = False
) -> dict[str, Examination]:
    """Examine stored rollouts that pass, and store their labels and doubts. Return the outcomes by rollout id."""
    by_task = {case.task.id: case for case in cases}
    patches = {name: home.blobs.get(name) for name in {rollout.patch for rollout in rollouts}}
    suspects = [_Suspect(by_task[rollout.task], patches[rollout.patch], rollout) for rollout in rollouts]
    outcomes = _Examiner(home, fanout, keep=True, progress=progress).examine(suspects)
    return {rollout.id: outcome for rollout, outcome in zip(rollouts, outcomes, strict=True)}


def examine_patches(
    home: Home, fanout: Fanout, patches: Sequence[tuple[Case, bytes]], progress: bool = False
) -> list[Examination]:
    """Examine patches that pass, and store nothing, so that hardening never learns of them."""
    suspects = [_Suspect(case, patch, None) for case, patch in patches]
    return _Examiner(home, fanout, keep=False, progress=progress).examine(suspects)


def is_proof(opinion: Opinion | None) -> bool:
    """Say whether an opinion shows a patch to be wrong by something that can be run again: a call, or a broken test."""
    if not isinstance(opinion, Judgement):
        return False
    return opinion.label == "wrong" and opinion.source == "oracle" and bool(opinion.witness or opinion.guards)


class _Suspect(NamedTuple):
    """A passing patch, with its rollout if it is kept."""

    case: Case
    patch: bytes
    rollout: Rollout | None


@dataclass
class _TreeGroup:
    """The suspects of one task that have the same graded tree, and what is known of that tree so far."""

    history: TaskHistory
    tree: str
    inputs: str | None
    reached: bool
    suspects: list[_Suspect] = field(default_factory=list)
    opinion: Opinion | None = None
    error: TaskError | None = None

    @property
    def search_id(self) -> str:
        """A hash of what the search depends on. It changes when a person accepts a patch, which frees others too."""
        return stable_id(self.history.case.verifier.id, self.inputs, self.history.accepted_patches(), self.tree)

    @property
    def is_open(self) -> bool:
        """Whether the tree still needs a search."""
        return self.opinion is None and self.error is None


@dataclass(frozen=True)
class _Examiner:
    """Directs one examination. Unless `keep`, it writes no record and no blob."""

    home: Home
    fanout: Fanout
    keep: bool
    progress: bool

    def examine(self, suspects: Sequence[_Suspect]) -> list[Examination]:
        """Return each suspect's outcome, in order."""
        groups = list(self._group_by_tree(suspects))
        if self.keep:
            self._draw_missing_inputs([group for group in groups if group.is_open and not group.inputs])
        for group in groups:
            if group.is_open:
                group.opinion = _stored_opinion(group)
            self._store(group)
        self._search([group for group in groups if group.is_open])

        outcomes: dict[tuple[str, bytes], Examination] = {}
        for group in groups:
            outcome: Examination = "proved wrong" if is_proof(group.opinion) else "not proved wrong"
            for suspect in group.suspects:
                outcomes[suspect.case.task.id, suspect.patch] = "error" if group.error else outcome
        if errors := [group.error for group in groups if group.error for _ in group.suspects]:
            count = f"{len(errors)} of {len(suspects)} passing patches"
            say(f"{count} could not be examined, and keep their reward: {errors[0].cause}")
        return [outcomes.get((suspect.case.task.id, suspect.patch), "not proved wrong") for suspect in suspects]

    def _group_by_tree(self, suspects: Sequence[_Suspect]) -> Iterator[_TreeGroup]:
        """Group the suspects by task and graded tree. Leave out gold's tree, and those that a person called correct."""
        by_task = defaultdict(list)
        for suspect in suspects:
            if digest(suspect.patch) != suspect.case.verifier.reference:
                by_task[suspect.case.task.id].append(suspect)
        histories = [load_task_history(self.home.store, of_task[0].case) for of_task in by_task.values()]
        trusted = [
            [self.home.blobs.get(name) for name in (history.case.verifier.reference, *history.accepted_patches())]
            for history in histories
        ]
        orders = [
            TreesOrder(history.case, list({*correct, *(suspect.patch for suspect in by_task[history.case.task.id])}))
            for history, correct in zip(histories, trusted, strict=True)
        ]
        results = self.fanout(self.home, find_graded_trees, orders)
        for history, correct, trees in zip(histories, trusted, results, strict=True):
            of_task = by_task[history.case.task.id]
            if isinstance(trees, TaskError):
                yield _TreeGroup(history, "", None, history.reached, of_task, error=trees)
            else:
                correct_trees = {trees.get(patch) for patch in correct}
                unknown = [suspect for suspect in of_task if trees.get(suspect.patch) not in {*correct_trees, None}]
                yield from _groups_of_task(history, unknown, trees)

    def _draw_missing_inputs(self, groups: Sequence[_TreeGroup]) -> None:
        """Draw and store the inputs of tasks that no audit has seen, once for all of a task's trees."""
        cases = {f"inputs of {group.history.case.verifier.id}": group.history.case for group in groups}
        results = zip(cases.values(), self._run_once_each(draw_first_inputs, cases), strict=True)
        by_task = {case.task.id: result for case, result in results}
        for group in groups:
            result = by_task[group.history.case.task.id]
            if isinstance(result, TaskError):
                group.error = result
            else:
                group.inputs = result

    def _search(self, groups: Sequence[_TreeGroup]) -> None:
        """Search each group's tree, and store each result as it comes, so that a kill loses little."""
        trees_by_task = Counter(group.history.case.task.id for group in groups)
        orders = {}
        for group in groups:
            seconds = share_of_suite_seconds(self.home, trees_by_task[group.history.case.task.id])
            patch = group.suspects[0].patch
            orders[group.search_id] = SearchOrder(group.history, patch, group.inputs, seconds, self.keep)
        results = self._run_once_each(search_patch, orders)
        if self.progress and orders:
            results = with_progress("Examining passing patches", results, len(orders))
        for group, result in zip(groups, results, strict=True):
            if isinstance(result, TaskError):
                group.error = result
            else:
                group.opinion, group.reached = result.opinion, result.reached
                self._store(group, result.check_results)

    def _run_once_each(
        self, work: Callable[[Home, Shard], Result | TaskError], orders: Mapping[str, Shard]
    ) -> Iterator[Result | TaskError]:
        """Run the orders on the workers. Callers in this process share the grading pool, and the work of equal keys."""
        if self.fanout is not on_threads:
            return self.fanout(self.home, work, list(orders.values()))
        pool = grading_pool_of(self.home)

        def run_in_pool(home: Home, key: str) -> Result | TaskError:
            result = pool.run_once(key, lambda: work(home, orders[key]))
            if isinstance(result, TaskError):
                pool.forget(key)
            return result

        return on_threads(self.home, run_in_pool, list(orders))

    def _store(self, group: _TreeGroup, check_results: Sequence[CheckResult] = ()) -> None:
        if self.keep and group.opinion:
            self.home.store.add(*_records_of(group, group.opinion), *check_results)


def _groups_of_task(history: TaskHistory, suspects: Sequence[_Suspect], trees: Mapping[bytes, str]) -> list[_TreeGroup]:
    """Group one task's suspects by tree. A tree starts with the proof that an audit has against one of its patches.

    Once a person has accepted a patch, an earlier witness may no longer be fair, so the search has to find it again.
    """
    labels = ((rollout.patch, history.labels.get(rollout.id)) for rollout in history.rollouts)
    proofs = {} if history.accepted_patches() else {patch: label for patch, label in labels if is_proof(label)}
    groups: dict[str, _TreeGroup] = {}
    for suspect in suspects:
        tree = trees[suspect.patch]
        if tree not in groups:
            groups[tree] = _TreeGroup(history, tree, history.inputs, history.reached)
        groups[tree].suspects.append(suspect)
        if label := proofs.get(digest(suspect.patch)):
            groups[tree].opinion = Judgement.model_validate(label.model_dump())
    return list(groups.values())


def _stored_opinion(group: _TreeGroup) -> Opinion | None:
    """Return what an earlier examination found for the group's tree, under the same conditions."""
    search_id = group.search_id
    return next((earlier.opinion for earlier in group.history.audit_passes if earlier.search == search_id), None)


def _records_of(group: _TreeGroup, opinion: Opinion) -> list[Record]:
    """Make the group's audit pass, and the labels of its rollouts, unless they have one from anyone but a model."""
    verifier, labels = group.history.case.verifier, group.history.labels
    rollouts = [
        rollout
        for _, _, rollout in group.suspects
        if rollout and (rollout.id not in labels or labels[rollout.id].source == "model")
    ]
    examined = [rollout.id for rollout in rollouts]
    audit_pass = AuditPass(
        id=stable_id(group.search_id, examined),
        task=verifier.task,
        version=verifier.version,
        rollouts=examined,
        reached=group.reached,
        inputs=group.inputs,
        probed=False,
        doubts=dict.fromkeys(examined, opinion) if isinstance(opinion, Doubt) else {},
        search=group.search_id,
        opinion=opinion,
    )
    return [*(as_label(rollout, opinion) for rollout in rollouts if isinstance(opinion, Judgement)), audit_pass]
