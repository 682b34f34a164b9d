"""The format `swebench`: rows for SWE-bench's harness. Each row's script carries the whole verifier."""

from typing_extensions import TypedDict

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.files.git import scratch_repository
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.roles.credentials import without_credential_files
from swe_flywheel.flows.exchange.harness_commands import GRADE_UNPACKED, unpacking_script
from swe_flywheel.flows.exchange.image_specs import task_image, task_image_name
from swe_flywheel.flows.exchange.rows import patch_text, write_rows
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, RowFields, Written
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.standalone.checks import required_tests
from swe_flywheel.verifiers.standalone.main import VERDICT_TEST, escape_whitespace

_EVAL_SCRIPT = """#!/bin/bash
set +x
{unpack}echo '>>>>> Start Test Output'
{grade}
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
    with_hidden_tests = without_credential_files(_with_verifier_files(home, case, start))
    targets, others = required_tests(home, case)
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
        "eval_script": _EVAL_SCRIPT.format(unpack=unpacking_script(home, case), grade=GRADE_UNPACKED),
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        "split": task.split,
        "flywheel_verifier": case.verifier.id,
        "forgeable": case.verifier.forgeable,
    }


def _with_verifier_files(home: Home, case: Case, start: Tree) -> Tree:
    """Return the starting tree's source under the verifier's files, which include the hidden tests."""
    context = TaskContext.load(home, case)
    changes = changes_between(start, context.with_own_tests(context.gold))
    paths = [path for path in changes if context.roles.owns(path) or path in case.verifier.files]
    return with_changes(start, {path: changes[path] for path in paths})


FORMAT = ExportFormat(
    write,
    is_folder=False,
    image=task_image,
    row_fields=RowFields({"flywheel_verifier"}, {name.lower() for name in SweBenchRow.__annotations__}),
)
