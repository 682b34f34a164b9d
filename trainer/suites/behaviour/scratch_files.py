"""Telling the files that a run makes for its own use from the project's. Pure."""

import re
from collections.abc import Sequence

from swe_flywheel.trainer.suites.behaviour.command_classifier import CommandEffect, deeds, files_written_by
from swe_flywheel.verifiers.trajectories.shell_parser import HERE_DOCUMENT, LONGEST_COMMAND


def deeds_in(commands: Sequence[str]) -> list[list[CommandEffect]]:
    """For each command. Writing a helper changes no source, and running one that rewrites the source does."""
    found = list(map(deeds, commands))
    used = {path for some in found for one in some for path in (one.script, *one.removes)}
    mentioned, helpers = set[str](), dict[str, tuple[str, ...]]()
    for command, some in zip(commands, found, strict=True):
        command = command[:LONGEST_COMMAND]
        for at, one in enumerate(some):
            new = [path for path in one.makes if path in used and (path in helpers or _name(path) not in mentioned)]
            helpers |= dict.fromkeys(new, files_written_by(command) if new else ())
            if written := helpers.get(one.script or ""):
                one = CommandEffect("edit", writes=written)
            some[at] = one._replace(writes=tuple(path for path in one.writes if path not in helpers))
        mentioned.update(re.findall(r"[\w.-]+", HERE_DOCUMENT.sub(r"\3", command)))
    return found


def _name(path: str) -> str:
    return path.rpartition("/")[2]
