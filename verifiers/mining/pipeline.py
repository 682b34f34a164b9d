"""Deciding one source's candidates: each is admitted by a worker within a budget, and its outcome stored as it ends.

Each candidate under way has a thread, which finds its build and waits for its worker. Only the thread that owns the
pipeline stores outcomes. So that the stored tasks don't depend on timing, an admitted candidate is stored only after
those that it could clash with: see `Admission.must_follow`, and the pipeline's `turn`.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from swe_flywheel.environments.candidates.build_trials import BuildTrials
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.candidates.tally import Tally, candidate_name
from swe_flywheel.environments.records import Candidate, CpuCost, Environment, Rejected, Rejection, Source, Task
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.parallel.jobs import in_thread, run_job
from swe_flywheel.infra.parallel.metering import CpuBudgetSpent, metered
from swe_flywheel.infra.progress import activity, say
from swe_flywheel.verifiers.baselines.measurement import BaselineOrder, baseline_id, measure_baseline
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.mining.admission import AdmissionOrder, admit, reject_before_building
from swe_flywheel.verifiers.mining.imported import ImportedSpec
from swe_flywheel.verifiers.mining.outcomes import CandidateOutcome, OutcomeStore, candidate_key
from swe_flywheel.verifiers.records import Baseline


def admit_within_budget(home: Home, order_and_seconds: tuple[AdmissionOrder, float]) -> tuple[Case | Rejected, CpuCost]:
    """Admit a candidate on a worker, with so many CPU seconds for its sandboxes, and return what it cost too."""
    order, seconds = order_and_seconds
    began = time.thread_time()
    with metered(seconds) as meter, suppress(CpuBudgetSpent):
        result = admit(home, order)
    if meter.is_spent:
        budget = home.settings.mining.candidate_seconds
        result = Rejected(RejectionReason.OVER_BUDGET, f"its sandboxes used their {budget} CPU seconds")
    return result, CpuCost(sandboxes=meter.seconds, host=time.thread_time() - began)


@dataclass(eq=False)
class Admission:
    """One candidate on its way to a stored outcome."""

    candidate: Candidate
    cost: CpuCost = field(default_factory=CpuCost)
    case: Case | None = None
    """Set once it has passed, which may be before it can be stored."""
    outcome: CandidateOutcome | None = None

    def must_follow(self, earlier: "Admission") -> bool:
        """Tell whether this candidate's task may be stored only after the outcome of one that was started before it.

        Of two with the same change or code, the first decides the other's split or makes it a duplicate. Synthetic
        tasks keep their order, because mining again reads them back in it.
        """
        this, other = self.candidate, earlier.candidate
        if this.fingerprint == other.fingerprint or (this.code == other.code and this.focus != other.focus):
            return True
        return not this.is_historical and this.kind == other.kind


class AdmissionPipeline:
    """Turns the candidates of one source into stored tasks and rejections. None is decided twice."""

    def __init__(
        self,
        home: Home,
        fanout: Fanout,
        fetched: FetchedSource,
        source: Source,
        editor: Chat | None,
        turn: Future[Any] | None = None,
    ) -> None:
        """`editor` is a model that rewrites the statements. No task is stored until `turn` is done."""
        self._home = home
        self._fanout = fanout
        self._source = source
        self._turn = turn
        self._builds = BuildTrials(home, fanout, fetched.location)
        self._shared_baselines: dict[str, tuple[Environment, Baseline]] = {}
        self._unstored: dict[str, Admission] = {}
        """By `candidate_key`, in the order in which they were started."""
        self._running: dict[Future[Case | Rejected], Admission] = {}
        self.outcomes = OutcomeStore(home, fetched, source, editor)
        self.tally = Tally(source.repository)

    @property
    def log(self) -> str | None:
        """A blob of the output of the first build that was needed."""
        return self._builds.log

    @property
    def has_idle_worker(self) -> bool:
        """Whether fewer candidates are running than there are workers."""
        return len(self._running) < self._home.settings.worker_count

    def prepare_baseline(self, snapshot: str, version: str | None, date: str) -> Baseline | Rejected:
        """Build a gold tree and measure its baseline, for the synthetic candidates that will start from it."""

        def measure(environment: Environment) -> Baseline | Rejected:
            stored = self._home.store.get(Baseline, baseline_id(environment, snapshot))
            subject = f"the whole suite of {self._source.repository}"
            if not stored:
                say(f"Measuring {subject}, for synthetic tasks")
            order = BaselineOrder(environment, snapshot, stored)
            baseline = run_job(self._home, self._fanout, f"measuring {subject}", measure_baseline, order)
            if isinstance(baseline, Baseline):
                self._home.store.add(baseline)
                self.share_baseline(snapshot, environment, baseline)
            return baseline

        builds = self._builds.orders(snapshot, version, date)
        measuring: Future[Baseline | Rejected] = in_thread(lambda: self._builds.try_each(builds, measure))
        while not measuring.done():
            self.wait(measuring)
        return measuring.result()

    def share_baseline(self, snapshot: str, environment: Environment, baseline: Baseline) -> None:
        """Admit the synthetic candidates of a gold tree with this environment and baseline, unless it has some."""
        self._shared_baselines.setdefault(snapshot, (environment, baseline))

    def decide(
        self, candidates: Iterable[Candidate], imported: Mapping[Candidate, ImportedSpec] | None = None
    ) -> Iterator[CandidateOutcome]:
        """Yield the outcome of each candidate, in order. `imported` has what each came with."""
        lookahead = Lookahead(self, iter(candidates), imported=imported)
        while outcome := lookahead.take():
            yield outcome

    def start(self, candidate: Candidate, imported: ImportedSpec) -> Admission:
        """Begin to admit a candidate, unless it is under way, has a stored outcome or is ruled out by its files."""
        if under_way := self._unstored.get(candidate_key(candidate)):
            return under_way
        if stored := self.outcomes.stored_outcome(candidate):
            return Admission(candidate, outcome=stored)
        admission = Admission(candidate)

        def attempt(environment: Environment, baseline: Baseline | None = None) -> Case | Rejected:
            order = AdmissionOrder(
                candidate=candidate, source=self._source, environment=environment, baseline=baseline, imported=imported
            )
            seconds_left = self._home.settings.mining.candidate_seconds - admission.cost.sandboxes
            label = f"admitting {candidate_name(candidate)} of {self._source.repository}"
            result, cost = run_job(self._home, self._fanout, label, admit_within_budget, (order, seconds_left))
            admission.cost += cost
            return result

        running: Future[Case | Rejected]
        if candidate.is_historical:
            began = time.thread_time()
            builds = self._builds.orders(candidate.snapshot, candidate.version, candidate.date)
            rejection = reject_before_building(self._home, candidate, builds[0].recipe)
            admission.cost += CpuCost(host=time.thread_time() - began)
            if rejection:
                return Admission(candidate, outcome=self.reject(candidate, rejection, admission.cost))
            running = in_thread(lambda: self._builds.try_each(builds, attempt))
        else:
            shared = self._shared_baselines[candidate.snapshot]
            running = in_thread(lambda: attempt(*shared))
        self._unstored[candidate_key(candidate)] = self._running[running] = admission
        return admission

    def reject(self, candidate: Candidate, cause: Rejected, cost: CpuCost | None = None) -> Rejection:
        """Store a candidate's rejection, and show it."""
        rejection = self.outcomes.reject(candidate, cause, cost)
        self.tally.rejected(candidate, cause, cost)
        return rejection

    def wait(self, *others: Future[Any]) -> None:
        """Wait until a candidate ends, the turn comes or one of `others` is done, and then `collect`."""
        awaited: list[Future[Any]] = [*self._running, *others]
        if self._turn and not awaited:
            with activity(f"{self._source.repository} waits for the sources before it"):
                wait([self._turn])
        else:
            wait([*awaited, *filter(None, [self._turn])], return_when=FIRST_COMPLETED)
        self.collect()

    def wait_for_turn(self) -> None:
        """Wait until the sources before this one have ended."""
        while self._turn:
            self.wait()

    def collect(self) -> None:
        """Show and store the candidates that have ended. Raise what one of them raised."""
        for running in [running for running in self._running if running.done()]:
            admission = self._running.pop(running)
            result = running.result()
            if isinstance(result, Rejected):
                self._close(admission, self.reject(admission.candidate, result, admission.cost))
            else:
                admission.case = result
                self.tally.admitted(admission.candidate, admission.cost)
        if self._turn and self._turn.done():
            turn, self._turn = self._turn, None
            if turn.exception():  # The earlier sources are not whole, so this one's tasks must not go before theirs.
                self._unstored.clear()
                self._running.clear()
                turn.result()
        if not self._turn:
            self._store_tasks()

    def finish(self) -> None:
        """Wait for the candidates that are still running, and store them as spares. Their errors no longer matter."""
        while self._running or (self._turn and self._unstored):
            with suppress(Exception):
                self.wait()

    def _store_tasks(self) -> None:
        """Store each admitted candidate that need not wait for an earlier one."""
        earlier: list[Admission] = []
        for admission in list(self._unstored.values()):
            if admission.case is None or any(map(admission.must_follow, earlier)):
                earlier.append(admission)
                continue
            candidate = admission.candidate
            stored_meanwhile = self.outcomes.stored_outcome(candidate)
            outcome = stored_meanwhile or self.outcomes.store_task(candidate, admission.case, admission.cost)
            if isinstance(outcome, Rejection):
                self.tally.rejected(candidate, Rejected(outcome.reason, outcome.detail), admission.cost)
            self._close(admission, outcome)

    def _close(self, admission: Admission, outcome: CandidateOutcome) -> None:
        admission.outcome = outcome
        del self._unstored[candidate_key(admission.candidate)]


