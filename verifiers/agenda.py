"""Which of a verifier's checks one tree still needs, and in what order they run."""

from collections.abc import Sequence
from itertools import chain

from swe_flywheel.environments.trees import Tree, tree_digest
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.cases import load_pins
from swe_flywheel.verifiers.checks import Checks
from swe_flywheel.verifiers.judging import judge_first, judge_pins, judge_sealed
from swe_flywheel.verifiers.records import Failure, SealedCheck
from swe_flywheel.verifiers.results import Results
from swe_flywheel.verifiers.shortcuts import Route

_FIRST_PINS = 16
"""With the sealed checks, these few stop most wrong patches."""
_STOPPED = "up to the first failure"


class Agenda:
    def __init__(self, checks: Checks, results: Results, context: str, tree: Tree, quick: bool) -> None:
        self._checks, self._results, self._tree, self._quick = checks, results, tree, quick
        verifier, self._graded = checks.case.verifier, stable_id(context, tree_digest(tree))
        tests = verifier.model_dump(include={"baseline", "fail_to_pass", "dropped", "files", "added", "waivers"})
        self._suite = stable_id(self._graded, tests)
        self._sealed = {stable_id(self._graded, check.model_dump()): check for check in verifier.sealed}
        self._pins = {stable_id(self._graded, name): name for name in verifier.pins}
        calls = [*self._sealed, *self._pins]
        self._stopped_suite, self._stopped_calls = stable_id(self._suite, _STOPPED), stable_id(calls, _STOPPED)
        self._keys = [self._suite, *[self._stopped_suite, self._stopped_calls] * quick, *calls]
        results.look_up(*self._keys)

    def failures(self) -> list[Failure]:
        return [result for key in self._keys if (result := self._results.get(key)) and result.reasons]

    def is_done(self) -> bool:
        return self._is_decided() or self._results.keys() >= {self._suite, *self._sealed, *self._pins}

    def run(self, route: Route | None) -> None:
        """Where one failure decides, the cheapest go first: a few calls, the selected tests, all calls, the suite."""
        if self._quick and route and self._run_first_calls() and route.selects():
            self._run_suite(route)
        if not self._is_decided() and not self._run_calls():
            self._run_suite(route)

    def grant_calls(self) -> None:
        for key in {*self._sealed, *self._pins} - self._results.keys():
            self._results.keep(key, Failure())

    def grant_pins(self, name: str) -> None:
        self._results.keep(stable_id(self._graded, name), Failure())

    def _run_calls(self) -> bool:
        """Says whether the run passed a cap, which the tests would only pass again."""
        sealed, groups = self._due_sealed(), self._due_pins()
        observed = self._checks.observe(self._tree, sealed.values(), *groups.values())
        judged = {key: judge_sealed(check, observed) for key, check in sealed.items()}
        judged |= {key: judge_pins(group, observed) for key, group in groups.items()}
        for key, failure in judged.items():
            if failure:
                self._results.keep(key, failure)
        return observed.exceeded is not None

    def _run_first_calls(self) -> bool:
        """The start of what `_run_calls` does, where that is long. Says whether any call gave a result."""
        sealed, groups = self._due_sealed().values(), self._due_pins().values()
        if sum(map(len, groups)) <= 4 * _FIRST_PINS:
            return False
        observed = self._checks.observe(self._tree, sealed, *groups, first_pins=_FIRST_PINS)
        if (failure := judge_first(chain(sealed, *groups), observed)).reasons:
            self._results.keep(self._stopped_calls, failure)
        return bool(observed.calls)

    def _run_suite(self, route: Route | None) -> None:
        if self._suite not in self._results and not self._is_decided():
            failure = self._checks.run_suite(self._tree, route, self._quick)
            stopped = self._quick and route and failure.reasons
            self._results.keep(self._stopped_suite if stopped else self._suite, failure)

    def _is_decided(self) -> bool:
        return self._quick and bool(self.failures())

    def _due_sealed(self) -> dict[str, SealedCheck]:
        return {key: check for key, check in self._sealed.items() if key not in self._results}

    def _due_pins(self) -> dict[str, Sequence[SealedCheck]]:
        blobs = self._checks.ground.home.blobs
        return {key: load_pins(blobs, name) for key, name in self._pins.items() if key not in self._results}
