"""The shell commands with which other tools' harnesses run our grader in a task's image, and the time to allow them."""

import base64
import math

from swe_flywheel.flows.exchange.grader_runtime import GRADE_COMMAND
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.standalone.checks import SLOWDOWN, checks_archive

SUBMISSION_ARCHIVE = "/logs/artifacts/work.tar"
COLLECT_COMMAND = (
    f"mkdir -p /logs/artifacts && tar -cf {SUBMISSION_ARCHIVE}"
    " --exclude=./.git --exclude=node_modules --exclude=__pycache__ --exclude=.venv -C /work ."
)
"""Packs the agent's workspace. It takes the files themselves, so it does not matter what the agent did to git."""
GRADE_UNPACKED = f'{GRADE_COMMAND} "$checks"'
"""Grades the workspace, after the lines of `unpacking_script`."""
_UNPACKING_SCRIPT = """\
# The patch's code runs as another user, who must not read what is expected.
chmod go-rwx "$0"
checks=$(mktemp)
base64 -d >"$checks" <<'END-OF-CHECKS'
{checks}END-OF-CHECKS
"""
_MOST_RUNS = 16
"""How many runs a grade may need, with those that confirm a failure and those of a regression test."""
_SET_UP_SECONDS = 300


def unpacking_script(home: Home, case: Case) -> str:
    """Return lines for a harness's script file that carry the whole verifier, and write it where only root can read."""
    return _UNPACKING_SCRIPT.format(checks=base64.encodebytes(checks_archive(home, case)).decode())


def grading_timeout(case: Case) -> int:
    """Return the seconds to allow for a whole grade. The grader limits each run, so a harness should never end it."""
    return math.ceil(_SET_UP_SECONDS + _MOST_RUNS * SLOWDOWN * case.verifier.baseline.wall_seconds)
