"""Running a statement's examples on a tree, each alone as a script."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from swe_flywheel.environments.builds.guest_code import guest_code
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.agent.examples import ExamplesRequest
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import Environment
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import TOOLS, File
from swe_flywheel.infra.storage.records import Value

_MODULE = "agent.examples"
_REQUEST = f"{TOOLS}/examples.json"
_REPLY = "/tmp/examples-reply.json"
_SCRIPTS_SECONDS = 4
_CPU_SECONDS = 60
"""The limit of the whole run, which also has to start any services and compile the project."""
_WALL_SECONDS = 300
_LONGEST_DETAIL = 400
_PARTICULAR_TO_A_RUN = re.compile(r"\b0x[0-9a-fA-F]{6,}|/tmp/|/work/example\.py")


class ScriptResult(Value):
    """What a script did. A message or a value is whole and is the same on every run, or else it is left out."""

    error: str
    """The class of the exception that ended it. Empty if none did."""
    message: str
    values: dict[str, str]
    """By their source, the values of its last expression, or of the operands of its last assertion."""


class _Runs(Value):
    """The guest's reply: two runs of each script."""

    runs: list[tuple[ScriptResult | None, ScriptResult | None]]


class _ResultFiles(Value):
    """A validated `CommandReply`."""

    files: tuple[tuple[str, str]]


def run_examples(home: Home, environment: Environment, tree: Tree, scripts: Sequence[str]) -> dict[str, ScriptResult]:
    """Run scripts in one sandbox, each in its own process, and return their results by their code.

    A script is missing if it hangs, if it ends differently when it is repeated, or if those before it used up the time.
    """
    if not scripts:
        return {}
    request: ExamplesRequest = {"scripts": list(scripts), "seconds": _SCRIPTS_SECONDS}
    tools = {**guest_code(_MODULE), _REQUEST: File(json.dumps(request).encode())}
    start = f"import runpy, sys; sys.path.insert(0, '{TOOLS}'); runpy.run_module(*sys.argv[3:], run_name='__main__')"
    command = f'python -c "{start}" {_REQUEST} {_REPLY} flywheel_guest.{_MODULE}'
    commands = {"commands": [("", command)], "junit": _REPLY}
    limits = home.limits(_CPU_SECONDS, _WALL_SECONDS)
    result = run_guest(home, environment, tree, "command", commands, limits, tools=tools)
    runs = []
    if output := read_output(result, "results.json", _ResultFiles):
        with suppress(ValueError):
            runs = _Runs.model_validate(json.loads(output.files[0][1])).runs
    return {
        script: _steady_part(first, second)
        for script, (first, second) in zip(scripts, runs, strict=False)
        if first and second and first.error == second.error
    }


def _steady_part(first: ScriptResult, second: ScriptResult) -> ScriptResult:
    """Keep the details that a reader who runs the script would see too, if they are short enough to be told whole."""

    def is_steady(text: str, again: str | None) -> bool:
        return text == again and len(text) <= _LONGEST_DETAIL and not _PARTICULAR_TO_A_RUN.search(text)

    return ScriptResult(
        error=first.error,
        message=first.message if is_steady(first.message, second.message) else "",
        values={source: text for source, text in first.values.items() if is_steady(text, second.values.get(source))},
    )
