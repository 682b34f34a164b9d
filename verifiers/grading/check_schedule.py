"""Deciding which of a verifier's checks one tree still needs, and running them in the cheapest order."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from swe_flywheel.environments.execution.run_calls import ObservedCalls
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.verifiers.failures import judge_first, judge_pins, judge_sealed
from swe_flywheel.verifiers.grading.cases import load_pins
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.confirmation import CallControl, Confirmed, run_and_confirm_tests
from swe_flywheel.verifiers.grading.result_cache import ResultCache
from swe_flywheel.verifiers.grading.selective_run import TestSelection
from swe_flywheel.verifiers.records import Failure, SealedCheck

_FIRST_PINS = 16
"""With the sealed checks, these few stop most wrong patches."""
_MOST_RUNS_OF_CALLS = 3
_STOPPED_EARLY = "up to the first failure"
"""Hashed into the key of a result that was cut short, so that it never stands in for a full one."""
_FIELDS_THAT_DEFINE_THE_TESTS = {"baseline", "fail_to_pass", "dropped", "files", "added", "waivers"}


class CheckSchedule:
    """The checks of one tree: the test suite, each sealed call, and each group of pins. Each has its own cache key.

    New results reach the cache only on `commit`, so that a grade that ends in an error leaves nothing behind.
    `setup_key` hashes all that a result depends on besides the tree and the check.
    """

    def __init__(
        self, checks: CheckRunner, control: CallControl, cache: ResultCache, setup_key: str, tree: Tree, quick: bool
    ) -> None:
        self._checks = checks
        self._control = control
        self._cache = cache
        self._tree = tree
        self._quick = quick
        self._uncommitted: dict[str, Confirmed] = {}

        verifier = checks.context.verifier
        self._tree_key = stable_id(setup_key, tree_digest(tree))
        self._suite_key = stable_id(self._tree_key, verifier.model_dump(include=_FIELDS_THAT_DEFINE_THE_TESTS))
        self._sealed = {stable_id(self._tree_key, check.model_dump()): check for check in verifier.sealed}
        self._pin_blobs = {stable_id(self._tree_key, blob): blob for blob in verifier.pins}
        self._test_keys = [self._suite_key]
        self._call_keys = [*self._sealed, *self._pin_blobs]
        self._stopped_suite_key = stable_id(self._suite_key, _STOPPED_EARLY)
        self._stopped_calls_key = stable_id(self._call_keys, _STOPPED_EARLY)
        if quick:
            self._test_keys.append(self._stopped_suite_key)
            self._call_keys.insert(0, self._stopped_calls_key)
        cache.prefetch(*self._test_keys, *self._call_keys)

    def test_failures(self) -> list[Failure]:
        """List the known failures of the test suite."""
        return self._failures_under(self._test_keys)

    def call_failures(self) -> list[Failure]:
        """List the known failures of sealed calls and pins."""
        return self._failures_under(self._call_keys)

    def failures(self) -> list[Failure]:
        """List all known failures, those of the tests first."""
        return [*self.test_failures(), *self.call_failures()]

    def is_done(self) -> bool:
        """Say whether the known results settle the grade, so that nothing has to run."""
        return self._is_decided() or all(map(self._result, (self._suite_key, *self._sealed, *self._pin_blobs)))

    def is_cacheable(self) -> bool:
        """Say whether every new result may be stored. Not if gold shared a failure, or a test passed only at times."""
        return all(confirmed.cacheable for confirmed in self._uncommitted.values())

    def run(self, selection: TestSelection | None) -> bool:
        """Run the checks that have no result yet: the calls, and then the tests. Say whether they had shortcuts.

        In a quick grade one failure decides, so the cheapest go first: a few calls, the selected tests, all calls,
        and last the whole suite. Without a `selection`, only a grade that comes to the tests counts towards a plan.
        """
        if self._quick and selection:
            tests_come_next = self._run_first_calls()
            if tests_come_next and selection.is_narrowed():
                self._run_suite(selection)
        failed_on_a_limit = not self._is_decided() and self._run_calls()
        if not (failed_on_a_limit or self._has_no_use_for_tests()):  # The tests would only exceed the limit again.
            selection = selection or self._checks.selection_for(self._tree)
            self._run_suite(selection)
        return selection is not None

    def commit(self) -> None:
        """Add the new results that may be stored to the cache."""
        for key, confirmed in self._uncommitted.items():
            if confirmed.cacheable:
                self._cache.add(key, confirmed.failure)

    def assume_calls_pass(self) -> None:
        """Count every sealed call and pin that has no result yet as passed, without running it."""
        for key in [*self._pending_sealed(), *self._pending_pins()]:
            self._uncommitted[key] = Confirmed(Failure())

    def record_passed_pins(self, blob: str) -> None:
        """Add to the cache that the tree passes the pins in `blob`, which the verifier need not have yet."""
        self._cache.add(stable_id(self._tree_key, blob), Failure())

    def _run_first_calls(self) -> bool:
        """Run the sealed calls and the first pins, if there are many pins. Say whether the tests should come next."""
        sealed = self._pending_sealed().values()
        pin_groups = self._pending_pins().values()
        if sum(not pin.reports for pin in chain(*pin_groups)) <= 4 * _FIRST_PINS:
            # The selected tests cost less than many observed tests do.
            return any(pin.reports for pin in chain(*pin_groups))
        observed = self._checks.observe(self._tree, sealed, *pin_groups, first_pins=_FIRST_PINS)
        failure = judge_first(chain(sealed, *pin_groups), observed)
        if failure.reasons and not self._excused_calls(chain(sealed, *pin_groups), [failure], observed):
            self._uncommitted[self._stopped_calls_key] = Confirmed(failure)
        return bool(observed.calls)

    def _run_calls(self) -> bool:
        """Run every pending sealed call and pin. Say whether the tree has failed and the run exceeded a limit."""
        sealed, pin_groups = self._pending_sealed(), self._pending_pins()
        if not (sealed or pin_groups):
            return False
        checks = [*sealed.values(), *chain(*pin_groups.values())]
        excused: set[str] = set()
        for _ in range(_MOST_RUNS_OF_CALLS):
            observed = self._checks.observe(self._tree, sealed.values(), *_without(pin_groups, excused).values())
            results = _judge(sealed, _without(pin_groups, excused), observed)
            # A result names only a few of the pins that failed. Those that take an excused one's place need gold too.
            while more := self._excused_calls(checks, results.values(), observed) - excused:
                excused |= more
                results = _judge(sealed, _without(pin_groups, excused), observed)
            # A pin that hung has kept others from running. If it is excused, those must still have their turn.
            if len(results) == len(sealed) + len(pin_groups) or any(result.reasons for result in results.values()):
                self._uncommitted |= {key: Confirmed(result, not excused) for key, result in results.items()}
                return observed.exceeded is not None and bool(self.failures())
        raise SandboxError("some sealed checks never had their turn, because of pins that gold fails too")

    def _excused_calls(
        self, checks: Iterable[SealedCheck], failures: Iterable[Failure], observed: ObservedCalls
    ) -> set[str]:
        """Run gold on the failed calls, and return the pins' calls that it no longer passes either."""
        failed_calls = {call for failure in failures for call in failure.failed_checks}
        failed = [check for check in checks if check.call in failed_calls]
        return self._control.excused_calls(self._checks, failed, observed) if failed else set()

    def _run_suite(self, selection: TestSelection | None) -> None:
        if self._has_no_use_for_tests():
            return
        confirmed = run_and_confirm_tests(self._checks, self._tree, selection, self._quick)
        stopped_early = self._quick and selection and confirmed.failure.reasons
        self._uncommitted[self._stopped_suite_key if stopped_early else self._suite_key] = confirmed

    def _result(self, key: str) -> Failure | None:
        return self._uncommitted[key].failure if key in self._uncommitted else self._cache.get(key)

    def _failures_under(self, keys: Iterable[str]) -> list[Failure]:
        return [result for result in map(self._result, keys) if result and result.reasons]

    def _is_decided(self) -> bool:
        """Say whether this is a quick grade that already has its one failure."""
        return self._quick and bool(self.failures())

    def _has_no_use_for_tests(self) -> bool:
        return bool(self._result(self._suite_key)) or self._is_decided()

    def _pending_sealed(self) -> dict[str, SealedCheck]:
        return {key: check for key, check in self._sealed.items() if not self._result(key)}

    def _pending_pins(self) -> dict[str, Sequence[SealedCheck]]:
        blobs = self._checks.context.home.blobs
        return {key: load_pins(blobs, blob) for key, blob in self._pin_blobs.items() if not self._result(key)}


def _without(pin_groups: Mapping[str, Sequence[SealedCheck]], calls: Collection[str]) -> dict[str, list[SealedCheck]]:
    return {key: [pin for pin in group if pin.call not in calls] for key, group in pin_groups.items()}


def _judge(
    sealed: Mapping[str, SealedCheck], pin_groups: Mapping[str, Sequence[SealedCheck]], observed: ObservedCalls
) -> dict[str, Failure]:
    """Judge each sealed check and each group of pins, by key. Leave out those that a hang kept from running."""
    results = {key: judge_sealed(check, observed) for key, check in sealed.items()}
    results |= {key: judge_pins(group, observed) for key, group in pin_groups.items()}
    return {key: result for key, result in results.items() if result is not None}
