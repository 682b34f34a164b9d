"""The `verifiers` commands. The two that edit import their work late, because it loads libcst."""

import os
from pathlib import Path

from swe_flywheel.flows.maintenance.lineage import TaintedCheckpoint, tainted_checkpoints
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import read_user_file
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.hardening.results import AddedTests, Rollback
from swe_flywheel.verifiers.hardening.version_diff import (
    VerifierDetails,
    VerifierDiff,
    at_version,
    describe_verifier,
    diff_verifiers,
)


class AddTestResult(AddedTests):
    """The version that `verifiers add-test` made, and the checkpoints whose rewards are known to be wrong."""

    lineage: list[TaintedCheckpoint]


class RollbackResult(Rollback):
    """The version that `verifiers rollback` made, and the checkpoints whose rewards are known to be wrong."""

    lineage: list[TaintedCheckpoint]


def show_verifier(home: Home, case: Case, version: int | None) -> VerifierDetails:
    """Describe one version of a task's verifier, by default the newest."""
    return describe_verifier(home, at_version(home, case, version))


def show_verifier_diff(home: Home, case: Case, old: int | None, new: int | None) -> VerifierDiff:
    """Compare two versions. `new` defaults to the newest, and `old` to the one before `new`."""
    after = at_version(home, case, new)
    if old is None:
        old = max(after.verifier.version - 1, 1)
    return diff_verifiers(home, at_version(home, case, old), after)


def add_test_file(home: Home, case: Case, file: str | os.PathLike[str]) -> AddTestResult:
    """Make a new version that requires the tests in `file`."""
    from swe_flywheel.verifiers.hardening.manual_edits import MAX_TEST_BYTES, add_test

    source = read_user_file(Path(file), "test file", MAX_TEST_BYTES)
    edit = add_test(home, case, os.fspath(file), source)
    return {**edit, "lineage": tainted_checkpoints(home, [case.task.id])}


def roll_back_verifier(home: Home, case: Case, version: int | None) -> RollbackResult:
    """Make a new version that equals an earlier one, by default the one before the newest."""
    from swe_flywheel.verifiers.hardening.manual_edits import rollback

    edit = rollback(home, case, version)
    return {**edit, "lineage": tainted_checkpoints(home, [case.task.id])}
