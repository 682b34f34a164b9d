"""Running calls in a sandbox and comparing, outside it, the canonical forms of what they gave."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.builds.builder import build_stamp, run_guest
from swe_flywheel.environments.execution.bytecode_cache import bytecode_of_calls
from swe_flywheel.environments.execution.preloading import Preload
from swe_flywheel.environments.execution.run_tests import read_output
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.guest.calls.main import BYTECODE
from swe_flywheel.environments.guest.rules.comparison import agrees as agrees
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Cap, Limits, Result
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.infra.text import one_line, value_line

# A call is kept only if gold is this quick, so that a slower right answer has room.
_GOLD_CALL_SECONDS, _CALL_SECONDS = 0.2, 2.0
_GOLD_WAIT_SECONDS, _MOST_EXTRA_SECONDS = 3, 30
_MOST_ALONE = 40


class Observation(Value):
    kind: str
    """`returns`, `raises`, `hangs`, `crashes` or `equals everything`."""
    form: Any = None
    """The value in canonical form, or the names of the exception's classes, nearest first."""
    shown: str = ""
    plain: bool = True
    """The value is data, with no objects of the project's own classes."""
    deliberate: bool = True
    """False for an exception that no `raise` in the project's code made."""
    varies: bool = False
    """The call read the clock or drew a random number."""
    sensitive: bool = False
    """It gave something else after other calls in one process, so it needs its own."""
    printed: str | None = None
    mutated: list[Any] | None = None
    """The forms of the arguments that the call changed. Where this or `printed` is None, anything will do."""
    mutated_shown: str = ""

    def bare(self) -> "Observation":
        """The result without the side effects."""
        return self.but(printed=None, mutated=None, mutated_shown="")

    def told(self, width: int = 400) -> str:
        verb = {"returns": "gives", "equals everything": "gives an object that equals everything"}
        shown = f" {value_line(self.shown, width)}" if self.kind in ("returns", "raises") else ""
        printed = f" and prints {value_line(repr(self.printed), width)}" if self.printed else ""
        mutated = f" and leaves its argument as {value_line(self.mutated_shown, width)}" if self.mutated else ""
        return verb.get(self.kind, one_line(self.kind)) + shown + printed + mutated


class _CallsReply(Value):
    observations: dict[int, Observation]


class Observed(NamedTuple):
    calls: dict[str, Observation]
    """A call is missing if the run ended before it."""
    exceeded: Cap | None = None


class Observer(NamedTuple):
    home: Home
    environment: Environment
    limits: Limits
    """Those of the whole suite, which imports all that the calls do."""
    warmth: Preload | None = None
    repeats: bool = False
    """The same calls will come again, so it pays to compile them here."""
    first: int | None = None
    """Stop after this many calls."""
    withheld: tuple[str, ...] = ()
    """The tests' data outside the test folders."""

    def observe(self, tree: Tree, calls: Sequence[str], *shared: Sequence[str]) -> Observed:
        """Each of `calls` gets a process of its own. The calls of each `shared` list run in turn in one."""
        return self._run(tree, calls, *shared)

    def observe_gold(self, gold: Tree, calls: Sequence[str], alone: bool = True) -> dict[str, Observation]:
        """What gold does on purpose, and does alike in two runs that differ in hash seed."""
        memory = self.home.path, build_stamp(self.home, self.environment), tree_digest(gold)
        known = _gold_memory(*memory) if alone else {}
        due = [call for call in calls if call not in known]
        seen = self._observe_twice(gold, due, alone)
        known |= {call: seen.get(call) for call in due}
        return {call: found for call in calls if (found := known[call])}

    def _observe_twice(self, gold: Tree, calls: Sequence[str], alone: bool) -> dict[str, Observation]:
        """Calls that share a process run in two orders, and those that then differ get one each."""

        def run(some: list[str], **options: Any) -> dict[str, Observation]:
            return self._run(gold, some if alone else [], [] if alone else some[::-1], **options).calls

        first = run(list(calls), seconds=_GOLD_CALL_SECONDS, hangs=4, alarm=_GOLD_WAIT_SECONDS)
        kept = [call for call, seen in first.items() if seen.kind in ("returns", "raises") and seen.deliberate]
        second = {call: seen for call, seen in run(kept, watch=True).items() if not seen.varies}
        steady = {call: first[call] for call, again in second.items() if agrees(first[call], again)}
        unlike = [] if alone else [call for call in calls if call in second and call not in steady][:_MOST_ALONE]
        apart = self._observe_twice(gold, unlike, alone=True) if unlike else {}
        return steady | {call: seen.but(sensitive=True) for call, seen in apart.items()}

    def _run(
        self,
        tree: Tree,
        alone: Sequence[str],
        *shared: Sequence[str],
        seconds: float = _CALL_SECONDS,
        hangs: int = 1,
        watch: bool = False,
        alarm: int = 0,
    ) -> Observed:
        if not (calls := [*alone, *itertools.chain(*shared)]):
            return Observed({})
        request = calls_request(alone, *shared) | {"seconds": seconds, "hangs": hangs, "first": self.first}
        request |= {"watch": watch, "alarm": alarm}
        result = self.run_untested(tree, "calls", request, seconds_for(calls), hash_seed=int(watch))
        reply = read_output(result, "observations.json", _CallsReply)
        seen = reply.observations if reply else {}
        return Observed({call: seen[index] for index, call in enumerate(calls) if index in seen}, result.exceeded)

    def run_untested(
        self, tree: Tree, program: str, request: dict[str, Any], more_seconds: float, hash_seed: int = 0
    ) -> Result:
        """The tests hold expected values, so they stay outside."""
        holds_expectations = Roles(self.environment.recipe, withheld=self.withheld).ownership.holds_expectations
        untested = {path: file for path, file in tree.items() if not holds_expectations(path, file.data)}
        limits = self.limits.plus(more_seconds)
        warmth, parent, tools = self.warmth, None, {}
        if warmth and program == "calls":
            parent = warmth.parent_of_calls(tree, request["calls"], request["watch"])
            tools = {BYTECODE: bytecode_of_calls(tuple(request["calls"]))} if self.repeats else {}
        files = warmth.with_bytecode(untested) if warmth else untested
        return run_guest(self.home, self.environment, files, program, request, limits, hash_seed, parent, tools)


def calls_request(alone: Sequence[str], *shared: Sequence[str]) -> dict[str, Any]:
    """For the guest program `calls`, as grading sends it."""
    ends = list(itertools.accumulate([*[1] * len(alone), *map(len, shared)]))
    request = {"calls": [*alone, *itertools.chain(*shared)], "ends": ends, "seconds": _CALL_SECONDS, "hangs": 1}
    return request | {"first": None, "watch": False, "alarm": 0, "asleep": 2 * _GOLD_WAIT_SECONDS}


def seconds_for(calls: Sequence[str]) -> float:
    """Of CPU time, beyond the suite's cap."""
    return min(len(calls) * _GOLD_CALL_SECONDS, _MOST_EXTRA_SECONDS)


@lru_cache(maxsize=4)
def _gold_memory(home: Path, build: str, gold: str) -> dict[str, Observation | None]:
    """A source's synthetic tasks share one gold tree, and many of their calls."""
    return {}
