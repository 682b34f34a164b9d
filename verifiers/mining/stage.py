"""The mining stage: sources in, admitted tasks out, and a reason for every candidate that was not."""

from collections.abc import Sequence

from swe_flywheel.environments.builds.builder import BuildError
from swe_flywheel.environments.records import Member, MiningAttempt, Rejected, Source, Task
from swe_flywheel.environments.sets.membership import check_set_name, member
from swe_flywheel.environments.sets.splits import source_split
from swe_flywheel.environments.sources.fetch import Fetched
from swe_flywheel.environments.sources.mining_log import record_visit
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.progress import progress_bar, say
from swe_flywheel.infra.settings.schema import MAX_OVERLAYS
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.baselines.lost_tests import lost_of
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.mining.add_overlays import add_overlays
from swe_flywheel.verifiers.mining.candidate_stream import Supply
from swe_flywheel.verifiers.mining.pipeline import BUILD_FAILED, AdmissionPipeline
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.result import MiningOutcome
from swe_flywheel.verifiers.mining.selection import Miner


def mine(
    home: Home, fanout: Fanout, sources: Sequence[Fetched], request: MiningRequest, chat: Chat | None = None
) -> MiningOutcome:
    """One source that cannot be mined does not stop the others. It is an error only if none can.

    `chat` proposes bugs and, if the settings say so, rewrites statements.
    """
    before = home.store.find(Member, set=check_set_name(request.set))[: request.members]
    members = home.store.find(Task, id=[one.task for one in before])
    earlier = home.store.find(Source, id={task.source for task in members})
    repositories = {source.repository for source in earlier} | {one.location.repository for one in sources}
    mined, errors = MiningOutcome(), []
    for fetched in sources:
        examiner, failure = None, None
        try:
            say(f"Mining {fetched.location.shown}")
            editor = chat if home.settings.assistant.rewrite_statements else None
            examiner = AdmissionPipeline(
                home, fanout, fetched, source_record(home, fetched, len(repositories) == 1), editor
            )
            _mine_source(home, fanout, fetched, examiner, request, chat, members, mined)
        except FlywheelError as error:
            errors.append(type(error)(f"{fetched.location.shown}: {error}"))
            failure = mined.failed_sources[fetched.location.shown] = str(error)
        record_visit(
            home.store,
            fetched.location,
            request.model_dump(),
            fetched,
            failure,
            examiner.log if examiner else None,
        )
        found = home.store.find(MiningAttempt, source=fetched.location.id)[-1].credentials
        mined.credentials += [{"source": fetched.location.shown, "path": path, "fate": found[path]} for path in found]
    if errors and not (mined.tasks or request.more):
        raise errors[0]
    for skipped in errors:
        say(f"Skipped {skipped}")
    return mined


def source_record(home: Home, fetched: Fetched, alone: bool) -> Source:
    location = fetched.location
    split = location.settings.split or source_split(location.repository, alone)
    fresh = Source(id=location.id, location=location.shown, repository=location.repository, split=split)
    source = home.store.get(Source, location.id) or fresh
    if location.settings.split and source.split != split:
        say(f"{location.shown} keeps the split that it was first given ({source.split}).")
    return source


def _mine_source(
    home: Home,
    fanout: Fanout,
    fetched: Fetched,
    examiner: AdmissionPipeline,
    request: MiningRequest,
    chat: Chat | None,
    members: Sequence[Task],
    mined: MiningOutcome,
) -> None:
    supply = Supply(home, fetched, examiner, chat, request.limit)
    if not any(map(supply.offers, request.kinds)):
        lacks = "only commit tasks are made without pytest" if fetched.history else "it has no history"
        say(f"{fetched.location.shown} gives no {' or '.join(request.kinds)} tasks: {lacks}.")
    held = [task for task in members if task.source == fetched.location.id]
    miner = Miner(home, examiner, supply, held if request.more else [])
    with progress_bar("Admitting tasks", request.limit) as advance:
        miner.mine({kind: request.weights[kind] for kind in request.kinds}, request.limit, advance)
    tasks = _with_overlays(home, fanout, examiner, miner, request, {task.id for task in members})
    home.store.add(*(member(request.set, task) for task in tasks))
    mined.tasks += [task.id for task in tasks if task.id not in mined.tasks]
    lost = lost_of(home.blobs, (case.verifier.baseline for case in load_cases(home.store, tasks)))
    mined.lost_tests += [{"source": fetched.location.shown, **row} for row in lost]
    mined.rejected.update(rejection.reason for rejection in miner.rejections)
    if obstacle := miner.obstacle():
        told = f"{obstacle.reason}: {one_line(obstacle.detail)}"
        if not tasks:
            mend = f"; see `flywheel sources log {fetched.location.repository}`"
            raise (BuildError if obstacle.reason == BUILD_FAILED else FlywheelError)(told + mend)
        say(f"The newest tree gives no synthetic tasks, because {told}")


def _overlay_count(home: Home, request: MiningRequest, task: Task, members: set[str]) -> int:
    if request.overlays is not None:
        return request.overlays
    chance = seeded("overlays", task.id)
    drawn = chance.random() < home.settings.mining.overlay_share and task.id not in members
    return chance.randint(1, MAX_OVERLAYS) if drawn else 0


def _with_overlays(
    home: Home, fanout: Fanout, examiner: AdmissionPipeline, miner: Miner, request: MiningRequest, members: set[str]
) -> list[Task]:
    """Each chosen task, or in its place the one that has overlays."""
    final, due = {task.id: task for task in miner.tasks}, []
    for case in load_cases(home.store, miner.tasks):
        if (count := _overlay_count(home, request, case.task, members)) and case.quarantine is None:
            twins = home.store.find(Task, fingerprint=case.task.fingerprint)
            made = [one for one in twins if one.delta == case.task.delta and len(one.overlays) == count]
            final[case.task.id] = next(iter(made), case.task)
            due += [] if made else [(case, count)]
    for (case, _), result in zip(
        due, with_progress("Adding overlays", fanout(home, add_overlays, due), len(due)), strict=True
    ):
        if isinstance(result, Rejected):
            cause = Rejected(result.reason, result.detail, lasting=False)
            miner.rejections.append(examiner.reject(final.pop(case.task.id), cause))
        else:
            home.store.add(result.task, result.verifier)
            final[case.task.id] = result.task
    return list(final.values())
