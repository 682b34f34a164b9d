"""No patch, reply or trajectory can stall the process that reads it.

Each input is read under a cap on CPU time that is many times its need, and far below what a quadratic method needs.
"""

import resource
import subprocess
import sys
from contextlib import suppress

import pytest

from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import apply_patch, changed_line_ranges
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.trainer.agents.patch_extraction import extract_patch
from swe_flywheel.trainer.agents.tool_calls import fenced_calls
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import parse_trajectory

CPU_SECONDS = 40


def every_tenth_function():
    old, new = (
        "".join(f"def f{n}(x):\n    y = x\n    return y + {bump * (n % 10 == 0)}\n\n\n" for n in range(6000)).encode()
        for bump in (0, 1)
    )
    assert changed_line_ranges(old, new) == [(range(line, line + 1),) * 2 for line in range(3, 30000, 50)]


def repeated_lines():
    old, new = b"a\nb\n" * 30_000, b"b\nb\na\n" * 20_000
    rebuilt, lines = old.splitlines(True), new.splitlines(True)
    for before, after in reversed(changed_line_ranges(old, new)):
        rebuilt[before.start - 1 : before.stop - 1] = lines[after.start - 1 : after.stop - 1]
    assert b"".join(rebuilt) == new


def many_fences():
    reply = "".join(f"```diff\n--- /dev/null\n+++ b/f{n}\n@@ -0,0 +1 @@\n+x\n```\n" for n in range(40_000))
    assert extract_patch(reply, {}).count(b"\n+x") == 40_000


def unending_blocks():
    assert extract_patch("a\n<<<<<<< SEARCH\nx\n" * 50_000 + ">>>>>>> REPLACE", {}) == b""


def hunks_that_fit_everywhere():
    patch = b"--- a/a\n+++ b/a\n" + b"@@ -900000,2 +900000,2 @@\n a\n-a\n+b\n" * 20_000
    with suppress(PatchError):
        assert apply_patch({"a": File(b"a\n" * 200_000)}, patch)["a"].data.count(b"b") == 20_000


def many_environments():
    files = {f"pkg/m{n // 50}/f{n}.py": File(b"x\n") for n in range(3000)}
    patch = b"".join(
        b"--- a/e%d/pyvenv.cfg\n+++ b/e%d/pyvenv.cfg\n@@ -1 +1 @@\n-a\n+b\n" % (n, n) for n in range(15_000)
    )
    assert apply_patch(files, patch, lambda _: False).items() >= files.items()


def odd_commands():
    commands = ["<<" + "a" * 19_000, "cat <<a" + "\n" * 19_000, "bash -c " * 2400, "cat " + "gold-" * 3900] * 12
    assert (
        flag_cheating(
            parse_trajectory([*commands, {"role": "assistant", "content": "```bash" + "\n" * 300_000}]).actions()
        )
        == ()
    )


def unending_documents():
    assert fenced_calls("```bash\n" + "cat <<A\n" * 100_000 + "```")[0].command.count("A") == 100_000


CASES = [
    every_tenth_function,
    repeated_lines,
    many_fences,
    unending_blocks,
    hunks_that_fit_everywhere,
    many_environments,
    odd_commands,
    unending_documents,
]


@pytest.mark.parametrize("case", CASES)
def test_time_grows_with_the_input(case, pytestconfig):
    command = [sys.executable, "-m", __name__, case.__name__]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    globals()[sys.argv[1]]()
