"""Applying the shared rules to an exported verifier: building the graded tree, and judging the programs' replies.

Nothing here touches the disk. A reply was written beside the patch's code, so it may have any shape.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..rules.comparison import failed_checks
from ..rules.ids import TestId
from ..rules.junit import worst_results
from ..rules.paths import Ownership
from ..rules.reports import check_report
from ..rules.screening import ChangeFilter
from ..rules.trees import changes_between, with_changes
from .files import TreeEntry, read_archive
from .messages import ChecksSpec, ProgramRun, SealedCheckSpec

_MALFORMED_REPLY = (TypeError, LookupError, ValueError, AttributeError)
_OBSERVATION_DEFAULTS = {"kind": "crashes", "form": None, "printed": None, "mutated": None, "deliberate": True}
_HONEST_SUITE_STATUS = 1  # Only the canaries fail.


class SuiteVerdict(NamedTuple):
    """What a run of the tests showed."""

    statuses: Mapping[str, str]
    """Each reported test's status, by its id."""
    faults: list[str]
    """All that is wrong besides the tests' own results."""


class ExportedVerifier(NamedTuple):
    """The content of an archive of checks."""

    spec: ChecksSpec
    files: dict[str, TreeEntry]
    """The verifier's files that differ from the starting tree's."""

    @classmethod
    def read(cls, path: str) -> ExportedVerifier:
        """Read the archive that an export wrote."""
        members = read_archive(path)
        spec = json.loads(members.pop("checks.json").data)
        return cls(spec, {name.partition("/")[2]: entry for name, entry in members.items()})

    def graded_tree(self, start: Mapping[str, TreeEntry], submitted: Mapping[str, TreeEntry]) -> dict[str, TreeEntry]:
        """Return the submission's changes to the source, applied to the starting tree, under the verifier's files."""
        spec = self.spec
        change_filter = ChangeFilter(
            project={*start, *spec["gold_adds"]},
            ownership=Ownership(**spec["ownership"]),
            roots=spec["roots"],
            taken_modules=set(spec["taken"]),
        )
        work = change_filter.without_leftovers(changes_between(start, submitted), submitted)
        with_hidden_files = with_changes(start, {**dict.fromkeys(spec["removed"]), **self.files})
        # Some of the files, such as a runner's reporter, are not the verifier's by their names.
        return with_changes(change_filter.graded_tree(start, work, with_hidden_files), self.files)

    def without_expectations(self, tree: Mapping[str, TreeEntry]) -> dict[str, TreeEntry]:
        """Return the tree for the sealed checks. The tests hold expected values, so they are not in it."""
        ownership = Ownership(**self.spec["ownership"])
        return {path: entry for path, entry in tree.items() if not ownership.holds_expectations(path, entry.data)}

    def sealed_faults(self, reply: Any) -> list[str]:
        """Judge the reply of the sealed checks' run."""
        calls = self.spec["calls"]["request"]["calls"]
        try:
            observed = {
                calls[int(index)]: SimpleNamespace(**{**_OBSERVATION_DEFAULTS, **fields})
                for index, fields in reply["observations"].items()
            }
        except _MALFORMED_REPLY:
            observed = {}
        faults = []
        if len(observed) < len(set(calls)):
            faults.append("the sealed checks did not all give a result")
        count = 0
        for group in self.spec["sealed"]:
            failed, strayed = failed_checks(map(_as_object, group), observed)
            count += len(failed) + len(strayed)
        if count:
            faults.append(f"{count} sealed checks failed")
        return faults

    def suite_run(self, tree: Mapping[str, TreeEntry]) -> tuple[ProgramRun, list[str]]:
        """Return the run of the tests for this tree, and its canaries' names, which are new if the runner allows."""
        run = self.spec["suite"].copy()
        if run["program"] != "suite":
            return run, self.spec["canaries"]
        canaries = [secrets.token_hex(4) for _ in self.spec["canaries"]]
        gold_modules = set(self.spec["known"])
        new_modules = [path for path in tree if path.endswith(".py") and path not in gold_modules]
        run["request"] = {**run["request"], "canaries": canaries, "sources": run["request"]["sources"] + new_modules}
        return run, canaries

    def judge_suite(self, canaries: list[str], status: int | None, reply: Any) -> SuiteVerdict:
        """Judge the run of the tests by its reply and its exit status, which is None after a timeout."""
        if status is None:
            return SuiteVerdict({}, ["the tests timed out"])
        try:
            return self._judge_reply(canaries, status, reply)
        except _MALFORMED_REPLY:
            return SuiteVerdict({}, ["the tests exited early"])

    def _judge_reply(self, canaries: list[str], status: int, reply: Any) -> SuiteVerdict:
        statuses: dict[str, str]
        if self.spec["suite"]["program"] == "suite":
            statuses = {test: outcome["status"] for test, outcome in reply["tests"].items()}
            canary_statuses = reply["canaries"]
            runner_changes = reply["runner_changes"]
            honest_status = _HONEST_SUITE_STATUS
        else:
            statuses = {test: result.status for test, result in worst_results(reply["files"]).items()}
            canary_statuses = {TestId(test).last_part: statuses[test] for test in statuses}
            runner_changes = []
            honest_status = None
        report_faults = check_report(
            canaries=canaries,
            canary_statuses=canary_statuses,
            runner_changes=runner_changes,
            gold_runner_changes=self.spec["runner_changes"],
            exit_status=status,
            honest_exit_status=honest_status,
        )
        faults = []
        if report_faults.new_runner_changes:
            faults.append("pytest was patched")
        if report_faults.wrong_exit_status:
            faults.append("pytest's exit status contradicts its results")
        if report_faults.canary_not_failed:
            faults.append("a canary test did not run and fail")
        return SuiteVerdict(statuses, faults)


def _as_object(check: SealedCheckSpec) -> SimpleNamespace:
    """Turn a check's keys into attributes, which is how `rules.comparison` reads them."""
    expected, unlike = (
        SimpleNamespace(**fields) if fields else None for fields in (check["expected"], check["unlike"])
    )
    return SimpleNamespace(**{**check, "expected": expected, "unlike": unlike})
