"""The mining stage: it takes sources, adds their admitted tasks to a set, and stores a reason for every rejection."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from swe_flywheel.environments.builds.builder import BuildError
from swe_flywheel.environments.candidates.rejections import RejectionReason, advice_for
from swe_flywheel.environments.records import Member, MiningAttempt, Rejected, Source, Task
from swe_flywheel.environments.sets.membership import check_set_name, member_record
from swe_flywheel.environments.sets.splits import source_split
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation
from swe_flywheel.environments.sources.mining_log import record_attempt
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.parallel.jobs import SharedFanout, in_thread
from swe_flywheel.infra.progress import progress_bar, say
from swe_flywheel.infra.settings.sections import MAX_OVERLAYS
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.baselines.lost_tests import load_lost_tests
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.mining.add_overlays import OverlayOrder, add_overlays
from swe_flywheel.verifiers.mining.candidate_stream import CandidateStreams
from swe_flywheel.verifiers.mining.pipeline import AdmissionPipeline
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.result import MiningOutcome
from swe_flywheel.verifiers.mining.selection import TaskSelector


def mine(
    home: Home, fanout: Fanout, sources: Sequence[FetchedSource], request: MiningRequest, chat: Chat | None = None
) -> MiningOutcome:
    """Mine each source into the requested set. A source that fails is skipped, and raises only if no task was mined.

    `chat` is a model that proposes bugs and, if the settings say so, rewrites statements.
    """
    members = home.store.find(Member, set=check_set_name(request.set))[: request.members]
    existing = home.store.find(Task, id=[record.task for record in members])
    repositories = {source.repository for source in home.store.find(Source, id={task.source for task in existing})}
    repositories |= {fetched.location.repository for fetched in sources}
    shared = SharedFanout(fanout, home.settings.worker_count)
    miners = [
        _Miner(home, fanout, shared, fetched, request, chat, existing, alone=len(repositories) == 1)
        for fetched in sources
    ]
    # More sources than workers, since some wait for their turn. A model that proposes bugs serves one at a time.
    at_once = 1 if "proposed" in request.kinds else 2 * home.settings.worker_count - 1
    _mine_together(miners, shared, at_once)
    outcome = MiningOutcome()
    for miner in miners:
        outcome.include(miner.outcome)
    errors = [miner.error for miner in miners if miner.error]
    if errors and not (outcome.tasks or request.more):
        raise errors[0]
    for error in errors:
        say(f"Skipped {error}")
    return outcome


def _mine_together(miners: Sequence["_Miner"], shared: SharedFanout, at_once: int) -> None:
    """Run the miners, `at_once` at a time, with the tasks and splits that they would give one after another.

    Of two sources with the same code, the earlier one keeps it. So a source builds and admits beside the earlier
    ones, but stores its tasks only when its turn comes: when they have all ended.
    """
    threads: list[Future[None]] = []
    try:
        for index, miner in enumerate(miners):
            if index >= at_once:
                threads[index - at_once].result()
            threads.append(in_thread(partial(miner.mine, turn=threads[-1] if threads else None)))
        for thread in threads:
            thread.result()
    except BaseException:
        shared.close()
        for miner, thread in zip(miners, threads, strict=False):
            if not thread.done() or thread.exception():
                miner.record(finished=False)  # Again, for the build's log.
        raise


def source_record(home: Home, fetched: FetchedSource, alone: bool) -> Source:
    """Return a source's stored record, or make one with its split. `alone` says that its set has no other project."""
    location = fetched.location
    split = location.settings.split or source_split(location.repository, alone)
    source = home.store.get(Source, location.id)
    if source is None:
        return Source(id=location.id, location=location.public_address, repository=location.repository, split=split)
    if location.settings.split and source.split != split:
        say(f"{location.public_address} keeps the split that it was first given ({source.split}).")
    return source


