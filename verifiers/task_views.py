"""Tasks as plain data: for the commands that list and show them, and for the published dataset."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from typing_extensions import TypedDict

from swe_flywheel.environments.records import OverlayName, Source
from swe_flywheel.environments.sets.benchmarks import benchmark_tasks
from swe_flywheel.environments.sets.publish import publish
from swe_flywheel.environments.sources.mining_log import CpuSeconds, cpu_seconds_of, latest_attempts, tasks_in_sets
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Kind, Split
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.baselines.lost_tests import LostTest, load_lost_tests
from swe_flywheel.verifiers.grading.cases import Case, cases_in, load_cases
from swe_flywheel.verifiers.records import AuditPass
from swe_flywheel.verifiers.strength import Strength, load_strengths

AuditState = Literal["audited", "unaudited", "not yet"]
"""`unaudited` means that the audit ran, and found no input that tells the starting tree from gold."""


class TrustFields(TypedDict):
    """The fields that say how far a task's rewards can be trusted."""

    verifier_version: int
    forgeable: bool
    audit: AuditState


class SizeRow(TypedDict):
    """The files and lines that gold changes in the source."""

    files: int
    added: int
    removed: int


class OverlayRow(TypedDict):
    """An overlay, and its requirement as the statement words it."""

    name: OverlayName
    requirement: str


class TaskSummary(TrustFields):
    """One row of `flywheel tasks list`."""

    kind: Kind
    focus: str
    commit: str | None
    id: str
    size: SizeRow
    split: Split
    leaky: bool
    change: str
    state: Literal["active", "quarantined"]
    hardened: bool
    strength: Strength


class TaskDetails(TaskSummary):
    """What `flywheel tasks show` prints about a task and its verifier."""

    source: str
    environment: str
    statement: str
    gold_patch: str
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    sealed_checks: list[str]
    overlays: list[OverlayRow]
    lost_tests: list[LostTest]
    python: str | None
    dependencies: list[str]
    quarantine_reason: str | None
    scope: list[str] | None
    """The files and tests that it was admitted on. None stands for the whole suite."""
    unmatched_tests: list[str]
    """The ids that its imported row lists, and that match no test."""
    cpu_seconds: CpuSeconds | None
    """What its admission cost."""


class DatasetRow(TypedDict):
    """One task of a published dataset. The first five columns are SWE-bench's."""

    instance_id: str
    problem_statement: str
    patch: str
    FAIL_TO_PASS: list[str]
    PASS_TO_PASS: list[str]
    leaked_lines: int
    overlays: list[OverlayName]
    repository: str
    fingerprint: str
    code: str
    source: str
    kind: Kind
    change: str
    commit: str | None
    size: SizeRow
    split: Split
    leaky: bool
    environment: str
    verifier_version: int
    forgeable: bool
    license: str | None


def trust_fields(store: Store, cases: Collection[Case]) -> dict[str, TrustFields]:
    """Return the trust fields of each task, by its id."""
    # Only counts are read, since the records of audit passes list every rollout.
    keys = [f"{case.task.id}/{reached}" for case in cases for reached in (0, 1)]
    audit_passes = store.tally(AuditPass, "task/reached", keys)

    def audit_state(task: str) -> AuditState:
        if f"{task}/1" in audit_passes:
            return "audited"
        return "unaudited" if f"{task}/0" in audit_passes else "not yet"

    return {
        case.task.id: {
            "verifier_version": case.verifier.version,
            "forgeable": case.verifier.forgeable,
            "audit": audit_state(case.task.id),
        }
        for case in cases
    }


def summarize_tasks(store: Store, cases: Sequence[Case]) -> list[TaskSummary]:
    """Summarize each task in one row."""
    trust = trust_fields(store, cases)
    strengths = load_strengths(store, [case.verifier for case in cases])
    return [_summarize(case, trust[case.task.id], strengths[case.task.id]) for case in cases]


