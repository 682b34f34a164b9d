"""Running calls in a sandbox that has no tests in it, and reading the canonical forms of what they gave."""

import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import build_stamp
from swe_flywheel.environments.execution.bytecode_cache import bytecode_of_calls
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.execution.run_observed import ScriptRunner
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.guest.calls.main import BYTECODE
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.environments.guest.runtime.messages import CallsRequest
from swe_flywheel.environments.guest.runtime.programs import Program
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.observing.scripts import is_script
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.inside.messages import Cap
from swe_flywheel.infra.sandbox.protocol import Limits, Result, WarmParent
from swe_flywheel.infra.storage.records import Value

_CALL_SECONDS = 2.0
"""The CPU time after which a call hangs."""
_GOLD_CALL_SECONDS = 0.2
_GOLD_WAIT_SECONDS = 3
"""A call is kept only if gold needs this little CPU time and wall-clock time, so that a slower right fix has room."""
_GOLD_HANGS = 4
"""A run of gold ends after this many calls have hung."""
_MOST_EXTRA_SECONDS = 30
_MOST_RETRIED_ALONE = 40


class _Observations(Value):
    """A validated `CallsReply`."""

    observations: dict[int, Observation]


class ObservedCalls(NamedTuple):
    """The observations of one sandbox run, and the limit that ended it, if any did."""

    calls: dict[str, Observation]
    """A call is missing if the run ended before it."""
    exceeded: Cap | None = None

    def was_cut_short(self) -> bool:
        """Say whether a limit or a call that hung ended the run."""
        return self.exceeded is not None or any(seen.kind == "hangs" for seen in self.calls.values())


