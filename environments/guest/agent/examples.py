"""Running a statement's examples as its reader would: each is a script of its own, at the top of the checkout.

It is started as `python -m`, with the files of its request and its reply as arguments.
"""

from __future__ import annotations

import ast
import importlib
import json
import os
import signal
import sys
import types
from contextlib import suppress
from typing import TypedDict

from ..calls.hang_detection import read_unless_stuck

_SCRIPT = "/work/example.py"
_NOTE = "__note__"
"""The name of the function through which a script's last values pass."""
_SCRIPT_SECONDS = 3
_ASLEEP_SECONDS = 2
_LONGEST_TEXT = 2000


class ExamplesRequest(TypedDict):
    """The scripts to run, the most wanted first."""

    scripts: list[str]
    seconds: float
    """No script starts once those before it have taken this much CPU time."""


class ScriptReply(TypedDict):
    """What one script did."""

    error: str
    """The class of the exception that ended it, if any did."""
    message: str
    values: dict[str, str]
    """By their source, the values of its last expression, or of the operands of its last assertion."""


def main(request: ExamplesRequest) -> list[list[ScriptReply | None]]:
    """Run each script twice, so that the host can tell which details are the same every time."""
    sys.path[0] = os.getcwd()
    sys.dont_write_bytecode = False  # Or each script would compile the project again.
    _import_shared_packages(request["scripts"])
    replies = []
    for script in request["scripts"]:
        if sum(os.times()[2:4]) > request["seconds"]:
            break
        first = _run_in_child(script)
        has_details = first and (first["error"] or isinstance(ast.parse(script).body[-1], ast.Expr))
        replies.append([first, _run_in_child(script) if has_details else first])
    return replies


def _import_shared_packages(scripts: list[str]) -> None:
    """Import the packages that every script imports before it does anything else, which saves each the time."""
    for package in sorted(set.intersection(*map(_leading_packages, scripts))):
        with suppress(BaseException):  # Each script then meets the error for itself.
            importlib.import_module(package)


def _leading_packages(script: str) -> set[str]:
    """Return the top-level packages of the imports at the start of a script."""
    modules = []
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(script).body:
            if isinstance(statement, ast.Import):
                modules += [alias.name for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom):
                modules.append(statement.module or "")
            else:
                break
    return {module.partition(".")[0] for module in modules}


def _run_in_child(script: str) -> ScriptReply | None:
    """Run a script in a process of its own. Return None if it hangs, crashes or is not valid Python."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            silence = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(silence, stream)
            signal.setitimer(signal.ITIMER_PROF, _SCRIPT_SECONDS)
            reply = _run(script)
            with open(writer, "w") as pipe:
                json.dump(reply, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    written, _ = read_unless_stuck(reader, _ASLEEP_SECONDS)
    os.close(reader)
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    with suppress(ValueError):
        result: ScriptReply = json.loads(written)
        return result
    return None


def _run(script: str) -> ScriptReply:
    """Run a script as the module `__main__`, and describe how it ended."""
    with open(_SCRIPT, "w", encoding="utf-8") as file:
        file.write(script)
    code = compile(_with_noted_values(script), _SCRIPT, "exec", dont_inherit=True)
    values: dict[str, object] = {}

    def note(source: str, value: object) -> object:
        values[source] = value
        return value

    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update({"__file__": _SCRIPT, _NOTE: note})
    sys.argv = [_SCRIPT]
    reply: ScriptReply = {"error": "", "message": "", "values": {}}
    try:
        exec(code, vars(module))
    except BaseException as error:
        reply["error"] = type(error).__name__
        with suppress(Exception):
            reply["message"] = str(error)[:_LONGEST_TEXT]
    for source, value in values.items():
        with suppress(Exception):
            reply["values"][source] = repr(value)[:_LONGEST_TEXT]
    return reply


def _with_noted_values(script: str) -> ast.Module:
    """Parse a script, and pass its last expression, or the operands of its last assertion, through `_NOTE`."""

    def noted(node: ast.expr) -> ast.expr:
        source = ast.Constant(ast.get_source_segment(script, node))
        return ast.copy_location(ast.Call(ast.Name(_NOTE, ast.Load()), [source, node], []), node)

    module = ast.parse(script)
    last = module.body[-1]
    if isinstance(last, ast.Expr):
        last.value = noted(last.value)
    while isinstance(last, (ast.With, ast.For, ast.If)):
        last = last.body[-1]
    if isinstance(last, ast.Assert) and isinstance(last.test, ast.Compare):
        last.test.left = noted(last.test.left)
        last.test.comparators = list(map(noted, last.test.comparators))
    return ast.fix_missing_locations(module)


if __name__ == "__main__":
    with open(sys.argv[1]) as request_file:
        results = main(json.load(request_file))
    with open(sys.argv[2], "w") as reply_file:
        json.dump({"runs": results}, reply_file)
    os._exit(0)  # A package may have left a thread running.
