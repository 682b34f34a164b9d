"""Grades the workspace, or an archive of one, and prints a line for each test as `pytest -rA` does.

Usage: CHECKS_ARCHIVE [SUBMISSION_ARCHIVE]. The exit status is 0 for a pass, 1 for a fail and 2 for an error of ours.
"""

from __future__ import annotations

import os
import re
import sys
import tarfile
import traceback

from ..rules.reports import unmet_tests, waived_tests
from .checks import ExportedVerifier
from .files import SubmissionTooLarge, read_archive, read_folder
from .run_unprivileged import WORKSPACE, run_program, workspace_hidden

START_ARCHIVE = "/flywheel/start.tar"
"""Where a task's image keeps its starting tree."""
VERDICT_TEST = "flywheel::verdict"
"""Stands in a list of tests for all that is no test: the sealed checks, the canaries and the runner's integrity."""
_PASS, _FAIL, _ERROR = 0, 1, 2


def command() -> None:
    """Run `main` on the command line's arguments, and exit with its status."""
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception:  # Python's own status for an exception would read as a fail.
        traceback.print_exc()
        sys.exit(_ERROR)


def main(checks_archive: str, submission_archive: str | None = None) -> int:
    """Grade a submission, by default the workspace. Print the results, and return the exit status."""
    if os.geteuid() != 0 or not os.path.exists(START_ARCHIVE):
        print("error: this runs only as root, in the image that `flywheel images build` made for the task")
        return _ERROR
    os.umask(0o022)
    verifier = ExportedVerifier.read(checks_archive)
    failed_tests, faults = _grade(verifier, submission_archive)
    for test in verifier.spec["tests"]:
        print("FAILED" if test in failed_tests else "PASSED", escape_whitespace(test))
    if faults:
        print("FAILED", VERDICT_TEST, "-", "; ".join(faults))
    else:
        print("FAILED" if failed_tests else "PASSED", VERDICT_TEST)
    return _FAIL if faults or failed_tests else _PASS


def escape_whitespace(test: str) -> str:
    """Write the spaces and unprintable characters of a test's id as `%XX`. SWE-bench's parser cuts an id at a space."""
    return re.sub(r"\s|[\x00-\x1f\ud800-\udfff]", lambda match: f"%{ord(match[0]):02X}", test)


def _grade(verifier: ExportedVerifier, submission_archive: str | None) -> tuple[set[str], list[str]]:
    """Run the sealed checks and the tests. Return the required tests that did not pass, and all else that is wrong."""
    spec = verifier.spec
    start = read_archive(START_ARCHIVE)
    try:
        submitted = read_archive(submission_archive) if submission_archive else read_folder(WORKSPACE)
    except (SubmissionTooLarge, tarfile.TarError, EOFError, KeyError):
        return set(spec["tests"]), ["the submission is too large, or is no archive"]
    tree = verifier.graded_tree(start, submitted)

    sealed_faults = []
    with workspace_hidden():
        if spec["sealed"]:
            _, reply = run_program(spec["calls"], verifier.without_expectations(tree))
            sealed_faults = verifier.sealed_faults(reply)
        suite_run, canaries = verifier.suite_run(tree)
        status, reply = run_program(suite_run, tree)
    suite = verifier.judge_suite(canaries, status, reply)

    required = set(spec["tests"]) - waived_tests(spec["waivers"], tree)
    failed_tests = {test for tests in unmet_tests(required, suite.statuses).values() for test in tests}
    return failed_tests, sealed_faults + suite.faults
