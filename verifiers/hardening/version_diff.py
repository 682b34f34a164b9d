"""A verifier's versions as plain data, and the differences between two of them."""

import difflib
from collections.abc import Sequence

from typing_extensions import TypedDict

from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.observing.scripts import line_of
from swe_flywheel.environments.records import Task, restores_the_original
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case, load_cases
from swe_flywheel.verifiers.hardening.results import VersionStep
from swe_flywheel.verifiers.records import Evidence, SealedCheck, Verifier

_EVIDENCE: dict[Evidence, str] = {
    "unchanged": "the starting tree and gold agree",
    "answered": "the starting tree and gold both give a result",
    "asserted": "a target test asserts it",
    "generalised": "a test asserts it for a like input, and it needs no changed line that the targets do not run",
    "stated": "the advisor, a model, ruled that the statement decides it",
    "original": "gold is the original code",
    "labelled": "a patch that a person called wrong does otherwise",
}


class SealedCheckRow(TypedDict):
    """A sealed call, and what it must do, in words."""

    call: str
    expected: str
    evidence: str
    """Why that is fair to require."""


class VersionRow(TypedDict):
    """One version in a verifier's history."""

    version: int
    changes: list[str]


class VerifierDetails(TypedDict):
    """What `flywheel verifiers show` prints. Most keys are fields of `Verifier`."""

    task: str
    version: int
    statement: str
    forgeable: bool
    changes: list[str]
    hardened: bool
    held: bool
    fail_to_pass: list[str]
    dropped: list[str]
    added: list[str]
    waivers: dict[str, list[str]]
    pass_to_pass: list[str]
    sealed_checks: list[SealedCheckRow]
    test_files: list[str]
    quarantine_reason: str | None
    versions: list[VersionRow]


class VerifierDiff(VersionStep):
    """What `flywheel verifiers diff` prints."""

    statement: str
    """A unified diff, as `test_files` is."""
    tests_added: list[str]
    tests_removed: list[str]
    sealed_added: list[SealedCheckRow]
    sealed_removed: list[SealedCheckRow]
    waivers: dict[str, list[str]]
    """Those that are new or have changed."""
    test_files: str


def at_version(home: Home, case: Case, version: int | None) -> Case:
    """Return the case with another version of its verifier, or as it is for None. Raises `InputError`."""
    if version in (None, case.verifier.version):
        return case
    if version and home.store.get(Verifier, f"{case.task.id}@{version}"):
        return load_cases(home.store, [home.store.require(Task, case.task.id)], {case.task.id: version})[0]
    raise InputError(f"task {case.task.id} has no verifier version {version}; its newest is {case.verifier.version}")


def describe_verifier(home: Home, case: Case) -> VerifierDetails:
    """Describe the case's verifier in full, with the changes of every version that the task has."""
    verifier = case.verifier
    all_versions = home.store.find(Verifier, task=case.task.id)
    return {
        "task": verifier.task,
        "version": verifier.version,
        "statement": verifier.statement,
        "forgeable": verifier.forgeable,
        "changes": list(verifier.changes),
        "hardened": verifier.hardened,
        "held": verifier.held,
        "fail_to_pass": list(verifier.fail_to_pass),
        "dropped": list(verifier.dropped),
        "added": list(verifier.added),
        "waivers": dict(verifier.waivers),
        "pass_to_pass": case.pass_to_pass(home),
        "sealed_checks": _sealed_rows(home, case),
        "test_files": sorted(verifier.files),
        "quarantine_reason": case.quarantine,
        "versions": [{"version": stored.version, "changes": list(stored.changes)} for stored in all_versions],
    }


def diff_verifiers(home: Home, old: Case, new: Case) -> VerifierDiff:
    """Compare two verifier versions of one task: their statements, required tests, sealed checks and test files."""
    old_tests = {*old.verifier.fail_to_pass, *old.pass_to_pass(home)}
    new_tests = {*new.verifier.fail_to_pass, *new.pass_to_pass(home)}
    old_checks, new_checks = _sealed_rows(home, old), _sealed_rows(home, new)
    first, last = sorted((old.verifier.version, new.verifier.version))
    between = [stored for stored in home.store.find(Verifier, task=new.task.id) if first < stored.version <= last]
    paths = sorted({*old.verifier.files, *new.verifier.files})
    file_diffs = (_unified_diff(_test_file(home, old, path), _test_file(home, new, path), path) for path in paths)
    return {
        "task": new.task.id,
        "from": old.verifier.version,
        "to": new.verifier.version,
        "changes": [change for stored in between for change in stored.changes],
        "statement": _unified_diff(old.verifier.statement, new.verifier.statement, "statement"),
        "tests_added": sorted(new_tests - old_tests),
        "tests_removed": sorted(old_tests - new_tests),
        "sealed_added": _only_in(new_checks, old_checks),
        "sealed_removed": _only_in(old_checks, new_checks),
        "waivers": {
            location: tests
            for location, tests in new.verifier.waivers.items()
            if old.verifier.waivers.get(location) != tests
        },
        "test_files": "".join(file_diffs),
    }


def _sealed_rows(home: Home, case: Case) -> list[SealedCheckRow]:
    is_original = restores_the_original(case.task.kind)
    return [
        {
            "call": check.call,
            "expected": _describe_expectation(check),
            "evidence": _describe_evidence(check, is_original),
        }
        for check in case.sealed_checks(home)
    ]


def _describe_evidence(check: SealedCheck, gold_is_the_original: bool) -> str:
    if check.reports:
        kinds = dict.fromkeys(expectation.evidence for expectation in check.reports.values())
        return "; ".join(_EVIDENCE[kind] for kind in kinds)
    if gold_is_the_original:
        return _EVIDENCE["original"]
    return "a target test or the statement leads to this call, or the starting tree and gold agree on it"


def _describe_expectation(check: SealedCheck) -> str:
    if check.reports:
        required = [(key, each) for key, each in check.reports.items() if each.is_telling]
        text = "; ".join(f"line {line_of(key)} {each.describe()}" for key, each in required)
    elif check.expected:
        text = check.expected.describe()
    elif check.unlike:
        text = f"succeeds, and no longer {check.unlike.describe()}"
    else:
        text = "succeeds"
    if check.lenient:
        text += " (a few of its kind may differ)"
    if check.may_refuse:
        text += ", or is refused on purpose"
    return text


def _only_in(rows: Sequence[SealedCheckRow], others: Sequence[SealedCheckRow]) -> list[SealedCheckRow]:
    """List the distinct rows that are not among the others."""
    excluded = {(row["call"], row["expected"]) for row in others}
    distinct = {(row["call"], row["expected"]): row for row in rows}
    return [row for key, row in distinct.items() if key not in excluded]


def _test_file(home: Home, case: Case, path: str) -> str:
    """Read a test file as this version runs it: its own copy if it has one, or else gold's."""
    blob = case.verifier.files.get(path)
    data = home.blobs.get(blob) if blob else content(gold_tree(home, case.task), path)
    return data.decode(errors="replace")


def _unified_diff(old: str, new: str, name: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm="")
    return "".join(f"{line}\n" for line in lines)