class Observer(NamedTuple):
    """Runs calls on trees of one environment."""

    home: Home
    environment: Environment
    limits: Limits
    """Those of the whole suite, which imports all that the calls do."""
    preload: Preload | None = None
    """The warm parent to start from."""
    repeats: bool = False
    """The same calls will come again, so it pays to compile them on the host."""
    first: int | None = None
    """Stop after this many calls."""
    withheld: tuple[str, ...] = ()
    """The tests' data outside the test folders, which stays out of the sandbox."""

    def observe(self, tree: Tree, calls: Sequence[str], *shared: Sequence[str]) -> ObservedCalls:
        """Run each of `calls` in a process of its own, and the calls of each `shared` list in turn in one process.

        The observed tests among them all run in one more sandbox, unless only the `first` few calls are wanted.
        """
        alone, *groups = ([call for call in group if not is_script(call)] for group in (calls, *shared))
        observed = self._run(tree, calls_request(alone, *filter(None, groups)))
        scripts = list(dict.fromkeys(filter(is_script, itertools.chain(calls, *shared))))
        if not scripts or self.first is not None or observed.was_cut_short():
            return observed
        transcripts = self.script_runner().run(tree, scripts)
        reports = {script: transcript.as_observation() for script, transcript in transcripts.by_script.items()}
        return ObservedCalls(observed.calls | reports, transcripts.exceeded)

    def script_runner(self) -> ScriptRunner:
        """Return a runner of observed tests with the same environment, limits and warm parent."""
        return ScriptRunner(self.home, self.environment, self.limits, self.preload)

    def observe_gold(self, gold: Tree, calls: Sequence[str], alone: bool = True) -> dict[str, Observation]:
        """Observe the calls that gold answers quickly, on purpose, and alike under two hash seeds. Drop the rest.

        With `alone`, each call has a process of its own, and the results are remembered.
        """
        key = self.home.path, build_stamp(self.home, self.environment), tree_digest(gold)
        known = _gold_memory(*key) if alone else {}
        new_calls = [call for call in calls if call not in known]
        observations = self._observe_twice(gold, new_calls, alone)
        known.update({call: observations.get(call) for call in new_calls})
        return {call: observation for call in calls if (observation := known[call])}

    def _observe_twice(self, gold: Tree, calls: Sequence[str], alone: bool) -> dict[str, Observation]:
        """Keep the calls on which two runs agree. If they share a process, those that differ are tried again alone."""
        request = calls_request(calls) if alone else calls_request([], calls[::-1])
        request.update({"seconds": _GOLD_CALL_SECONDS, "hangs": _GOLD_HANGS, "alarm": _GOLD_WAIT_SECONDS})
        first = self._run(gold, request).calls
        answered = [call for call, seen in first.items() if seen.kind in ("returns", "raises") and seen.deliberate]
        # Shared calls are reversed once more, so that the two runs have opposite orders.
        request = calls_request(answered) if alone else calls_request([], answered[::-1])
        request["watch"] = True
        second = {call: seen for call, seen in self._run(gold, request).calls.items() if not seen.varies}
        steady = {call: first[call] for call, again in second.items() if agrees(first[call], again)}
        order_dependent = [call for call in calls if call in second and call not in steady]
        if alone or not order_dependent:
            return steady
        retried = self._observe_twice(gold, order_dependent[:_MOST_RETRIED_ALONE], alone=True)
        return steady | {call: seen.but(sensitive=True) for call, seen in retried.items()}

    def _run(self, tree: Tree, request: CallsRequest) -> ObservedCalls:
        """Send one request to the guest program `calls`. A run that watches for chance also has another hash seed."""
        calls = request["calls"]
        if not calls:
            return ObservedCalls({})
        request["first"] = self.first
        parent, tools = None, {}
        if self.preload:
            parent = self.preload.parent_of_calls(tree, calls, request["watch"])
            if self.repeats:
                tools[BYTECODE] = bytecode_of_calls(tuple(calls))
        result = self.run_without_tests(
            tree, "calls", request, extra_seconds_for(calls), int(request["watch"]), parent, tools
        )
        reply = read_output(result, "observations.json", _Observations)
        by_index = reply.observations if reply else {}
        observations = {call: by_index[index] for index, call in enumerate(calls) if index in by_index}
        return ObservedCalls(observations, result.exceeded)

    def run_without_tests(
        self,
        tree: Tree,
        program: Program,
        request: Mapping[str, object],
        more_seconds: float,
        hash_seed: int = 0,
        parent: WarmParent | None = None,
        tools: Tree | None = None,
    ) -> Result:
        """Run a guest program on the tree without its tests, since they hold expected values.

        It gets `more_seconds` of CPU time beyond the suite's limit. The other arguments are those of `run_guest`.
        """
        ownership = Roles(self.environment.recipe, withheld=self.withheld).ownership
        files: Tree = {path: file for path, file in tree.items() if not ownership.holds_expectations(path, file.data)}
        limits = self.limits.plus(more_seconds)
        return run_guest(self.home, self.environment, files, program, request, limits, hash_seed, parent, tools)


def calls_request(alone: Sequence[str], *shared: Sequence[str]) -> CallsRequest:
    """Write the request with which grading runs these calls: each of `alone` in its own process, each list in one."""
    calls_per_process = [1] * len(alone) + [len(group) for group in shared]
    return {
        "calls": [*alone, *itertools.chain(*shared)],
        "ends": list(itertools.accumulate(calls_per_process)),
        "seconds": _CALL_SECONDS,
        "hangs": 1,
        "first": None,
        "watch": False,
        "alarm": 0,
        "asleep": 2 * _GOLD_WAIT_SECONDS,
    }


def extra_seconds_for(calls: Sequence[str]) -> float:
    """Return the CPU time that these calls get beyond the suite's limit."""
    return min(len(calls) * _GOLD_CALL_SECONDS, _MOST_EXTRA_SECONDS)


@lru_cache(maxsize=4)
def _gold_memory(home: Path, build: str, gold: str) -> dict[str, Observation | None]:
    """Return the dictionary that remembers what one gold tree's calls gave. None marks a call that was dropped.

    A source's synthetic tasks share one gold tree, and many of their calls.
    """
    return {}