def _summarize(case: Case, trust: TrustFields, strength: Strength) -> TaskSummary:
    task = case.task
    return {
        "kind": task.kind,
        "focus": task.focus,
        "commit": task.commit,
        "id": task.id,
        "size": {"files": task.size.files, "added": task.size.added, "removed": task.size.removed},
        "split": task.split,
        "leaky": task.leaky,
        "change": "commit" if task.kind == "commit" else task.change,
        "state": "quarantined" if case.quarantine else "active",
        "verifier_version": trust["verifier_version"],
        "forgeable": trust["forgeable"],
        "hardened": case.verifier.hardened,
        "audit": trust["audit"],
        "strength": strength,
    }


def describe_task(home: Home, case: Case) -> TaskDetails:
    """Describe a task in full: its statement, gold patch, checks and dependencies."""
    (summary,) = summarize_tasks(home.store, [case])
    scope = case.verifier.baseline.scope
    return {
        **summary,
        "source": home.store.require(Source, case.task.source).location,
        "environment": case.environment.id,
        "statement": case.verifier.statement,
        "gold_patch": home.blobs.get(case.task.gold_patch).decode(errors="surrogateescape"),
        "fail_to_pass": case.verifier.fail_to_pass,
        "pass_to_pass": case.pass_to_pass(home),
        "sealed_checks": [check.call for check in case.sealed_checks(home)],
        "overlays": [{"name": overlay.name, "requirement": overlay.requirement} for overlay in case.task.overlays],
        "lost_tests": load_lost_tests(home.blobs, [case.verifier.baseline]),
        "python": case.environment.recipe.python,
        "dependencies": case.environment.lock,
        "quarantine_reason": case.quarantine,
        "scope": None if scope is None else list(scope),
        "unmatched_tests": list(case.verifier.unmatched),
        "cpu_seconds": cpu_seconds_of(case.task),
    }


def lost_tests_of_source(home: Home, source: str) -> list[LostTest]:
    """List the tests of a source that guard none of its tasks, with the cause of each."""
    tasks = [task for task in tasks_in_sets(home.store) if task.source == source]
    return load_lost_tests(home.blobs, (case.verifier.baseline for case in load_cases(home.store, tasks)))


def publish_set(home: Home, set_name: str) -> Path | None:
    """Write the set's active tasks to its dataset folder. Raise `QualityGateFailed` if they fail the quality gate.

    Tasks from a benchmark's repository are left out.
    """
    active = [case for case in cases_in(home.store, set_name) if case.quarantine is None]
    withheld = benchmark_tasks(home, (case.task for case in active))
    return publish(home, set_name, dataset_rows(home, [case for case in active if case.task.id not in withheld]))


def dataset_rows(home: Home, cases: Sequence[Case]) -> list[DatasetRow]:
    """Make each task's row of a published dataset."""
    licences = {source: visit.license for source, visit in latest_attempts(home.store).items()}
    return [_dataset_row(home, case, licences.get(case.task.source)) for case in cases]


def _dataset_row(home: Home, case: Case, licence: str | None) -> DatasetRow:
    task = case.task
    described = describe_task(home, case)
    return {
        "instance_id": task.id,
        "problem_statement": described["statement"],
        "patch": described["gold_patch"],
        "FAIL_TO_PASS": described["fail_to_pass"],
        "PASS_TO_PASS": described["pass_to_pass"],
        "leaked_lines": len(case.leak_detector(home).find_leaks(described["statement"])),
        "overlays": [overlay.name for overlay in task.overlays],
        "repository": home.store.require(Source, task.source).repository,
        "fingerprint": task.fingerprint,
        "code": task.code,
        "source": described["source"],
        "kind": task.kind,
        "change": described["change"],
        "commit": task.commit,
        "size": described["size"],
        "split": task.split,
        "leaky": task.leaky,
        "environment": described["environment"],
        "verifier_version": described["verifier_version"],
        "forgeable": described["forgeable"],
        "license": licence,
    }
