"""The format `harbor`: a folder for each task. Its verifier runs in a container of its own, on the agent's files."""

import json

from swe_flywheel.environments.files.trees import Tree, write_tree
from swe_flywheel.flows.exchange.grader_runtime import GRADE_COMMAND
from swe_flywheel.flows.exchange.harness_commands import COLLECT_COMMAND, SUBMISSION_ARCHIVE, grading_timeout
from swe_flywheel.flows.exchange.image_specs import task_image, task_image_name
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, Written
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.standalone.checks import checks_archive

_EXECUTABLE = 0o100755
_OWNER_ONLY = 0o100600
_TASK_TOML = """schema_version = "1.4"

[task]
name = "flywheel/{task.id}"

[metadata]
flywheel_verifier = "{verifier.id}"
kind = "{task.kind}"
split = "{task.split}"
forgeable = {forgeable}

[agent]
timeout_sec = 1800

[environment]
network_mode = "no-network"

[verifier]
environment_mode = "separate"
timeout_sec = {seconds}

[verifier.environment]
network_mode = "no-network"

[[verifier.collect]]
command = {collect}
"""
_TEST_SCRIPT = f"""#!/bin/bash
# The patch's code runs as another user, who must read no check and write no reward.
tests=$(dirname "$0")
chmod go-rwx "$tests"/checks.tar.gz /solution 2>/dev/null
mkdir -p /logs/verifier
{GRADE_COMMAND} "$tests"/checks.tar.gz $([ -f {SUBMISSION_ARCHIVE} ] && echo {SUBMISSION_ARCHIVE})
status=$?
rm -rf /logs/verifier/reward.txt /logs/verifier/reward.json
# Any other status is an error of ours, and no reward.
[ $status -le 1 ] && echo $((1 - status)) >/logs/verifier/reward.txt
"""
_SOLVE_SCRIPT = """#!/bin/bash
set -e
patch=$(realpath "$(dirname "$0")")/gold.patch
git -C /work apply --whitespace=nowarn "$patch"
"""


def write(job: ExportJob) -> Written:
    """Write a folder for each task, named by its id."""
    for case in job.cases_with_progress():
        write_tree(_task_folder(job.home, case), job.out / case.task.id)
    return Written(job.cases)


def _task_folder(home: Home, case: Case) -> Tree:
    from_image = f"FROM {task_image_name(home, case)}\n"
    settings = _TASK_TOML.format(
        task=case.task,
        verifier=case.verifier,
        forgeable=json.dumps(case.verifier.forgeable),
        seconds=grading_timeout(case),
        collect=json.dumps(COLLECT_COMMAND),
    )
    return {
        "instruction.md": File(f"{case.verifier.statement}\n\nThe project is in /work.\n".encode(errors="replace")),
        "task.toml": File(settings.encode()),
        "environment/Dockerfile": File(from_image.encode()),
        "solution/solve.sh": File(_SOLVE_SCRIPT.encode(), _EXECUTABLE),
        "solution/gold.patch": File(home.blobs.get(case.verifier.reference)),
        "tests/Dockerfile": File(f"{from_image}COPY test.sh checks.tar.gz /tests/\n".encode()),
        "tests/test.sh": File(_TEST_SCRIPT.encode(), _EXECUTABLE),
        "tests/checks.tar.gz": File(checks_archive(home, case), _OWNER_ONLY),
    }


FORMAT = ExportFormat(write, is_folder=True, image=task_image)