class _Miner:
    """Mines one source. It leaves an `outcome`, and an `error` if the source failed."""

    def __init__(
        self,
        home: Home,
        fanout: Fanout,
        shared: SharedFanout,
        fetched: FetchedSource,
        request: MiningRequest,
        chat: Chat | None,
        existing: Sequence[Task],
        alone: bool,
    ) -> None:
        """`shared` is `fanout` for single jobs, and `existing` are the tasks that the set had before."""
        self._home = home
        self._fanout = fanout
        self._shared = shared
        self._fetched = fetched
        self._request = request
        self._chat = chat
        self._existing = {task.id: task for task in existing}
        self._alone = alone
        self._pipeline: AdmissionPipeline | None = None
        self.outcome = MiningOutcome()
        self.error: FlywheelError | None = None

    def mine(self, turn: Future[Any] | None) -> None:
        """Mine the source, and record the attempt as it starts and as it ends. It ends no earlier than `turn`."""
        home, fetched, address = self._home, self._fetched, self._fetched.location.public_address
        editor = self._chat if home.settings.assistant.rewrite_statements else None
        failure = None
        say(f"Mining {address}")
        self.record(finished=False)
        try:
            source = source_record(home, fetched, self._alone)
            self._pipeline = AdmissionPipeline(home, self._shared, fetched, source, editor, turn)
            self._add_tasks(self._pipeline)
        except FlywheelError as error:
            failure = str(error)
            self.error = type(error)(f"{address}: {failure}")
            self.outcome.failed_sources[address] = failure
        self._shared.require_open()
        for path, fate in self.record(finished=True, failure=failure).credentials.items():
            self.outcome.credentials.append({"source": address, "path": path, "fate": fate})
        if turn:
            turn.result()

    def record(self, finished: bool, failure: str | None = None) -> MiningAttempt:
        """Store how the attempt stands."""
        fetched, request = self._fetched, self._request.model_dump()
        log = self._pipeline.log if self._pipeline else None
        return record_attempt(self._home.store, fetched.location, request, fetched, failure, log, finished)

    def _add_tasks(self, pipeline: AdmissionPipeline) -> None:
        """Choose the source's tasks, give them their overlays, and add them to the set and to the outcome."""
        home, location = self._home, self._fetched.location
        selector = self._select_tasks(pipeline)
        tasks = self._with_overlays(selector, pipeline)
        home.store.add(*(member_record(self._request.set, task) for task in tasks))
        self.outcome.tasks += [task.id for task in tasks]
        for lost in load_lost_tests(home.blobs, (case.verifier.baseline for case in load_cases(home.store, tasks))):
            self.outcome.lost_tests.append({"source": location.public_address, **lost})
        self.outcome.rejected.update(rejection.reason for rejection in selector.rejections)
        if obstacle := selector.obstacle():
            _report_obstacle(location, obstacle, is_fatal=not tasks)

    def _select_tasks(self, pipeline: AdmissionPipeline) -> TaskSelector:
        """Choose the tasks. One that gets no overlays joins the set at once, so an interrupted run leaves it there."""
        fetched, request, location = self._fetched, self._request, self._fetched.location
        candidates = CandidateStreams(self._home, fetched, pipeline, self._chat, request.limit)
        if not any(map(candidates.offers, request.kinds)):
            cause = "only commit tasks are made without pytest" if fetched.history else "it has no history"
            say(f"{location.public_address} gives no {' or '.join(request.kinds)} tasks: {cause}.")
        existing = [task for task in self._existing.values() if task.source == location.id] if request.more else []
        selector = TaskSelector(self._home, pipeline, candidates, existing)
        with progress_bar(f"Tasks of {location.repository}", request.limit, pipeline.tally.summary) as advance:

            def on_chosen(task: Task) -> None:
                pipeline.wait_for_turn()
                if not self._overlay_count(task):
                    self._home.store.add(member_record(request.set, task))
                advance(1)

            try:
                selector.select({kind: request.weights[kind] for kind in request.kinds}, request.limit, on_chosen)
            finally:
                pipeline.finish()
        return selector

    def _with_overlays(self, selector: TaskSelector, pipeline: AdmissionPipeline) -> list[Task]:
        """Return the selector's tasks, each replaced by one with overlays if it is to have any.

        A task whose overlays cannot be met joins the selector's rejections instead.
        """
        store = self._home.store
        final = {task.id: task for task in selector.tasks}
        orders = []
        for case in load_cases(store, selector.tasks):
            count = self._overlay_count(case.task)
            if not count or case.quarantine is not None:
                continue
            if stored := self._stored_with_overlays(case.task, count):
                final[case.task.id] = stored
            else:
                orders.append(OverlayOrder(case, count))
        results = with_progress("Adding overlays", self._fanout(self._home, add_overlays, orders), len(orders))
        for order, result in zip(orders, results, strict=True):
            task = order.case.task
            if isinstance(result, Rejected):
                del final[task.id]
                cause = Rejected(result.reason, result.detail, lasting=False)
                selector.rejections.append(pipeline.reject(task, cause))
            else:
                store.add(result.task, result.verifier)
                final[task.id] = result.task
        return list(final.values())

    def _overlay_count(self, task: Task) -> int:
        """Return how many overlays a task gets: as many as were asked for, or a number drawn for a new task."""
        if self._request.overlays is not None:
            return self._request.overlays
        chance = seeded("overlays", task.id)
        if chance.random() < self._home.settings.mining.overlay_share and task.id not in self._existing:
            return chance.randint(1, MAX_OVERLAYS)
        return 0

    def _stored_with_overlays(self, task: Task, count: int) -> Task | None:
        """Find the task that an earlier run made from this one by adding `count` overlays."""
        same_change = self._home.store.find(Task, fingerprint=task.fingerprint)
        return next(
            (other for other in same_change if other.delta == task.delta and len(other.overlays) == count), None
        )


def _report_obstacle(location: SourceLocation, obstacle: Rejected, is_fatal: bool) -> None:
    """Raise what is wrong with a source if it gave no task at all, and otherwise only say it."""
    description = f"{obstacle.reason}: {one_line(obstacle.detail)}"
    advice = "".join(f"\n  What to try: {text}" for text in advice_for([obstacle.reason]).values())
    if is_fatal:
        say(f"{location.public_address} gives no task, because {obstacle.reason}{advice}")
        error_class = BuildError if obstacle.reason == RejectionReason.BUILD_FAILED else FlywheelError
        raise error_class(f"{description}; see `flywheel sources log {location.repository}`")
    say(f"The newest tree gives no synthetic tasks, because {description}{advice}")
