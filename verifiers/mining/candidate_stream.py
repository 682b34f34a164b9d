"""One source's candidates of each kind, in a stable order."""

import itertools
from collections.abc import Iterator
from functools import cache

from swe_flywheel.environments.candidates.combined_bugs import Bug, combine_bugs, group_bugs
from swe_flywheel.environments.candidates.commits import commit_candidate
from swe_flywheel.environments.candidates.model_bugs import proposed_candidates
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.candidates.synthetic import Synthesiser
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.records import Candidate, Rejected, Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.verifiers.baselines.first_run import survey_suite
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.mining.outcomes import CandidateOutcome, has_whole_blobs
from swe_flywheel.verifiers.mining.pipeline import AdmissionPipeline, Lookahead

_TRIES_PER_TASK = 20
"""How many new synthetic candidates of a kind are tried for each task that is asked for."""
_MUTATIONS_PER_BUG = 6
"""How many mutations may be admitted for each that can be part of a combined task."""


class CandidateStreams:
    """Makes a source's candidates lazily. Where one has a stored outcome, that comes in its place at no cost."""

    def __init__(
        self, home: Home, fetched: FetchedSource, pipeline: AdmissionPipeline, proposer: Chat | None, limit: int
    ) -> None:
        """`proposer` is a model that writes bugs, and `limit` is the number of tasks that are asked for."""
        self._home = home
        self._fetched = fetched
        self._pipeline = pipeline
        self._outcomes = pipeline.outcomes
        self._proposer = proposer
        self._synthesiser = cache(self._make_synthesiser)
        self._source = fetched.location.id
        self._most_tries = limit * _TRIES_PER_TASK
        self.obstacle: Rejected | None = None
        """Why the newest tree gives no synthetic tasks, once that has been tried."""

    def offers(self, kind: Kind) -> bool:
        """Tell whether the source can give tasks of this kind at all."""
        if kind == "commit":
            return self._fetched.history is not None
        recipe = self._fetched.recipe
        return Roles(recipe).language.can_parse and supports(recipe, Feature.RECORDING)

    def stream(self, kind: Kind) -> Iterator[Candidate | CandidateOutcome]:
        """Return the candidates of one kind. Nothing is read or built until the first is taken."""
        return self._commits() if kind == "commit" else self._synthetic(kind)

    def _commits(self) -> Iterator[Candidate | CandidateOutcome]:
        """Yield the commits that change source and tests, the newest first."""
        history = self._fetched.history
        assert history
        roles = survey_suite(self._fetched.recipe, self._fetched.tree, None).roles
        tasks = {task.commit: task for task in self._stored_tasks("commit")}
        for commit in history.fix_commits(roles, self._home.settings.mining.commits):
            outcome = tasks.get(commit.hash) or self._outcomes.stored_rejection(commit.hash)
            yield outcome or commit_candidate(self._home.blobs, self._source, history, roles, commit)

    def _synthetic(self, kind: Kind) -> Iterator[Candidate]:
        """Yield the stored tasks of a synthetic kind, and then new candidates from the newest tree.

        The stored ones come first, so that a new commit does not replace them with others.
        """
        stored = self._stored_tasks(kind)
        yield from (task for task in stored if kind != "mutation" or task.change in self._home.settings.mining.changes)
        admitted = {task.fingerprint for task in stored}

        def is_decided(candidate: Candidate) -> bool:
            return candidate.fingerprint in admitted or bool(self._outcomes.stored_rejection(candidate.fingerprint))

        tries = (candidate for candidate in self._synthesise(kind) if candidate is None or not is_decided(candidate))
        yield from filter(None, itertools.islice(tries, self._most_tries))

    def _stored_tasks(self, kind: Kind) -> list[Task]:
        """List the source's tasks of a kind that have no overlays. Those with a damaged blob are left to be remade."""
        is_whole = cache(self._home.blobs.is_intact)
        tasks = self._home.store.find(Task, source=self._source, kind=kind)
        return [task for task in tasks if not task.overlays and has_whole_blobs(task, is_whole)]

    def _synthesise(self, kind: Kind) -> Iterator[Candidate | None]:
        """Yield all candidates of a kind that the newest tree gives, and None for each useless reply of a model."""
        synthesiser = self._synthesiser()
        if synthesiser is None:
            return
        if kind == "mutation":
            yield from synthesiser.mutations(self._home.settings.mining.changes)
        elif kind == "reimplement":
            yield from synthesiser.reimplementations()
        elif kind == "combined":
            has_several_files = len({site.path for site in synthesiser.sites}) > 1
            for group in group_bugs(self._admitted_bugs(), across_files=has_several_files):
                yield combine_bugs(self._home.blobs, group)
        elif self._proposer:
            yield from proposed_candidates(self._home.store, self._proposer, synthesiser)

    def _admitted_bugs(self) -> Iterator[Bug]:
        """Yield the admitted mutations whose statement shows a sealed call. More are admitted as they are needed.

        It ends if few do, as in a server or a framework, where each would cost many runs of the tests.
        """
        mutations = Lookahead(self._pipeline, self.stream("mutation"))
        patience = _MUTATIONS_PER_BUG
        while patience and (outcome := mutations.take(wanted=self._home.settings.worker_count)):
            if isinstance(outcome, Task):
                patience -= 1
                (case,) = load_cases(self._home.store, [outcome])
                shown_calls = [check.call for check in case.verifier.sealed if check.call in case.verifier.statement]
                if shown_calls and case.quarantine is None:
                    patience += _MUTATIONS_PER_BUG
                    self._pipeline.share_baseline(case.task.snapshot, case.environment, case.verifier.baseline)
                    yield Bug(case.task, shown_calls[0])

    def _make_synthesiser(self) -> Synthesiser | None:
        """Build and measure the newest tree, and make its synthesiser. Return None if there is an `obstacle`."""
        snapshot = store_tree(self._home.blobs, self._fetched.tree)
        baseline = self._pipeline.prepare_baseline(snapshot, self._fetched.version, self._fetched.date)
        if isinstance(baseline, Rejected):
            self.obstacle = baseline
            return None
        recording = load_recording(self._home, baseline)
        if not recording.lines:
            self.obstacle = Rejected(RejectionReason.NO_COVERAGE, "no line of it was traced while they ran")
            return None
        return Synthesiser(self._home.blobs, self._source, snapshot, recording)
