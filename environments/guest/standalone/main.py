"""Grades the workspace, or an archive of one. Prints a line for each check as `pytest -rA` does.

Usage: CHECKS_ARCHIVE [SUBMISSION_ARCHIVE]. The exit status is 0 for a pass, 1 for a fail and 2 for an error of ours.
"""

from __future__ import annotations

import json
import os
import re
import secrets
import sys
import tarfile
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ..rules import comparison as agreement
from ..rules import paths
from ..rules.junit import worst_results
from .files import SubmissionTooLarge, TreeEntry, overlaid, read_archive, read_folder
from .run_unprivileged import run, set_aside

START = "/flywheel/start.tar"
VERDICT = "flywheel::verdict"
"""Stands in a list of tests for all that is no test: the sealed checks, the canaries and pytest's integrity."""
_UNSEEN = {"kind": "crashes", "form": None, "printed": None, "mutated": None, "deliberate": True}


def spaceless(test: str) -> str:
    """SWE-bench's parser cuts an id at a space."""
    return re.sub(r"\s|[\x00-\x1f\ud800-\udfff]", lambda found: f"%{ord(found[0]):02X}", test)


def graded_tree(
    spec: dict[str, Any], start: dict[str, TreeEntry], submitted: dict[str, TreeEntry]
) -> dict[str, TreeEntry]:
    """Only changes to the source cross over."""

    def is_ours(path: str) -> bool:
        shadows = path not in start and path not in spec["gold_adds"] and paths.top_module(path, spec["roots"]) in taken
        return shadows or paths.is_leftover(path) or ownership.owns(path)

    taken, gone, ownership = set(spec["taken"]), set(spec["removed"]), paths.Ownership(**spec["ownership"])
    own = {path: one for path, one in start.items() if is_ours(path) and path not in gone}
    return overlaid({path: one for path, one in submitted.items() if not is_ours(path)}, own)


def _sealed_faults(spec: dict[str, Any], tree: dict[str, TreeEntry]) -> Iterator[str]:
    """The tests hold expected values, so they are not there."""
    step, ownership = spec["calls"], paths.Ownership(**spec["ownership"])
    untested = {path: one for path, one in tree.items() if not ownership.holds_expectations(path, one.data)}
    reply, calls = run(step, untested)[1], step["request"]["calls"]
    try:
        seen = {calls[int(at)]: SimpleNamespace(**{**_UNSEEN, **one}) for at, one in reply["observations"].items()}
    except (TypeError, LookupError, ValueError, AttributeError):
        seen = {}
    if len(seen) < len(set(calls)):
        yield "the sealed checks did not all give a result"
    groups = (list(map(_check, group)) for group in spec["sealed"])
    if count := sum(len(found) for group in groups for found in agreement.failures(group, seen)):
        yield f"{count} sealed checks failed"


def _check(fields: dict[str, Any]) -> SimpleNamespace:
    told = {name: fields[name] and SimpleNamespace(**fields[name]) for name in ("expected", "unlike")}
    return SimpleNamespace(**{**fields, **told})


def _suite(spec: dict[str, Any], tree: dict[str, TreeEntry]) -> tuple[set[str], list[str]]:
    """The tests that passed, and what else is wrong."""
    step, canaries = spec["suite"], spec["canaries"]
    if step["program"] == "suite":
        canaries, request = [secrets.token_hex(4) for _ in canaries], step["request"]
        added = [path for path in tree if path.endswith(".py") and path not in spec["known"]]
        request.update(canaries=canaries, sources=[*request["sources"], *added])
    status, report = run(step, tree)
    with suppress(TypeError, LookupError, ValueError, AttributeError):
        if step["program"] == "command":
            statuses = {test: one.status for test, one in worst_results(report["files"]).items()}
            sung = {test.rpartition("::")[2]: one for test, one in statuses.items()}
            faults = {}
        else:
            statuses, sung = {test: one["status"] for test, one in report["tests"].items()}, report["canaries"]
            faults = {
                "pytest was patched": not set(report["runner_changes"]) <= set(spec["runner_changes"]),
                "pytest's exit status contradicts its results": status != 1,
            }
        faults["a canary test did not run and fail"] = any(sung.get(name) != "failed" for name in canaries)
        return {test for test, one in statuses.items() if one == "passed"}, [what for what in faults if faults[what]]
    return set(), ["the tests timed out" if status is None else "the tests exited early"]


def _waived(spec: dict[str, Any], tree: dict[str, TreeEntry]) -> set[str]:
    waived = set()
    for key, tests in spec["waivers"].items():
        path, _, name = key.rpartition("::")
        if not (path in tree and re.search(rb"\b%b\b" % name.encode(), tree[path].data)):
            waived.update(tests)
    return waived


def _grade(spec: dict[str, Any], hidden: dict[str, TreeEntry], submission: str | None) -> tuple[set[str], list[str]]:
    start = read_archive(START)
    try:
        submitted = read_archive(submission) if submission else read_folder("/work")
    except (SubmissionTooLarge, tarfile.TarError, EOFError, KeyError):
        return set(), ["the submission is too large, or is no archive"]
    tree = overlaid(graded_tree(spec, start, submitted), hidden)
    with tempfile.TemporaryDirectory(dir="/flywheel") as private, set_aside(private):
        faults = list(_sealed_faults(spec, tree)) if spec["sealed"] else []
        passed, more = _suite(spec, tree)
    return passed | _waived(spec, tree), faults + more


def main(checks: str, submission: str | None = None) -> int:
    if os.geteuid() or not os.path.exists(START):
        print("error: this runs only as root, in the image that `flywheel images build` made for the task")
        return 2
    os.umask(0o022)
    bundle = read_archive(checks)
    spec = json.loads(bundle.pop("checks.json").data)
    passed, faults = _grade(spec, {path.partition("/")[2]: one for path, one in bundle.items()}, submission)
    for test in spec["tests"]:
        print("PASSED" if test in passed else "FAILED", spaceless(test))
    solved = not faults and passed.issuperset(spec["tests"])
    print("PASSED" if solved else "FAILED", VERDICT, *(["-", "; ".join(faults)] if faults else []))
    return int(not solved)


def command() -> None:
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception:  # Python's own status for it would read as a fail.
        traceback.print_exc()
        sys.exit(2)
