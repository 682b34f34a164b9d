"""The mining stage: sources in, admitted tasks out, and a reason for every candidate that was not."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from swe_flywheel.environments.builds import BuildError, build, declaration_key
from swe_flywheel.environments.candidates import commit_candidates, mutation_candidates
from swe_flywheel.environments.declarations import declare
from swe_flywheel.environments.records import (
    Candidate,
    Declaration,
    Environment,
    Rejected,
    Rejection,
    Source,
    Task,
)
from swe_flywheel.environments.sets import member, tasks_in
from swe_flywheel.environments.sources import Fetched
from swe_flywheel.environments.splits import source_split
from swe_flywheel.environments.trees import load_tree, store_tree
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.fanout import Fanout
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import progress_bar, say
from swe_flywheel.infra.settings import Kind
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.admission import Application, admit
from swe_flywheel.verifiers.baselines import baseline_id, load_recording, run_gold, take_baseline
from swe_flywheel.verifiers.records import Baseline

_TRIES_PER_TASK = 20


@dataclass
class Mined:
    tasks: list[str] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    failed_sources: dict[str, str] = field(default_factory=dict)


def mine(
    home: Home, fanout: Fanout, sources: Sequence[Fetched], set_name: str, kinds: Sequence[Kind], limit: int
) -> Mined:
    """One source that cannot be mined does not stop the others. It is an error only if none can."""
    earlier = home.store.find(Source, id={task.source for task in tasks_in(home.store, set_name)})
    repositories = {source.repository for source in earlier} | {one.location.repository for one in sources}
    mined, errors = Mined(), []
    for fetched in sources:
        try:
            _Miner(home, fanout, fetched, set_name, len(repositories) == 1, mined).mine(kinds, limit)
        except FlywheelError as error:
            errors.append(type(error)(f"{fetched.location.shown}: {error}"))
            mined.failed_sources[fetched.location.shown] = str(error)
    if errors and not mined.tasks:
        raise errors[0]
    for failure in errors:
        say(f"Skipped {failure}")
    return mined


def build_environment(home: Home, order: tuple[Declaration, str, str | None]) -> Environment | BuildError:
    try:
        return build(home, *order)
    except BuildError as error:
        return error


def measure_baseline(home: Home, order: tuple[Environment, str]) -> Baseline | Rejected:
    environment, snapshot = order
    gold = load_tree(home.blobs, snapshot)
    try:
        return take_baseline(home, environment, snapshot, gold, run_gold(home, environment, gold))
    except Rejected as rejection:
        return rejection


class _Miner:
    """Takes one source's candidates in a stable order, so that mining again gives the same tasks."""

    def __init__(self, home: Home, fanout: Fanout, fetched: Fetched, set_name: str, alone: bool, mined: Mined) -> None:
        self._home, self._fanout, self._fetched, self._set, self._mined = (
            home,
            fanout,
            fetched,
            set_name,
            mined,
        )
        location = fetched.location
        split = location.settings.split or source_split(location.repository, alone)
        self._source = home.store.get(Source, location.id) or Source(
            id=location.id, location=location.shown, repository=location.repository, split=split
        )
        if location.settings.split and self._source.split != split:
            say(f"{location.shown} keeps the split that it was first given ({self._source.split}).")
        self._snapshot = store_tree(home.blobs, fetched.tree)
        self._version = fetched.history.version(fetched.history.head) if fetched.history else None
        self._environments: dict[str, Environment | BuildError] = {}
        self._baseline: Baseline | None = None
        self._broken: Rejected | None = None
        self._fingerprints: set[str] = set()
        self._count = 0

    def mine(self, kinds: Sequence[Kind], limit: int) -> None:
        say(f"Mining {self._source.location}")
        (environment,) = self._environments_for([(self._snapshot, self._version)])
        if isinstance(environment, BuildError):
            raise environment
        self._home.store.add(self._source)
        history, depth = self._fetched.history, self._home.settings.mining.commits
        commits: Iterator[Candidate] = iter(())
        if history and "commit" in kinds:
            commits = commit_candidates(self._home.blobs, self._source.id, history, depth)
        elif "mutation" not in kinds:
            say(f"{self._source.location} has no history, so it gives no commit tasks.")
        with progress_bar("Admitting tasks", limit) as advance:
            if "mutation" in kinds:
                commits = self._take(commits, math.ceil(limit / 2), advance)
                self._take(itertools.islice(self._mutations(environment), limit * _TRIES_PER_TASK), limit, advance)
            self._take(commits, limit, advance)
        if self._broken and not self._count:
            raise FlywheelError(f"{self._broken.reason}: {one_line(self._broken.detail)}")

    def _mutations(self, environment: Environment) -> Iterator[Candidate]:
        found: Baseline | Rejected | None = self._home.store.get(Baseline, baseline_id(environment, self._snapshot))
        if found is None:
            (found,) = self._fanout(self._home, measure_baseline, [(environment, self._snapshot)])
        if isinstance(found, Baseline):
            self._baseline, recording = found, load_recording(self._home, found)
            if recording.lines:
                self._home.store.add(found)
                yield from mutation_candidates(
                    self._home.blobs, self._source.id, self._snapshot, self._version, recording
                )
                return
            found = Rejected("the tests run none of the source", "no line of it was traced while they ran")
        self._broken = found
        self._mined.rejected[found.reason] += 1

    def _take(self, candidates: Iterator[Candidate], limit: int, advance: Callable[[int], None]) -> Iterator[Candidate]:
        """Admit until the source has `limit` tasks, and return the candidates that are left."""
        while self._count < limit:
            size = max(limit - self._count, self._home.settings.worker_count)
            batch = list(itertools.islice(candidates, size))
            if not batch:
                break
            for index, outcome in enumerate(self._decide(batch)):
                if self._count == limit:
                    candidates = itertools.chain(batch[index:], candidates)
                    break
                advance(self._count_in(batch[index], outcome))
        return candidates

    def _count_in(self, candidate: Candidate, outcome: Task | Rejection) -> int:
        if isinstance(outcome, Task) and (outcome.id in self._mined.tasks or outcome.fingerprint in self._fingerprints):
            outcome = self._reject(candidate, Rejected("duplicate", f"the same change as {outcome.id}"))
        if isinstance(outcome, Rejection):
            self._mined.rejected[outcome.reason] += 1
            return 0
        self._home.store.add(member(self._set, outcome))
        self._mined.tasks.append(outcome.id)
        self._fingerprints.add(outcome.fingerprint)
        self._count += 1
        return 1

    def _decide(self, batch: list[Candidate]) -> Iterator[Task | Rejection]:
        """An outcome for each candidate, in order: the stored one if there is one."""
        known = [self._known(candidate) for candidate in batch]
        due = [candidate for candidate, outcome in zip(batch, known, strict=True) if outcome is None]
        environments = self._environments_for([(candidate.snapshot, candidate.version) for candidate in due])
        applications = [
            Application(
                candidate=candidate,
                source=self._source,
                environment=environment,
                baseline=self._baseline if candidate.kind == "mutation" else None,
            )
            for candidate, environment in zip(due, environments, strict=True)
            if isinstance(environment, Environment)
        ]
        results, built = self._fanout(self._home, admit, applications), iter(environments)
        for candidate, outcome in zip(batch, known, strict=True):
            if outcome:
                yield outcome
            elif isinstance(environment := next(built), BuildError):
                yield self._reject(candidate, Rejected("the build failed", str(environment), lasting=False))
            elif isinstance(result := next(results), Rejected):
                yield self._reject(candidate, result)
            else:
                self._home.store.add(result.task, result.verifier)
                yield self._home.store.require(Task, result.task.id)

    def _known(self, candidate: Candidate) -> Task | Rejection | None:
        twins = self._home.store.find(Task, fingerprint=candidate.fingerprint)
        kin = {source.id for source in self._home.store.find(Source) if source.repository == self._source.repository}
        for twin in twins:
            if twin.source in kin or twin.snapshot == candidate.snapshot:
                return twin
        return self._home.store.get(Rejection, self._rejection_id(candidate))

    def _rejection_id(self, candidate: Candidate) -> str:
        """Another recipe or other caps give a rejected candidate a new try."""
        caps = self._home.settings.sandbox.model_dump(exclude={"backend", "image"})
        return stable_id(candidate.model_dump(), self._fetched.location.settings.recipe.model_dump(), caps)

    def _reject(self, candidate: Candidate, cause: Rejected) -> Rejection:
        about = candidate.model_dump(include={"source", "kind", "commit", "focus"})
        name = self._rejection_id(candidate) + ("" if cause.lasting else f"/{cause.reason}")
        rejection = Rejection(id=name, reason=cause.reason, detail=one_line(cause.detail, 1000), **about)
        self._home.store.add(rejection)
        return rejection

    def _environments_for(self, trees: list[tuple[str, str | None]]) -> list[Environment | BuildError]:
        """One for each snapshot and version. Each distinct declaration is built once."""
        extra = self._fetched.location.settings.recipe.requirements
        recipes = {snapshot: declare(load_tree(self._home.blobs, snapshot), extra) for snapshot in dict(trees)}
        orders: dict[str, tuple[Declaration, str, str | None]] = {}
        for snapshot, version in trees:
            key = declaration_key(recipes[snapshot])
            if stored := self._home.store.find(Environment, declaration=key):
                self._environments[key] = stored[0]
            if key not in self._environments:
                orders.setdefault(key, (recipes[snapshot], snapshot, version))
        for key, result in zip(orders, self._fanout(self._home, build_environment, list(orders.values())), strict=True):
            self._environments[key] = result
            if isinstance(result, Environment):
                self._home.store.add(result)
        return [self._environments[declaration_key(recipes[snapshot])] for snapshot, _ in trees]
