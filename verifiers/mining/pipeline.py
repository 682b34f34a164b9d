"""Deciding one source's candidates: finding a build for each, having a worker admit it, and storing the outcome."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from swe_flywheel.environments.builds.builder import BuildError
from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.records import (
    BadBuild,
    BuildOrder,
    Candidate,
    Environment,
    Rejected,
    Rejection,
    Retry,
    Source,
    Task,
)
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.environments.statements.model_rewrite import rewrite_statement
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, Shard
from swe_flywheel.infra.text import one_line, without_credentials
from swe_flywheel.verifiers.baselines.measurement import BaselineOrder, baseline_id, measure_baseline
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.mining.admission import AdmissionOrder, admit, reject_before_building
from swe_flywheel.verifiers.mining.imported import ImportedSpec
from swe_flywheel.verifiers.records import Baseline

T = TypeVar("T")
CandidateOutcome = Task | Rejection
"""What the store holds for a candidate that has been decided."""


class AdmissionPipeline:
    """Turns the candidates of one source into stored tasks and rejections. None is decided twice."""

    def __init__(self, home: Home, fanout: Fanout, fetched: FetchedSource, source: Source, editor: Chat | None) -> None:
        """`editor` is a model that rewrites the statements."""
        self._home = home
        self._fanout = fanout
        self._source = source
        self._editor = editor
        self._provisioner = Provisioner(home, fanout, fetched.location.settings.recipe)
        self._shared_baselines: dict[str, tuple[Environment, Baseline]] = {}
        same_project = (other.id for other in home.store.find(Source) if other.repository == source.repository)
        self._sources_of_project = {source.id, *same_project}
        self._settings_hash = _settings_hash(home, fetched)
        self.log: str | None = None
        """A blob of the output of the first build that was needed."""

    def prepare_baseline(self, snapshot: str, version: str | None, date: str) -> Baseline | Rejected:
        """Build a gold tree and measure its baseline, for the synthetic candidates that will start from it."""

        def make_order(_index: int, environment: Environment) -> BaselineOrder:
            stored = self._home.store.get(Baseline, baseline_id(environment, snapshot))
            return BaselineOrder(environment, snapshot, stored)

        builds = self._provisioner.orders(snapshot, version, date)
        ((_, environment, result),) = self._try_builds({0: builds}, measure_baseline, make_order)
        if environment and isinstance(result, Baseline):
            self._home.store.add(result)
            self.share_baseline(snapshot, environment, result)
        return result

    def share_baseline(self, snapshot: str, environment: Environment, baseline: Baseline) -> None:
        """Admit the synthetic candidates of a gold tree with this environment and baseline, unless it has some."""
        self._shared_baselines.setdefault(snapshot, (environment, baseline))

    def decide(
        self, batch: Sequence[Candidate | CandidateOutcome], imported: Mapping[str, ImportedSpec] | None = None
    ) -> list[CandidateOutcome]:
        """Return the outcome of each item, in order. Only candidates that have no stored outcome are run.

        `imported` has what imported tasks came with, by their fingerprints.
        """
        outcomes: dict[int, CandidateOutcome] = {}
        undecided: dict[int, Candidate] = {}
        for index, item in enumerate(batch):
            if isinstance(item, CandidateOutcome):
                outcomes[index] = item
            elif stored := self._stored_outcome(item):
                outcomes[index] = stored
            else:
                undecided[index] = item
        for index, result in self._admit_all(undecided, imported or {}):
            if isinstance(result, Rejected):
                outcomes[index] = self.reject(undecided[index], result)
            else:
                outcomes[index] = self._store_task(undecided[index], result)
        return [outcomes[index] for index in range(len(batch))]

    def stored_rejection(self, key: str) -> Rejection | None:
        """Look up a lasting rejection under the present settings, by a commit's hash or a candidate's fingerprint."""
        return self._home.store.get(Rejection, stable_id(self._settings_hash, key))

    def reject(self, candidate: Candidate, cause: Rejected) -> Rejection:
        """Store a candidate's rejection. One that is not lasting gets an id that `stored_rejection` does not find."""
        lasting_id = stable_id(self._settings_hash, _rejection_key(candidate))
        rejection = Rejection(
            id=lasting_id if cause.lasting else f"{lasting_id}/{cause.reason}",
            source=self._source.id,
            kind=candidate.kind,
            commit=candidate.commit,
            focus=candidate.focus,
            fingerprint=candidate.fingerprint,
            reason=cause.reason,
            detail=one_line(cause.detail, 1000),
        )
        self._home.store.add(rejection)
        return rejection

    def _stored_outcome(self, candidate: Candidate) -> CandidateOutcome | None:
        """Find the candidate's own task or rejection. If another task of the project has its change, reject it."""
        for task in self._home.store.find(Task, fingerprint=candidate.fingerprint):
            is_of_project = task.source in self._sources_of_project or task.snapshot == candidate.snapshot
            if task.overlays or not is_of_project:
                continue
            if not self._is_task_of(candidate, task):
                return self.reject(candidate, Rejected(RejectionReason.DUPLICATE, f"the same change as {task.id}"))
            # Admitting it again writes the damaged blobs again.
            return task if has_whole_blobs(task, self._home.blobs.is_intact) else None
        return self.stored_rejection(_rejection_key(candidate))

    def _is_task_of(self, candidate: Candidate, task: Task) -> bool:
        """Tell whether a task with the candidate's change is the candidate itself, and not a second commit of it."""
        if _is_imported(candidate):
            return task.snapshot == candidate.snapshot
        return task.commit == candidate.commit or task.source != self._source.id

    def _admit_all(
        self, candidates: dict[int, Candidate], imported: Mapping[str, ImportedSpec]
    ) -> Iterator[tuple[int, Case | Rejected]]:
        """Have workers admit the candidates, and yield each result with its candidate's index.

        Synthetic candidates share the build and the baseline of their gold tree. A commit needs its own.
        """

        def make_order(index: int, environment: Environment, baseline: Baseline | None = None) -> AdmissionOrder:
            return AdmissionOrder(
                candidate=candidates[index],
                source=self._source,
                environment=environment,
                baseline=baseline,
                imported=imported.get(candidates[index].fingerprint, ImportedSpec()),
            )

        synthetic = [index for index, candidate in candidates.items() if not candidate.is_historical]
        orders = [make_order(index, *self._shared_baselines[candidates[index].snapshot]) for index in synthetic]
        yield from zip(synthetic, self._fanout(self._home, admit, orders), strict=True)

        builds_by_index = {}
        for index, candidate in candidates.items():
            if candidate.is_historical:
                builds = self._provisioner.orders(candidate.snapshot, candidate.version, candidate.date)
                if rejection := reject_before_building(self._home, candidate, builds[0].recipe):
                    yield index, rejection
                else:
                    builds_by_index[index] = builds
        for index, _, result in self._try_builds(builds_by_index, admit, make_order):
            yield index, result

    def _try_builds(
        self,
        builds_by_index: dict[int, list[BuildOrder]],
        work: Callable[[Home, Shard], T | Rejected],
        make_order: Callable[[int, Environment], Shard],
    ) -> Iterator[tuple[int, Environment | None, T | Rejected]]:
        """Do each piece of work in one of its builds after another, until it gives a result that is no `BadBuild`.

        Yield its index, that build and the result. If the tests lacked modules, the same build is first tried again
        with them. If no build will do, the rejection is from the first that ran tests, or else the first that failed.
        """
        bad_builds: dict[int, Rejected] = {}
        failed_builds: dict[int, Rejected] = {}
        while builds_by_index:
            current, builds_by_index = builds_by_index, {}
            provided = self._provisioner.provide([builds[0] for builds in current.values()])
            environments = dict(zip(current, provided, strict=True))
            orders = [make_order(i, built) for i, built in environments.items() if isinstance(built, Environment)]
            results = self._fanout(self._home, work, orders)
            for index, environment in environments.items():
                self.log = self.log or environment.log
                remaining = current[index][1:]
                if isinstance(environment, BuildError):
                    rejection = Rejected(RejectionReason.BUILD_FAILED, environment.cause, environment.lasting)
                    failed_builds.setdefault(index, rejection)
                else:
                    result = next(results)
                    if not isinstance(result, BadBuild):
                        yield index, environment, result
                        continue
                    if result.missing:
                        remaining = [self._provisioner.repaired(build, result.missing) for build in current[index]]
                    else:
                        bad_builds.setdefault(index, result)
                if remaining:
                    builds_by_index[index] = remaining
                else:
                    yield index, None, bad_builds.get(index) or failed_builds[index]

    def _store_task(self, candidate: Candidate, case: Case) -> CandidateOutcome:
        """Store an admitted task, unless it would put the same code or change into two splits.

        A task of a source that is split by function moves to the split that has its code, unless it has several bugs.
        """
        store = self._home.store
        task, verifier = case.task, case.verifier
        relatives = [*store.find(Task, code=task.code), *store.find(Task, fingerprint=task.fingerprint)]
        splits = {relative.split for relative in relatives}
        if splits - {task.split}:
            if not task.leaky or task.leads or len(splits) > 1:
                return self.reject(candidate, Rejected(RejectionReason.IN_ANOTHER_SPLIT, relatives[0].id))
            task = task.but(split=splits.pop())
        if self._editor:
            statement = rewrite_statement(store, self._editor, verifier.statement, case.leak_detector(self._home))
            verifier = verifier.but(statement=statement)
        store.add(self._source, task, verifier)
        return store.require(Task, task.id)


