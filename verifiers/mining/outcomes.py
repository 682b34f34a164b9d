"""The stored outcomes of one source's candidates: looking them up, and storing new tasks and rejections."""

from collections.abc import Callable

from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.files.trees import is_same_tree
from swe_flywheel.environments.records import Candidate, CpuCost, Rejected, Rejection, Retry, Source, Task
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.environments.statements.revision import StatementReviser
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import one_line, without_credentials
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Verifier

CandidateOutcome = Task | Rejection
"""What the store holds for a candidate that has been decided."""


class OutcomeStore:
    """Reads and writes what became of one source's candidates, so that none is decided twice."""

    def __init__(self, home: Home, fetched: FetchedSource, source: Source, editor: Chat | None) -> None:
        """`editor` is a model that rewrites the statements."""
        self._home = home
        self._source = source
        self._reviser = StatementReviser(home, fetched, editor)
        self._settings_hash = _settings_hash(home, fetched)

    def stored_rejection(self, key: str) -> Rejection | None:
        """Look up a lasting rejection under the present settings, by a commit's hash or a candidate's fingerprint."""
        return self._home.store.get(Rejection, stable_id(self._settings_hash, key))

    def reject(self, candidate: Candidate, cause: Rejected, cost: CpuCost | None = None) -> Rejection:
        """Store a candidate's rejection. One that is not lasting gets an id that `stored_rejection` does not find."""
        lasting_id = stable_id(self._settings_hash, candidate_key(candidate))
        rejection = Rejection(
            id=lasting_id if cause.lasting else f"{lasting_id}/{cause.reason}",
            source=self._source.id,
            kind=candidate.kind,
            commit=candidate.commit,
            focus=candidate.focus,
            fingerprint=candidate.fingerprint,
            reason=cause.reason,
            detail=one_line(cause.detail, 1000),
            cost=cost,
        )
        self._home.store.add(rejection)
        return rejection

    def stored_outcome(self, candidate: Candidate) -> CandidateOutcome | None:
        """Find the candidate's own task or rejection. If another task of the project has its change, reject it."""
        for task in self._home.store.find(Task, fingerprint=candidate.fingerprint):
            has_same_tree = is_same_tree(self._home.blobs, task.snapshot, candidate.snapshot)
            if task.overlays or not (has_same_tree or self._is_of_project(task)):
                continue
            if not self._is_task_of(candidate, task):
                return self.reject(candidate, Rejected(RejectionReason.DUPLICATE, f"the same change as {task.id}"))
            # Admitting it again writes the damaged blobs again.
            return task if has_whole_blobs(task, self._home.blobs.is_intact) else None
        return self.stored_rejection(candidate_key(candidate))

    def _is_of_project(self, task: Task) -> bool:
        source = self._home.store.get(Source, task.source)
        return source is not None and source.repository == self._source.repository

    def _is_task_of(self, candidate: Candidate, task: Task) -> bool:
        """Tell whether a task with the candidate's change is the candidate itself, and not a second commit of it."""
        if _is_imported(candidate):
            return is_same_tree(self._home.blobs, task.snapshot, candidate.snapshot)
        return task.commit == candidate.commit or task.source != self._source.id

    def store_task(self, candidate: Candidate, case: Case, cost: CpuCost) -> CandidateOutcome:
        """Store an admitted task, unless it would put the same code or change into two splits.

        A task of a source that is split by function moves to the split that has its code, unless it has several bugs.
        """
        store = self._home.store
        task = case.task.but(cost=cost)
        relatives = [*store.find(Task, code=task.code), *store.find(Task, fingerprint=task.fingerprint)]
        splits = {relative.split for relative in relatives}
        if splits - {task.split}:
            if not task.leaky or task.leads or len(splits) > 1:
                return self.reject(candidate, Rejected(RejectionReason.IN_ANOTHER_SPLIT, relatives[0].id), cost)
            task = task.but(split=splits.pop())
        store.add(self._source, task, self._revised_verifier(case))
        return store.require(Task, task.id)

    def _revised_verifier(self, case: Case) -> Verifier:
        """Return a task's first verifier, with its statement as a linked issue or a model makes it."""
        verifier = case.verifier
        statement = self._reviser.revise(case.task, verifier.statement, case.roles(self._home), verifier.fail_to_pass)
        return verifier.but(statement=statement)


def has_whole_blobs(task: Task, is_whole: Callable[[str], bool]) -> bool:
    """Tell whether the blobs of a task's trees and gold patch are undamaged, by the check `is_whole`."""
    return all(map(is_whole, (task.snapshot, task.delta, task.gold_patch)))


def _is_imported(candidate: Candidate) -> bool:
    """Tell whether a candidate is a real fix from another tool's row, which names no commit of its own."""
    return candidate.is_historical and not candidate.commit


def candidate_key(candidate: Candidate) -> str:
    """Return what identifies a candidate among those of its source."""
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
        settings.mining.model_dump(include={"max_fix_lines", "candidate_seconds", "scope_seconds"}),
        len(home.store.find(Retry, source=location.id)),
    )
