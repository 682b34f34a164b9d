"""The program `preparation`: it makes a sandbox ready for an agent, as the tests' programs do for themselves."""

from __future__ import annotations

import os
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from ..runtime.logged_commands import CommandFailed
from ..runtime.services import prepare

if TYPE_CHECKING:
    from ..runtime.messages import Preparation

EXPORTS = "/flywheel/exports"
"""A script that gives a shell the variables that the services and system packages need."""
_GIT_SETTINGS = "[user]\nname = agent\nemail = agent@example.invalid\n"


def main(request: Preparation) -> None:
    """Start the services, run the set-up and write `EXPORTS`. The status is 1 if a step failed."""
    before = dict(os.environ)
    try:
        prepare(request)
    except CommandFailed:
        sys.exit(1)
    finally:
        with open(EXPORTS, "w", encoding="utf-8", errors="surrogateescape") as script:
            changed = os.environ.items() - before.items()
            script.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in sorted(changed))
        with suppress(OSError), open(os.path.expanduser("~/.gitconfig"), "a") as settings:
            settings.write(_GIT_SETTINGS)
