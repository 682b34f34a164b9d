"""A task as a folder for Harbor. Its verifier runs in a container of its own, on the agent's files."""

import json

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.flows.exchange.image_names import task_image
from swe_flywheel.flows.exchange.verifier_archive import COLLECT, GRADE, SUBMISSION, checks_archive, wall_seconds
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case

_SETTINGS = """schema_version = "1.4"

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
_TEST = f"""#!/bin/bash
# The patch's code runs as another user, who must read no check and write no reward.
tests=$(dirname "$0")
chmod go-rwx "$tests"/checks.tar.gz /solution 2>/dev/null
mkdir -p /logs/verifier
{GRADE} "$tests"/checks.tar.gz $([ -f {SUBMISSION} ] && echo {SUBMISSION})
status=$?
rm -rf /logs/verifier/reward.txt /logs/verifier/reward.json
# Any other status is an error of ours, and no reward.
[ $status -le 1 ] && echo $((1 - status)) >/logs/verifier/reward.txt
"""
_SOLVE = """#!/bin/bash
set -e
patch=$(realpath "$(dirname "$0")")/gold.patch
git -C /work apply --whitespace=nowarn "$patch"
"""


def task_folder(home: Home, case: Case) -> Tree:
    base, script = f"FROM {task_image(home, case)}\n", 0o100755
    about = {
        "task": case.task,
        "verifier": case.verifier,
        "forgeable": json.dumps(case.verifier.forgeable),
        "seconds": wall_seconds(case),
        "collect": json.dumps(COLLECT),
    }
    return {
        "instruction.md": File(f"{case.verifier.statement}\n\nThe project is in /work.\n".encode(errors="replace")),
        "task.toml": File(_SETTINGS.format(**about).encode()),
        "environment/Dockerfile": File(base.encode()),
        "solution/solve.sh": File(_SOLVE.encode(), script),
        "solution/gold.patch": File(home.blobs.get(case.verifier.reference)),
        "tests/Dockerfile": File(f"{base}COPY test.sh checks.tar.gz /tests/\n".encode()),
        "tests/test.sh": File(_TEST.encode(), script),
        "tests/checks.tar.gz": File(checks_archive(home, case), 0o100600),
    }
