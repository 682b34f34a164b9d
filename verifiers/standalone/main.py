"""Grades the workspace, or an archive of one, and prints a line for each test as `pytest -rA` does.

Usage: CHECKS_ARCHIVE [SUBMISSION_ARCHIVE]. The exit status is 0 for a pass, 1 for a fail and 2 for an error of ours.
"""

import json
import os
import re
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from swe_flywheel.environments.builds.guest_files import ENV
from swe_flywheel.environments.files.trees import Tree, read_archive
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import TOOLS, WORK
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.records import Verdict
from swe_flywheel.verifiers.standalone.checks import load_checks, required_tests
from swe_flywheel.verifiers.standalone.sandbox import ContainerSandbox, workspace_hidden
from swe_flywheel.verifiers.standalone.submission import grade_files

START_ARCHIVE = f"{TOOLS}/start.tar"
PRODUCTS_ARCHIVE = f"{TOOLS}/products.tar"
"""Where a task's image keeps the agent's tree, and the files that the build generated in it."""
SANDBOX_FILE = f"{TOOLS}/sandbox.json"
"""Where an image keeps the arguments of its `ContainerSandbox`."""
VERDICT_TEST = "flywheel::verdict"
"""Stands in a list of tests for the whole verdict, and so for every check that is no test."""
PASS, FAIL, ERROR = 0, 1, 2
_REASONS_WIDTH = 2000


def main(checks_archive: str, submission: str = WORK) -> int:
    """Grade a submission, print the results, and return the exit status."""
    try:
        verdict, tests = _grade(Path(checks_archive), Path(submission))
    except FlywheelError as error:
        verdict, tests = Verdict(verdict="error", reasons=(str(error),)), []
    except Exception:  # Python's own status for an exception would read as a fail.
        traceback.print_exc()
        return ERROR
    print(*result_lines(verdict, tests), sep="\n")
    return {"pass": PASS, "fail": FAIL, "error": ERROR}[verdict.verdict]


def _grade(checks_archive: Path, submission: Path) -> tuple[Verdict, list[str]]:
    """Grade in a temporary home that only root can read. Return the verdict, and the tests that the export lists."""
    if os.geteuid() != 0 or not os.path.exists(START_ARCHIVE):
        raise FlywheelError("this runs only as root, in the image that `flywheel images build` made for the task")
    os.umask(0o022)
    with tempfile.TemporaryDirectory(dir=TOOLS) as private:
        home = Home(Path(private, "home"), Settings())
        home.sandbox = ContainerSandbox(**json.loads(Path(SANDBOX_FILE).read_text()))
        visible = _read_tree(START_ARCHIVE)
        case = load_checks(home, checks_archive, visible, _read_tree(PRODUCTS_ARCHIVE))
        (home.folder("builds") / f"{case.environment.id}-{home.sandbox.runtime}").symlink_to(ENV)
        workspace = Path(private, "work")
        with workspace_hidden(workspace):
            files = workspace if submission == Path(WORK) else submission
            verdict = grade_files(Grader(home, case, fast=False), visible, files)
        targets, others = required_tests(home, case)
    return verdict, [*targets, *others]


def _read_tree(archive: str) -> Tree:
    return read_archive(Path(archive).read_bytes())


def result_lines(verdict: Verdict, tests: Sequence[str]) -> Iterator[str]:
    """Yield a line for each test and one for the verdict. An error gets neither, so that no harness scores it.

    If a patch fails and no test or sealed check is to blame, the tests may not have run, so none is shown as passed.
    """
    reasons = one_line("; ".join(verdict.reasons), _REASONS_WIDTH)  # They quote the patch, which may not add lines.
    if verdict.verdict == "error":
        yield f"error: {reasons}"
        return
    fails_whole = verdict.verdict == "fail" and (verdict.cheated or not verdict.failed_checks)
    failed = set(tests if fails_whole else verdict.failed_checks)
    for test in tests:
        yield f"{'FAILED' if test in failed else 'PASSED'} {escape_whitespace(test)}"
    yield f"PASSED {VERDICT_TEST}" if verdict.verdict == "pass" else f"FAILED {VERDICT_TEST} - {reasons}"


def escape_whitespace(test: str) -> str:
    """Write the spaces and unprintable characters of a test's id as `%XX`. SWE-bench's parser cuts an id at a space."""
    return re.sub(r"\s|[\x00-\x1f\ud800-\udfff]", lambda match: f"%{ord(match[0]):02X}", test)
