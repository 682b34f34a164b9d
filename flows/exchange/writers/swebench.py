"""Rows for SWE-bench's harness. Each one's script carries the whole verifier."""

import base64
from typing import Any

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.files.git import scratch_repository
from swe_flywheel.environments.files.trees import Tree, changes_between, with_changes
from swe_flywheel.environments.guest.standalone.main import VERDICT, spaceless
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.roles.credentials import without_credential_files
from swe_flywheel.flows.exchange.image_names import task_image
from swe_flywheel.flows.exchange.rows import as_text
from swe_flywheel.flows.exchange.verifier_archive import GRADE, checks_archive, hidden_tree, required_tests
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case

_SCRIPT = """#!/bin/bash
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


def with_hidden_tests(home: Home, case: Case) -> Tree:
    """The starting source under the verifier's files."""
    start, owns = visible_tree(home, case.task), case.roles(home).owns
    changes = changes_between(start, hidden_tree(home, case))
    return with_changes(
        start, {path: one for path, one in changes.items() if owns(path) or path in case.verifier.files}
    )


def row(home: Home, case: Case) -> dict[str, Any]:
    task, start, targets = case.task, visible_tree(home, case.task), set(case.verifier.fail_to_pass)
    with scratch_repository(main=with_products(home, case.environment, start)) as git:
        commit = git("rev-parse", "main").decode().strip()
    tests = required_tests(home, case)
    return {
        "instance_id": task.id,
        "repo": f"flywheel/{home.store.require(Source, task.source).repository}",
        "version": task.version or "0",
        "base_commit": commit,
        "environment_setup_commit": commit,
        "created_at": f"{task.date or '1970-01-01'}T00:00:00Z",
        "problem_statement": case.verifier.statement,
        "hints_text": "",
        "patch": as_text(home.blobs.get(case.verifier.reference)),
        "test_patch": as_text(make_patch(start, without_credential_files(with_hidden_tests(home, case)))),
        "FAIL_TO_PASS": [*(spaceless(test) for test in tests if test in targets), VERDICT],
        "PASS_TO_PASS": [spaceless(test) for test in tests if test not in targets],
        "image": task_image(home, case),
        "eval_script": _SCRIPT.format(checks=base64.encodebytes(checks_archive(home, case)).decode(), grade=GRADE),
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        "split": task.split,
        "flywheel_verifier": case.verifier.id,
        "forgeable": case.verifier.forgeable,
    }
