"""One source's candidates of each kind, in a stable order. What is already decided comes without any work."""

import itertools
from collections.abc import Iterator
from functools import cache, cached_property

from swe_flywheel.environments.candidates.commits import commit_candidate
from swe_flywheel.environments.candidates.model_bugs import proposed_candidates
from swe_flywheel.environments.candidates.synthetic import Bug, Synthesis, bug_groups, combination
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.records import Candidate, Rejected, Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.fetch import Fetched
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.verifiers.baselines.first_run import survey
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.mining.pipeline import AdmissionPipeline, Outcome

_TRIES_PER_TASK = 20


class Supply:
    def __init__(
        self, home: Home, fetched: Fetched, examiner: AdmissionPipeline, proposer: Chat | None, limit: int
    ) -> None:
        self._home, self._fetched, self._examiner, self._proposer = home, fetched, examiner, proposer
        self._source, self._tries = fetched.location.id, limit * _TRIES_PER_TASK
        self.obstacle: Rejected | None = None
        """Why the newest tree gives no synthetic tasks."""

    def offers(self, kind: Kind) -> bool:
        return bool(self._fetched.history) if kind == "commit" else Roles(self._fetched.recipe).python

    def of(self, kind: Kind) -> Iterator[Candidate | Outcome]:
        if kind == "commit":
            yield from self._commits()
            return
        # Earlier tasks come first, so that a new commit does not replace them with others.
        earlier, changes = self._stored(kind), self._home.settings.mining.changes
        yield from (task for task in earlier if kind != "mutation" or task.change in changes)
        known = {task.fingerprint for task in earlier}
        fresh = (one for one in self._synthetic(kind) if not (one and one.fingerprint in known))
        untried = (one for one in fresh if not (one and self._examiner.rejection_of(one.fingerprint)))
        yield from filter(None, itertools.islice(untried, self._tries))

    def _stored(self, kind: Kind) -> list[Task]:
        """Less those with a damaged blob, which are made again."""
        tasks = [task for task in self._home.store.find(Task, source=self._source, kind=kind) if not task.overlays]
        is_whole = cache(self._home.blobs.is_whole)
        return [task for task in tasks if all(map(is_whole, (task.snapshot, task.delta, task.gold_patch)))]

    def _commits(self) -> Iterator[Candidate | Outcome]:
        history, roles = self._fetched.history, survey(self._fetched.recipe, self._fetched.tree, None).roles
        assert history
        tasks = {task.commit: task for task in self._stored("commit")}
        for commit in history.fix_commits(roles, self._home.settings.mining.commits):
            known = tasks.get(commit.hash) or self._examiner.rejection_of(commit.hash)
            yield known or commit_candidate(self._home.blobs, self._source, history, roles, commit)

    def _synthetic(self, kind: Kind) -> Iterator[Candidate | None]:
        if not (synthesis := self._synthesis):
            return
        if kind == "mutation":
            yield from synthesis.mutations(self._home.settings.mining.changes)
        elif kind == "reimplement":
            yield from synthesis.reimplementations()
        elif kind == "combined":
            groups = bug_groups(self._bugs(), across_files=len({site.path for site in synthesis.sites}) > 1)
            yield from (combination(self._home.blobs, group) for group in groups)
        elif self._proposer:
            yield from proposed_candidates(self._home.store, self._proposer, synthesis)

    def _bugs(self) -> Iterator[Bug]:
        """Admitted mutations with a call that shows them. More are admitted as they are needed."""
        mutations = self.of("mutation")
        while batch := list(itertools.islice(mutations, 2 * self._home.settings.worker_count)):
            tasks = [outcome for outcome in self._examiner.decide(batch) if isinstance(outcome, Task)]
            for case in load_cases(self._home.store, tasks):
                shown = [one.call for one in case.verifier.sealed if one.call in case.verifier.statement]
                if shown and case.quarantine is None:
                    self._examiner.stand_on(case.task.snapshot, case.environment, case.verifier.baseline)
                    yield Bug(case.task, shown[0])

    @cached_property
    def _synthesis(self) -> Synthesis | None:
        fetched, blobs = self._fetched, self._home.blobs
        snapshot = store_tree(blobs, fetched.tree)
        baseline = self._examiner.baseline(snapshot, fetched.version, fetched.date)
        if isinstance(baseline, Rejected):
            self.obstacle = baseline
        elif (recording := load_recording(self._home, baseline)).lines:
            return Synthesis(blobs, self._source, snapshot, recording)
        else:
            self.obstacle = Rejected("the tests run none of the source", "no line of it was traced while they ran")
        return None
