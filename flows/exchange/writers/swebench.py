"""The format `swebench`: rows for SWE-bench's harness. Each row's script carries the whole verifier."""

import base64

from typing_extensions import TypedDict

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.files.git import scratch_repository
from swe_flywheel.environments.guest.standalone.main import VERDICT_TEST, escape_whitespace
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.roles.credentials import without_credential_files
from swe_flywheel.flows.exchange.image_specs import task_image_name, task_images
from swe_flywheel.flows.exchange.rows import patch_text, write_rows
from swe_flywheel.flows.exchange.verifier_archive import (
    GRADE_COMMAND,
    checks_archive,
    required_tests,
    start_with_verifier_files,
)
from swe_flywheel.flows.exchange.writers.protocol import LOST_IN_IMAGES, ExportFormat, ExportJob, RowFields, Written
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case

_EVAL_SCRIPT = """#!/bin/bash
set +x
# The patch's code runs as another user, who must not read what is expected.
chmod go-rwx "$0"
checks=$(mktemp)
base64 -d >"$checks" <<'END-OF-CHECKS'
{checks}END-OF-CHECKS
echo '>>>>> Start Test Output'
{grade} "$checks"
echo '>>>>> End Test Output'
"""


class SweBenchRow(TypedDict):
    """A task as SWE-bench's harness reads it. The last three fields are ours."""

    instance_id: str
    repo: str
    version: str
    base_commit: str
    environment_setup_commit: str
    created_at: str
    problem_statement: str
    hints_text: str
    patch: str
    test_patch: str
    FAIL_TO_PASS: list[str]
    PASS_TO_PASS: list[str]
    image: str
    eval_script: str
    log_parser: str
    eval_type: str
    split: str
    flywheel_verifier: str
    forgeable: bool


def write(job: ExportJob) -> Written:
    """Write a row for each task."""
    write_rows((_row(job.home, case) for case in job.cases_with_progress()), job.out)
    return Written(job.cases)


def _row(home: Home, case: Case) -> SweBenchRow:
    task = case.task
    start = visible_tree(home, task)
    with scratch_repository(main=with_products(home, case.environment, start)) as git:
        image_commit = git("rev-parse", "main").decode().strip()
    with_hidden_tests = without_credential_files(start_with_verifier_files(home, case))
    targets, others = required_tests(home, case)
    checks = base64.encodebytes(checks_archive(home, case)).decode()
    return {
        "instance_id": task.id,
        "repo": f"flywheel/{home.store.require(Source, task.source).repository}",
        "version": task.version or "0",
        "base_commit": image_commit,
        "environment_setup_commit": image_commit,
        "created_at": f"{task.date or '1970-01-01'}T00:00:00Z",
        "problem_statement": case.verifier.statement,
        "hints_text": "",
        "patch": patch_text(home.blobs.get(case.verifier.reference)),
        "test_patch": patch_text(make_patch(start, with_hidden_tests)),
        "FAIL_TO_PASS": [*map(escape_whitespace, targets), VERDICT_TEST],
        "PASS_TO_PASS": list(map(escape_whitespace, others)),
        "image": task_image_name(home, case),
        "eval_script": _EVAL_SCRIPT.format(checks=checks, grade=GRADE_COMMAND),
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        "split": task.split,
        "flywheel_verifier": case.verifier.id,
        "forgeable": case.verifier.forgeable,
    }


FORMAT = ExportFormat(
    write,
    is_folder=False,
    lost_checks=LOST_IN_IMAGES,
    images=task_images,
    row_fields=RowFields({"flywheel_verifier"}, {name.lower() for name in SweBenchRow.__annotations__}),
)