class Lookahead:
    """Gives the outcomes of a stream of candidates in order, and keeps the workers busy with those that come next."""

    def __init__(
        self,
        pipeline: AdmissionPipeline,
        items: Iterator[Candidate | CandidateOutcome],
        is_surplus: Callable[[Candidate], bool] = lambda _: False,
        imported: Mapping[Candidate, ImportedSpec] | None = None,
    ) -> None:
        """A candidate is skipped if it `is_surplus` when its turn comes, and is not started early while it is."""
        self._pipeline = pipeline
        self._items = items
        self._is_surplus = is_surplus
        self._imported = imported or {}
        self._drawn = deque[Admission | Candidate | Rejection]()
        """A bare candidate has not been started."""
        self._is_exhausted = False

    def take(self, wanted: float = float("inf")) -> CandidateOutcome | None:
        """Return the next outcome, or None after the last. No more are started once `wanted` tasks are waiting."""
        while self._drawn or not self._is_exhausted:
            self._pipeline.collect()
            if outcome := self._take_if_decided():
                return outcome
            if self._should_draw(wanted):
                self._draw()
            elif self._drawn or not self._is_exhausted:
                self._pipeline.wait()
        return None

    def _take_if_decided(self) -> CandidateOutcome | None:
        """Remove the first item and return its outcome, if it has one. Surplus ones before it are dropped."""
        while self._drawn:
            first = self._drawn.popleft()
            if isinstance(first, Rejection):
                return first
            if self._is_surplus(first.candidate if isinstance(first, Admission) else first):
                continue
            admission = first if isinstance(first, Admission) else self._start(first)
            if admission.outcome is None:
                self._drawn.appendleft(admission)
            return admission.outcome
        return None

    def _should_draw(self, wanted: float) -> bool:
        if self._is_exhausted or not self._pipeline.has_idle_worker:
            return False
        admissions = (item for item in self._drawn if isinstance(item, Admission))
        return sum(bool(item.case or isinstance(item.outcome, Task)) for item in admissions) < wanted

    def _draw(self) -> None:
        item = next(self._items, None)
        if item is None:
            self._is_exhausted = True
        elif isinstance(item, Task):
            self._drawn.append(Admission(item, outcome=item))
        elif isinstance(item, Rejection) or self._is_surplus(item):
            self._drawn.append(item)
        else:
            self._drawn.append(self._start(item))

    def _start(self, candidate: Candidate) -> Admission:
        return self._pipeline.start(candidate, self._imported.get(candidate, ImportedSpec()))
