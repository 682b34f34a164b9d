"""Deciding one source's candidates: finding each an environment, admitting it, and storing the outcome."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from swe_flywheel.environments.builds.builder import BuildError
from swe_flywheel.environments.builds.provisioning import Provisioner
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
from swe_flywheel.environments.sources.fetch import Fetched
from swe_flywheel.environments.statements.model_rewrite import reworded
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, Shard
from swe_flywheel.infra.text import one_line, without_credentials
from swe_flywheel.verifiers.baselines.measurement import baseline_id, measure_baseline
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.mining.admission import Application, Given, admit, misfit
from swe_flywheel.verifiers.records import Baseline

T = TypeVar("T")
Outcome = Task | Rejection
BUILD_FAILED = "the build failed"


class AdmissionPipeline:
    def __init__(self, home: Home, fanout: Fanout, fetched: Fetched, source: Source, editor: Chat | None) -> None:
        """`editor` rewrites the statements."""
        self._home, self._fanout, self._source, self._editor = home, fanout, source, editor
        self._provisioner = Provisioner(home, fanout, fetched.location.settings.recipe)
        self._grounds: dict[str, tuple[Environment, Baseline]] = {}
        self._kin = {source.id, *(one.id for one in home.store.find(Source) if one.repository == source.repository)}
        self._context = _context(home, fetched)
        self.log: str | None = None
        """The output of the newest tree's build."""

    def baseline(self, snapshot: str, version: str | None, date: str) -> Baseline | Rejected:
        """For the tree that synthetic candidates start from."""
        orders = self._provisioner.orders(snapshot, version, date)

        def shard(_: int, environment: Environment) -> tuple[Environment, str, Baseline | None]:
            return environment, snapshot, self._home.store.get(Baseline, baseline_id(environment, snapshot))

        ((_, environment, result),) = self._in_some_build({0: orders}, measure_baseline, shard)
        if environment and isinstance(result, Baseline):
            self._home.store.add(result)
            self.stand_on(snapshot, environment, result)
        return result

    def stand_on(self, snapshot: str, environment: Environment, baseline: Baseline) -> None:
        self._grounds.setdefault(snapshot, (environment, baseline))

    def decide(self, batch: Sequence[Candidate | Outcome], given: Mapping[str, Given] | None = None) -> list[Outcome]:
        """An outcome for each, in order: the stored one if there is one. `given` is by fingerprint."""
        items = [self._known(one) or one if type(one) is Candidate else one for one in batch]
        due = {index: one for index, one in enumerate(items) if type(one) is Candidate}
        decided = {index: self._stored(due[index], result) for index, result in self._admitted(due, given or {})}
        return [one if isinstance(one, Outcome) else decided[index] for index, one in enumerate(items)]

    def rejection_of(self, key: str) -> Rejection | None:
        """`key` is a commit's hash, or a synthetic candidate's fingerprint."""
        return self._home.store.get(Rejection, stable_id(self._context, key))

    def reject(self, candidate: Candidate, cause: Rejected) -> Rejection:
        about = candidate.model_dump(include={"kind", "commit", "focus", "fingerprint"})
        name = stable_id(self._context, _key(candidate))
        rejection = Rejection(
            id=name if cause.lasting else f"{name}/{cause.reason}",
            source=self._source.id,
            reason=cause.reason,
            detail=one_line(cause.detail, 1000),
            **about,
        )
        self._home.store.add(rejection)
        return rejection

    def _known(self, candidate: Candidate) -> Outcome | None:
        for twin in self._home.store.find(Task, fingerprint=candidate.fingerprint):
            if not twin.overlays and (twin.source in self._kin or twin.snapshot == candidate.snapshot):
                same = twin.commit == candidate.commit or twin.source != self._source.id
                same = twin.snapshot == candidate.snapshot if _is_imported(candidate) else same
                if same and not all(map(self._home.blobs.is_whole, (twin.snapshot, twin.delta, twin.gold_patch))):
                    return None  # Admitting it again writes the same blobs.
                return twin if same else self.reject(candidate, Rejected("duplicate", f"the same change as {twin.id}"))
        return self.rejection_of(_key(candidate))

    def _admitted(self, due: dict[int, Candidate], given: Mapping[str, Given]) -> Iterator[tuple[int, Case | Rejected]]:
        def application(index: int, environment: Environment, baseline: Baseline | None = None) -> Application:
            made = Application(candidate=due[index], source=self._source, environment=environment, baseline=baseline)
            return made.but(given=given.get(due[index].fingerprint, Given()))

        synthetic = {i: application(i, *self._grounds[one.snapshot]) for i, one in due.items() if not one.is_historical}
        yield from zip(synthetic, self._fanout(self._home, admit, list(synthetic.values())), strict=True)
        ladders = {
            i: self._provisioner.orders(c.snapshot, c.version, c.date) for i, c in due.items() if c.is_historical
        }
        for index in list(ladders):
            if cause := misfit(self._home, due[index], ladders[index][0].recipe):
                del ladders[index]
                yield index, cause
        yield from ((index, result) for index, _, result in self._in_some_build(ladders, admit, application))

    def _in_some_build(
        self,
        ladders: dict[int, list[BuildOrder]],
        work: Callable[[Home, Shard], T | Rejected],
        shard: Callable[[int, Environment], Shard],
    ) -> Iterator[tuple[int, Environment | None, T | Rejected]]:
        """Do each piece of work in the first build of its ladder that is not to blame for a rejection."""
        causes: dict[int, Rejected] = {}
        while ladders:
            built = dict(zip(ladders, self._provisioner.provide([one[0] for one in ladders.values()]), strict=True))
            shards = [shard(index, one) for index, one in built.items() if isinstance(one, Environment)]
            results = self._fanout(self._home, work, shards)
            for index, environment in built.items():
                self.log = self.log or environment.log
                order, *rest = ladders.pop(index)
                if isinstance(environment, BuildError):
                    causes.setdefault(
                        index, Rejected(BUILD_FAILED, str(environment).partition(": ")[2], environment.lasting)
                    )
                elif not isinstance(result := next(results), BadBuild):
                    yield index, environment, result
                    continue
                elif result.missing:
                    rest = [self._provisioner.repaired(one, result.missing) for one in (order, *rest)]
                elif index not in causes or causes[index].reason == BUILD_FAILED:
                    causes[index] = result
                if rest:
                    ladders[index] = rest
                else:
                    yield index, None, causes[index]

    def _stored(self, candidate: Candidate, result: Case | Rejected) -> Outcome:
        if isinstance(result, Rejected):
            return self.reject(candidate, result)
        store, task, verifier = self._home.store, result.task, result.verifier
        relatives = [*store.find(Task, code=task.code), *store.find(Task, fingerprint=task.fingerprint)]
        if splits := {one.split for one in relatives} - {task.split}:
            if not task.leaky or task.leads or len({one.split for one in relatives}) > 1:
                return self.reject(candidate, Rejected("the same code is in another split", relatives[0].id))
            task = task.but(split=splits.pop())
        if self._editor:
            secrets = result.secrets(self._home)
            verifier = verifier.but(statement=reworded(store, self._editor, verifier.statement, secrets))
        store.add(self._source, task, verifier)
        return store.require(Task, task.id)


def _is_imported(candidate: Candidate) -> bool:
    return candidate.is_historical and not candidate.commit


def _key(candidate: Candidate) -> str:
    """A fingerprint leaves the tests out, and an imported row may come again with others."""
    return candidate.commit or candidate.fingerprint + candidate.snapshot * _is_imported(candidate)


def _context(home: Home, fetched: Fetched) -> str:
    """Another recipe, index or cap, or `sources retry`, gives a rejected candidate a new try."""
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
