"""Running observed tests under the project's own runner, and reading their transcripts."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.run_tests import run_with_runner
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.observing.transcript import TRANSCRIPTS
from swe_flywheel.environments.guest.runtime.messages import ObservingRequest, SuiteOptions, TraceRequest
from swe_flywheel.environments.observing.skeletons import observed_suite
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import RunSpec
from swe_flywheel.environments.runners.python_request import REPORT
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.inside.messages import Cap
from swe_flywheel.infra.sandbox.protocol import Limits
from swe_flywheel.infra.storage.records import Value

GOLD_SECONDS = 5.0
"""A script is kept only if gold needs less CPU time than this, traced. A patch gets several times as much."""
_PATCH_SECONDS = 15.0
_LEAST_HANG_SECONDS = 0.25
_GOLD_HANGS = 8
_SECONDS_PER_SCRIPT = 0.25
_MOST_EXTRA_SECONDS = 60


class Trace(Value):
    """A validated `TraceReply`."""

    features: frozenset[int]
    lines: frozenset[tuple[str, int]]
    raising: frozenset[tuple[str, int]]
    passed_on: frozenset[int]
    steps: frozenset[int]
    values: int
    conflicts: frozenset[str]
    connects: bool


class Transcript(Value):
    """A validated `TranscriptReply`."""

    index: int
    reports: dict[str, Observation]
    seconds: float
    hangs: bool = False
    traces: tuple[Trace, ...] = ()
    members: dict[str, list[str]] = {}  # noqa: RUF012

    def as_observation(self) -> Observation:
        """Return the reports as the result of one sealed call."""
        return Observation(kind="hangs" if self.hangs else "reports", reports=self.reports)


class Transcripts(NamedTuple):
    """The transcripts of a run of scripts, and the limit that ended it, if any did."""

    by_script: dict[str, Transcript]
    """A script is missing if it did not run."""
    exceeded: Cap | None = None
    ended_early: bool = False
    """The runner's process ended before it had finished."""


class ScriptRunner(NamedTuple):
    """Runs observed tests on trees of one environment. A tree must have the tests that the scripts name."""

    home: Home
    environment: Environment
    limits: Limits
    preload: Preload | None = None
    hang_seconds: float = GOLD_SECONDS
    """The CPU time after which `explore` gives a script up."""

    def run(self, tree: Tree, scripts: Sequence[str]) -> Transcripts:
        """Run scripts as grading does: in this order, in one process, and no further than the first that hangs."""
        request: ObservingRequest = {
            "seconds": _PATCH_SECONDS,
            "wait_seconds": 0,
            "hangs": 1,
            "vary_chance": False,
            "trace": None,
        }
        return self._run(tree, scripts, request)

    def impatient(self, transcripts: Iterable[Transcript]) -> "ScriptRunner":
        """Return a runner that gives a script up once it has taken far longer than any of these."""
        longest = max((transcript.seconds for transcript in transcripts), default=GOLD_SECONDS)
        return self._replace(hang_seconds=min(_LEAST_HANG_SECONDS + 3 * longest, GOLD_SECONDS))

    def explore(
        self, tree: Tree, scripts: Sequence[str], seconds: float, trace: TraceRequest | None = None, again: bool = False
    ) -> Transcripts:
        """Try scripts that may hang, and start none after `seconds` of CPU time.

        A script that ends the process, or leaves it stuck, counts as a hang, and the rest go on in a new sandbox.
        With `again`, the run differs from any other in the seeds of hashing and chance.
        """
        request: ObservingRequest = {
            "seconds": self.hang_seconds,
            "wait_seconds": 1 + 2 * self.hang_seconds,
            "hangs": _GOLD_HANGS,
            "vary_chance": again,
            "trace": trace,
        }
        runner = self._replace(preload=None) if again else self
        found: dict[str, Transcript] = {}
        while True:
            run = runner._run(tree, scripts, request, seconds, hash_seed=int(again))
            found |= run.by_script
            if run.exceeded or not run.ended_early:
                break
            last = max(run.by_script.values(), key=lambda transcript: transcript.index, default=None)
            lost = 0 if last and last.hangs else 1
            request["hangs"] -= lost + sum(transcript.hangs for transcript in run.by_script.values())
            spent = sum(transcript.seconds for transcript in run.by_script.values())
            if request["hangs"] <= 0 or 0 < seconds <= spent:
                break
            scripts, seconds = scripts[(last.index + 1 if last else 0) + lost :], seconds and seconds - spent
        return Transcripts(found, run.exceeded)

    def _run(
        self, tree: Tree, scripts: Sequence[str], request: ObservingRequest, seconds: float = 0, hash_seed: int = 0
    ) -> Transcripts:
        if not scripts:
            return Transcripts({})
        recipe = self.environment.recipe
        roles, modules = Roles(recipe), set(runner_for(recipe).test_files(recipe, tree))
        suite = observed_suite(tree, roles, modules, scripts)
        if not suite.tests:
            return Transcripts({})
        tests = [suite.tests[index] for index in sorted(suite.tests)]
        options: SuiteOptions = {"observe": request, "narrow": True, "order": tests, "budget_seconds": seconds}
        limits = self.limits.plus(request["seconds"] + min(len(scripts) * _SECONDS_PER_SCRIPT, _MOST_EXTRA_SECONDS))
        preload = self.preload and self.preload.without_tests(roles.is_test)
        spec = RunSpec(tests, options=options)
        result = run_with_runner(self.home, self.environment, suite.tree, limits, spec, preload, hash_seed)
        by_script = {}
        for line in result.files.get(TRANSCRIPTS, b"").splitlines():
            with suppress(ValueError, RecursionError):  # The project's code could have written it.
                transcript = Transcript.model_validate(json.loads(line))
                if transcript.index in suite.tests:
                    by_script[scripts[transcript.index]] = transcript
        return Transcripts(by_script, result.exceeded, REPORT not in result.files)
