"""Running calls in a sandbox and comparing, outside it, the canonical forms of what they gave."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.builds import build_stamp, run_guest
from swe_flywheel.environments.layout import holds_expectations
from swe_flywheel.environments.outcomes import read_output
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.trees import Tree, tree_digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Cap, Limits
from swe_flywheel.infra.store import Value
from swe_flywheel.infra.text import one_line, value_line

# A call is kept only if gold is this quick, so that a slower right answer has room.
_GOLD_CALL_SECONDS, _CALL_SECONDS = 0.2, 2.0
_GOLD_WAIT_SECONDS = 3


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

    def told(self, width: int = 400) -> str:
        verb = {"returns": "gives", "equals everything": "gives an object that equals everything"}
        shown = f" {value_line(self.shown, width)}" if self.kind in ("returns", "raises") else ""
        return verb.get(self.kind, one_line(self.kind)) + shown


class _Reply(Value):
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

    def observe(self, tree: Tree, calls: Sequence[str]) -> Observed:
        return self._run(tree, calls, seconds=_CALL_SECONDS, hangs=1, watch=False)

    def observe_gold(self, gold: Tree, calls: Sequence[str]) -> dict[str, Observation]:
        """What gold does on purpose, and does alike in two runs that differ in hash seed."""
        known = _gold_memory(self.home.path, build_stamp(self.home, self.environment), tree_digest(gold))
        due = [call for call in calls if call not in known]
        seen = self._observe_twice(gold, due)
        known |= {call: seen.get(call) for call in due}
        return {call: found for call in calls if (found := known[call])}

    def _observe_twice(self, gold: Tree, calls: Sequence[str]) -> dict[str, Observation]:
        first = self._run(gold, calls, seconds=_GOLD_CALL_SECONDS, hangs=4, watch=False, alarm=_GOLD_WAIT_SECONDS).calls
        kept = [call for call, seen in first.items() if seen.kind in ("returns", "raises") and seen.deliberate]
        second = self._run(gold, kept, seconds=_CALL_SECONDS, hangs=1, watch=True).calls
        return {call: first[call] for call, again in second.items() if not again.varies and agrees(first[call], again)}

    def _run(
        self, tree: Tree, calls: Sequence[str], *, seconds: float, hangs: int, watch: bool, alarm: int = 0
    ) -> Observed:
        if not calls:
            return Observed({})
        # The tests hold expected values, so they stay outside.
        untested = {path: file for path, file in tree.items() if not holds_expectations(path, file.data)}
        more = len(calls) * _GOLD_CALL_SECONDS
        caps = self.limits
        limits = replace(caps, cpu_seconds=caps.cpu_seconds + more, wall_seconds=caps.wall_seconds + 2 * more)
        request = {"calls": list(calls), "seconds": seconds, "hangs": hangs, "watch": watch, "alarm": alarm}
        result = run_guest(self.home, self.environment, untested, "calls", request, limits, hash_seed=int(watch))
        reply = read_output(result, "observations.json", _Reply)
        seen = reply.observations if reply else {}
        return Observed({call: seen[index] for index, call in enumerate(calls) if index in seen}, result.exceeded)


@lru_cache(maxsize=4)
def _gold_memory(home: Path, build: str, gold: str) -> dict[str, Observation | None]:
    """A source's synthetic tasks share one gold tree, and many of their calls."""
    return {}


def agrees(expected: Observation, actual: Observation) -> bool:
    """Equal but for what a right patch may change: wording, a subclass of the exception, the numeric type."""
    if expected.kind != actual.kind:
        return False
    if expected.kind == "raises":
        return isinstance(actual.form, list) and bool(expected.form) and expected.form[0] in actual.form
    return _same_form(expected.form, actual.form)


def _same_form(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_form, one, other))
    if {type(one), type(other)} in ({float}, {float, int}):
        return max(abs(one), abs(other)) < 1e308 and math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
    return bool(one == other)
