"""Tell the helper scripts that a run writes for its own use from the project's source files."""

import posixpath
import re
from collections.abc import Sequence

from swe_flywheel.trainer.suites.behaviour.command_classifier import CommandEffect, command_effects, files_written_by
from swe_flywheel.verifiers.trajectories.shell_parser import LONGEST_COMMAND, without_here_documents


def effects_in_run(commands: Sequence[str]) -> list[list[CommandEffect]]:
    """Return the effects of each command of a run, allowing for the run's own helper scripts.

    A helper is a file that the run creates without having mentioned it before, and also runs or removes. Writing one
    changes no source. Running one that rewrites the source is an edit.
    """
    effects_by_command = [command_effects(command) for command in commands]
    run_or_removed = {
        path for effects in effects_by_command for effect in effects for path in (effect.script, *effect.removes)
    }
    mentioned: set[str] = set()
    helpers: dict[str, tuple[str, ...]] = {}  # The source files that each helper writes.
    for whole_command, effects in zip(commands, effects_by_command, strict=True):
        command = whole_command[:LONGEST_COMMAND]
        for index, effect in enumerate(effects):
            new_helpers = [
                path
                for path in effect.creates
                if path in run_or_removed and (path in helpers or posixpath.basename(path) not in mentioned)
            ]
            if new_helpers:
                helpers |= dict.fromkeys(new_helpers, files_written_by(command))
            if written := helpers.get(effect.script or ""):
                effect = CommandEffect("edit", writes=written)
            effects[index] = effect._replace(writes=tuple(path for path in effect.writes if path not in helpers))
        mentioned.update(re.findall(r"[\w.-]+", without_here_documents(command)))
    return effects_by_command