def has_whole_blobs(task: Task, is_whole: Callable[[str], bool]) -> bool:
    """Tell whether the blobs of a task's trees and gold patch are undamaged, by the check `is_whole`."""
    return all(map(is_whole, (task.snapshot, task.delta, task.gold_patch)))


def _is_imported(candidate: Candidate) -> bool:
    """Tell whether a candidate is a real fix from another tool's row, which names no commit of its own."""
    return candidate.is_historical and not candidate.commit


def _rejection_key(candidate: Candidate) -> str:
    """Return what identifies a candidate among the stored rejections."""
    if _is_imported(candidate):
        # A fingerprint leaves the tests out, and an imported row may come again with other tests.
        return candidate.fingerprint + candidate.snapshot
    return candidate.commit or candidate.fingerprint


def _settings_hash(home: Home, fetched: FetchedSource) -> str:
    """Hash what a rejection may depend on, so that another recipe, index or limit, or a retry, gives a new try."""
    settings, location = home.settings, fetched.location
    recipe = location.settings.recipe
    return stable_id(
        location.id,
        recipe.model_dump(),
        recipe.dockerfile and fetched.recipe.dockerfile,
        settings.sandbox.model_dump(exclude={"backend"}),
        without_credentials(settings.build.model_dump_json()),
        settings.mining.max_fix_lines,
        len(home.store.find(Retry, source=location.id)),
    )
