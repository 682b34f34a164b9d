"""Which of a verifier's checks one tree still needs, and in what order they run."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from swe_flywheel.environments.execution.run_calls import Observed
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.failures import judge_first, judge_pins, judge_sealed
from swe_flywheel.verifiers.grading.cases import load_pins
from swe_flywheel.verifiers.grading.check_runner import Checks
from swe_flywheel.verifiers.grading.confirmation import CallControl, Confirmed, confirmed_suite
from swe_flywheel.verifiers.grading.result_cache import Results
from swe_flywheel.verifiers.grading.selective_run import TestSelection
from swe_flywheel.verifiers.records import Failure, SealedCheck

_FIRST_PINS = 16
"""With the sealed checks, these few stop most wrong patches."""
_STOPPED = "up to the first failure"


class CheckSchedule:
    """What it finds joins `results` only on `keep`, so that a grade that ends in an error leaves nothing behind."""

    def __init__(
        self, checks: Checks, control: CallControl, results: Results, context: str, tree: Tree, quick: bool
    ) -> None:
        self._checks, self._control, self._results, self._tree, self._quick = checks, control, results, tree, quick
        verifier, self._graded = checks.case.verifier, stable_id(context, tree_digest(tree))
        tests = verifier.model_dump(include={"baseline", "fail_to_pass", "dropped", "files", "added", "waivers"})
        self._suite = stable_id(self._graded, tests)
        self._sealed = {stable_id(self._graded, check.model_dump()): check for check in verifier.sealed}
        self._pins = {stable_id(self._graded, name): name for name in verifier.pins}
        calls = [*self._sealed, *self._pins]
        self._stopped_suite, self._stopped_calls = stable_id(self._suite, _STOPPED), stable_id(calls, _STOPPED)
        self._keys = [self._suite, *[self._stopped_suite, self._stopped_calls] * quick, *calls]
        self._found: dict[str, Confirmed] = {}
        results.look_up(*self._keys)

    def failures(self) -> list[Failure]:
        return [result for key in self._keys if (result := self._result(key)) and result.reasons]

    def is_done(self) -> bool:
        return self._is_decided() or all(map(self._result, (self._suite, *self._sealed, *self._pins)))

    def is_lasting(self) -> bool:
        """False if gold shared a failure, or the tree passed a test only at times."""
        return all(found.lasting for found in self._found.values())

    def keep(self) -> None:
        for key, found in self._found.items():
            if found.lasting:
                self._results.keep(key, found.failure)

    def run(self, route: TestSelection | None) -> None:
        """Where one failure decides, the cheapest go first: a few calls, the selected tests, all calls, the suite."""
        if self._quick and route and self._run_first_calls() and route.selects():
            self._run_suite(route)
        if not self._is_decided() and not self._run_calls():
            self._run_suite(route)

    def grant_calls(self) -> None:
        self._found |= dict.fromkeys([*self._due_sealed(), *self._due_pins()], Confirmed(Failure()))

    def grant_pins(self, name: str) -> None:
        self._results.keep(stable_id(self._graded, name), Failure())

    def _run_calls(self) -> bool:
        """Says whether the run passed a cap, which the tests would only pass again."""
        sealed, groups = self._due_sealed(), self._due_pins()
        observed = self._checks.observe(self._tree, sealed.values(), *groups.values())

        def judged(excused: Collection[str]) -> dict[str, Failure]:
            found = {key: judge_sealed(check, observed) for key, check in sealed.items()}
            for key, group in groups.items():
                found[key] = judge_pins([pin for pin in group if pin.call not in excused], observed)
            return {key: failure for key, failure in found.items() if failure}

        failures = judged(())
        excused = self._excused(chain(sealed.values(), *groups.values()), failures.values(), observed)
        for key, failure in (judged(excused) if excused else failures).items():
            self._found[key] = Confirmed(failure, lasting=not excused)
        return observed.exceeded is not None and bool(self.failures())

    def _run_first_calls(self) -> bool:
        """The start of what `_run_calls` does, where that is long. Says whether any call gave a result."""
        sealed, groups = self._due_sealed().values(), self._due_pins().values()
        if sum(map(len, groups)) <= 4 * _FIRST_PINS:
            return False
        observed = self._checks.observe(self._tree, sealed, *groups, first_pins=_FIRST_PINS)
        failure = judge_first(chain(sealed, *groups), observed)
        if failure.reasons and not self._excused(chain(sealed, *groups), [failure], observed):
            self._found[self._stopped_calls] = Confirmed(failure)
        return bool(observed.calls)

    def _excused(self, checks: Iterable[SealedCheck], failures: Iterable[Failure], observed: Observed) -> set[str]:
        calls = {call for failure in failures for call in failure.failed_checks}
        failed = [check for check in checks if check.call in calls]
        return self._control.excused(self._checks, failed, observed) if failed else set()

    def _run_suite(self, route: TestSelection | None) -> None:
        if not self._result(self._suite) and not self._is_decided():
            found = confirmed_suite(self._checks, self._tree, route, self._quick)
            stopped = self._quick and route and found.failure.reasons
            self._found[self._stopped_suite if stopped else self._suite] = found

    def _result(self, key: str) -> Failure | None:
        return self._found[key].failure if key in self._found else self._results.get(key)

    def _is_decided(self) -> bool:
        return self._quick and bool(self.failures())

    def _due_sealed(self) -> dict[str, SealedCheck]:
        return {key: check for key, check in self._sealed.items() if not self._result(key)}

    def _due_pins(self) -> dict[str, Sequence[SealedCheck]]:
        blobs = self._checks.ground.home.blobs
        return {key: load_pins(blobs, name) for key, name in self._pins.items() if not self._result(key)}
