"""Runs each call in a process of its own, and writes what it gave. It is never told what to expect."""

from __future__ import annotations

import ast
import datetime
import dis
import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from .canonical import Canonical, EqualsEverything, TooLarge, materialised, without_addresses
from .clock import stop_clock
from .system import use_system

_CLOCKS = {
    "monotonic",
    "monotonic_ns",
    "perf_counter",
    "process_time",
    "clock_gettime",
    "localtime",
    "gmtime",
}
_CLOCKS |= {"strftime", "ctime", "asctime"}
_CHANCE = {"urandom", "random", "getrandbits", "getpid"}
_SHOWN = 400


def main(request: dict[str, Any]) -> None:
    use_system()
    stop_clock()
    imports = {line for call in request["calls"] for line in call.splitlines() if line.startswith("import ")}
    for line in sorted(imports):
        with suppress(BaseException):  # Each call that needs it meets the error again.
            exec(line, {})
    gc.freeze()  # Or each child would copy the whole heap when it collects.
    observations, hangs = {}, 0
    for index, call in enumerate(request["calls"]):
        observations[index] = _in_child(call, request)
        hangs += observations[index]["kind"] == "hangs"
        if hangs >= request["hangs"]:
            break
    with open("/out/observations.json", "w") as file:
        json.dump({"observations": observations}, file)
    os._exit(0)


def _in_child(call: str, request: dict[str, Any]) -> dict[str, Any]:
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.setitimer(signal.ITIMER_PROF, request["seconds"])
            signal.alarm(request["alarm"])
            with open(writer, "w") as pipe:
                json.dump(_watched(call) if request["watch"] else _observe(call), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        reply = pipe.read()
    status = os.waitpid(pid, 0)[1]
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGPROF, signal.SIGALRM):
        return {"kind": "hangs"}
    with suppress(ValueError):
        return dict(json.loads(reply))
    return {"kind": "crashes"}


def _watched(call: str) -> dict[str, Any]:
    """Two runs can agree by luck, so chance and the clocks that still run are caught in the act."""
    called = set()

    def notice(frame: FrameType, event: str, function: Any) -> None:
        # A date's own methods have some of the same names, and read no clock.
        if event == "c_call" and not isinstance(getattr(function, "__self__", None), (datetime.date, datetime.time)):
            called.add(getattr(function, "__name__", ""))

    sys.setprofile(notice)
    observation = _observe(call)
    sys.setprofile(None)
    return {**observation, "varies": not called.isdisjoint(_CLOCKS | _CHANCE)}


def _observe(call: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {"__name__": "__call__"}
    canonical = Canonical()
    try:
        *steps, last = ast.parse(call).body
        assert isinstance(last, ast.Expr)
        exec(compile(ast.Module(steps, []), "<call>", "exec"), namespace)
        value = materialised(eval(compile(ast.Expression(last.value), "<call>", "eval"), namespace))
        form = canonical.form(value)
    except EqualsEverything:
        return {"kind": "equals everything"}
    except TooLarge:
        return {"kind": "gives a value too large to compare"}
    except BaseException as error:
        names = [base.__name__ for base in type(error).__mro__ if not base.__name__.startswith("_")]
        shown = ": ".join(filter(None, (type(error).__name__, _shown(error, str))))
        return {"kind": "raises", "form": names, "shown": shown, "deliberate": _was_raised_on_purpose(error)}
    return {"kind": "returns", "form": form, "shown": _shown(value), "plain": canonical.plain}


def _shown(value: object, describe: Callable[[object], str] = repr) -> str:
    with suppress(Exception):
        return without_addresses(describe(value))[:_SHOWN]
    return f"a {type(value).__name__}"


def _was_raised_on_purpose(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or isinstance(error, AssertionError):
        return False
    code = trace.tb_frame.f_code
    return code.co_filename.startswith("/work/") and code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
