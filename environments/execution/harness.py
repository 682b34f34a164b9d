"""Starting the harness of `[harness]` in an agent's shell."""

import json
import shlex
import signal
from collections.abc import Mapping
from pathlib import Path

from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.execution.agent_shell import CommandResult, Shell
from swe_flywheel.environments.guest.agent import harness as script
from swe_flywheel.environments.guest.build.harness import HARNESS
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import TOOLS

GATEWAY_SOCKET = "/gateway.sock"
_SCRIPT = f"{TOOLS}/run_harness.py"
_REQUEST = f"{TOOLS}/harness.json"
_KILLED = {status for number in (signal.SIGKILL, signal.SIGTERM) for status in (-number, 128 + number)}


def prepare_harness(home: Home, recipe: ResolvedRecipe, shell: Shell, key: str, variables: Mapping[str, str]) -> str:
    """Write what starts the harness into a shell that has `HARNESS` and `GATEWAY_SOCKET`, and return the command."""
    settings = home.settings.harness
    # A variable cannot hold a NUL, which a statement's example may.
    ours = {name: value.replace("\0", "\\0") for name, value in variables.items()}
    request = {
        "command": settings.command,
        "socket": GATEWAY_SOCKET,
        "programs": f"{HARNESS}/bin",
        "variables": {"OPENAI_API_KEY": key, "ANTHROPIC_API_KEY": key, **ours, **settings.variables},
    }
    shell.write(_SCRIPT, Path(script.__file__).read_bytes())
    shell.write(_REQUEST, json.dumps(request).encode())
    return shlex.join([sandbox_for(home, recipe).python, "-I", "-S", _SCRIPT, _REQUEST])


def was_killed(result: CommandResult) -> bool:
    """Say whether a signal ended the harness, other than for a limit, which the policy's commands count toward."""
    return result.status in _KILLED and not result.exceeded
