"""What is fixed about a task under one verifier version: its trees, its file roles, and what follows from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_calls import Observer
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import EXAMPLES_FILE
from swe_flywheel.environments.guest.rules.reports import waived_tests
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.records import Environment, Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case, load_pins
from swe_flywheel.verifiers.overlays.static_checks import PatchedTree, find_violation
from swe_flywheel.verifiers.records import SealedCheck, Verifier
from swe_flywheel.verifiers.screening.patch_filter import ScreenedPatch, screen_patch

_SCREENED_PATCHES_KEPT = 64


class RequiredTests(NamedTuple):
    """The tests that a tree must pass."""

    targets: list[str]
    """Those that fail on the starting tree."""
    others: list[str]

    def all(self) -> list[str]:
        """List the targets, and then the others."""
        return [*self.targets, *self.others]


@dataclass(frozen=True, eq=False)
class TaskContext:
    """A `Case` with its trees loaded. It is immutable and grades nothing: `Grader` does that."""

    home: Home
    case: Case
    start: Tree = field(repr=False)
    gold: Tree = field(repr=False)
    roles: Roles
    _screen: Callable[[bytes], ScreenedPatch] = field(repr=False)

    @classmethod
    def load(cls, home: Home, case: Case) -> "TaskContext":
        """Read the case's starting tree and gold tree from the home's blobs."""
        start, gold, roles = starting_tree(home, case.task), gold_tree(home, case.task), case.roles(home)

        @lru_cache(maxsize=_SCREENED_PATCHES_KEPT)
        def screen(patch: bytes) -> ScreenedPatch:
            return screen_patch(start, gold, patch, case.environment, roles)

        return cls(home, case, start, gold, roles, screen)

    def with_verifier(self, verifier: Verifier) -> "TaskContext":
        """Return the context of the same task under another verifier version."""
        case = self.case.but(verifier=verifier)
        if verifier.baseline != self.verifier.baseline and case.roles(self.home) != self.roles:  # Screening needs them.
            return TaskContext.load(self.home, case)
        return replace(self, case=case)

    @property
    def task(self) -> Task:
        """The task's record."""
        return self.case.task

    @property
    def environment(self) -> Environment:
        """The build that the task runs in."""
        return self.case.environment

    @property
    def verifier(self) -> Verifier:
        """The verifier version that this context is for."""
        return self.case.verifier

    def reference_patch(self) -> bytes:
        """Read the patch that this verifier version is known to pass."""
        return self.home.blobs.get(self.verifier.reference)

    def screen(self, patch: bytes) -> ScreenedPatch:
        """Apply a patch, keep its changes to the source, and list its attempts to cheat. Raises `PatchError`."""
        return self._screen(patch)

    def graded_tree(self, patch: bytes) -> Tree:
        """Return the tree that the checks run on: the patched source, and the verifier's files. Raises `PatchError`."""
        return self._screen(patch).tree

    def static_violations(self, patched: Tree) -> list[str]:
        """Describe the overlays that a patched tree breaks, as far as reading it shows."""
        submission = PatchedTree(self.start, patched, self.roles)
        violations = (find_violation(overlay, submission) for overlay in self.task.overlays)
        return [violation for violation in violations if violation]

    def with_own_tests(self, tree: Tree) -> Tree:
        """Add the verifier's own files to a tree: the tests that it relaxed or added, and the doctest examples."""
        blobs_by_path = dict(self.verifier.files)
        if self.verifier.baseline.doctests:
            blobs_by_path[EXAMPLES_FILE] = self.verifier.baseline.doctests
        files = {path: File(self.home.blobs.get(blob)) for path, blob in blobs_by_path.items()}
        return with_changes(tree, files) if files else tree

    def required_tests(self, tree: Tree) -> RequiredTests:
        """List the tests that `tree` must pass. A test is waived if it needs a private name that the tree lacks."""
        excused = {*self.verifier.dropped, *waived_tests(self.verifier.waivers, tree)}
        return RequiredTests(
            targets=[test for test in self.verifier.fail_to_pass if test not in excused],
            others=[test for test in self.case.pass_to_pass(self.home) if test not in excused],
        )

    def owns_test(self, test: str) -> bool:
        """Say whether a test is written in one of the verifier's files, where no patch can change it."""
        return self.roles.owns(TestId(test).path)

    def pin_groups(self) -> list[Sequence[SealedCheck]]:
        """Read the verifier's pins. Those of one group share a process and a stored result."""
        return [load_pins(self.home.blobs, blob) for blob in self.verifier.pins]

    def is_sealed(self, check: str) -> bool:
        """Say whether an entry of `Failure.failed_checks` is a sealed call, and not a test."""
        return any(sealed.call == check for sealed in self.case.sealed_checks(self.home))

    def observer(self) -> Observer:
        """Return an observer that runs calls in this task's environment, under its limits."""
        return self.case.observer(self.home)
