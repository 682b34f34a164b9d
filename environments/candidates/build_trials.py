"""Trying a piece of work in one build of a source after another, until a build will do."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from swe_flywheel.environments.builds.builder import BuildError, declaration_key
from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.records import BadBuild, BuildOrder, Environment, Rejected
from swe_flywheel.environments.sources.fetch import SourceLocation
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, Result, Shard
from swe_flywheel.infra.parallel.jobs import run_job
from swe_flywheel.infra.progress import say

T = TypeVar("T")


class BuildTrials:
    """Provides one source's builds to many threads. Those that need the same build wait for the first to make it."""

    def __init__(self, home: Home, fanout: Fanout, location: SourceLocation) -> None:
        self._fanout = fanout
        self._name = location.repository
        self._provisioner = Provisioner(home, self._build_on_workers, location.settings.recipe)
        self._planning = threading.Lock()
        self._building = defaultdict[tuple[str, str], threading.Lock](threading.Lock)
        self.log: str | None = None
        """A blob of the output of the first build that was needed."""

    def orders(self, snapshot: str, version: str | None, date: str) -> list[BuildOrder]:
        """List the builds to try in turn for a tree."""
        with self._planning:
            return self._provisioner.orders(snapshot, version, date)

    def try_each(self, builds: list[BuildOrder], attempt: Callable[[Environment], T | Rejected]) -> T | Rejected:
        """Call `attempt` with one build after another, and return its first result that is no `BadBuild`.

        If the tests lacked modules, the same build is first tried again with them. If no build will do, the rejection
        is from the first that ran tests, or else the first that failed.
        """
        bad_builds: list[Rejected] = []
        failed_builds: list[Rejected] = []
        while builds:
            environment = self._provide(builds[0])
            if isinstance(environment, BuildError):
                failed_builds.append(Rejected(RejectionReason.BUILD_FAILED, environment.cause, environment.lasting))
            else:
                result = attempt(environment)
                if not isinstance(result, BadBuild):
                    return result
                if result.missing:
                    with self._planning:
                        builds = [self._provisioner.repaired(build, result.missing) for build in builds]
                    continue
                bad_builds.append(result)
            builds = builds[1:]
        return [*bad_builds, *failed_builds][0]

    def _provide(self, order: BuildOrder) -> Environment | BuildError:
        with self._planning:
            building = self._building[declaration_key(order.recipe), order.as_of]
        with building:
            (environment,) = self._provisioner.provide([order])
        self.log = self.log or environment.log
        return environment

    def _build_on_workers(
        self, home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]
    ) -> Iterator[Result]:
        """Be the provisioner's `Fanout`, which it calls only for builds that it lacks, and announce each."""
        for order in shards:
            assert isinstance(order, BuildOrder)
            subject = f"{self._name} as of {order.as_of or 'today'}"
            say(f"Building {subject}")
            yield run_job(home, self._fanout, f"building {subject}", work, order)
