"""Evaluates one call, and describes what it gave, printed and did to its arguments."""

from __future__ import annotations

import ast
import dis
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, Tuple

from ..runtime.system_packages import use_system
from .canonical import Canonical, EqualsEverything, ValueTooLarge, materialised, without_addresses
from .frozen_clock import stop_clock

Compiled = Tuple[CodeType, CodeType]
_SHOWN, _PRINTED, _WATCHED_ARGUMENTS = 400, 2000, 8
_PASSED, _IMPORTS = "flywheel_passed", ("import ", "from ")
_broken: dict[str, BaseException] = {}


@lru_cache(maxsize=None)
def _settle() -> None:
    use_system()
    stop_clock()
    tempfile.gettempdir()  # Finding it draws random names, which would count against a call.


def get_ready(calls: Iterable[str]) -> None:
    """Import once what the calls share."""
    _settle()
    lines = sorted({line for call in calls for line in call.splitlines() if line.startswith(_IMPORTS)})
    _import_all(lines)
    if len(_broken) < len(lines):  # One import may work only after another.
        _import_all([line for line, error in _broken.items() if not isinstance(error, SyntaxError)])


def _import_all(lines: list[str]) -> None:
    """A module that does not load is tried once, however many names or modules are taken from it."""
    unloadable: dict[str, BaseException] = {}
    for line in lines:
        parts = "".join(line.split()[1:2]).rstrip(",").split(".")
        packages = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
        if known := [unloadable[name] for name in packages if name in unloadable]:
            _broken[line] = known[0]
        elif not _imported(line) and line in _broken:
            unloadable.update(dict.fromkeys([name for name in packages if name not in sys.modules][:1], _broken[line]))


def _imported(line: str) -> bool:
    _broken.pop(line, None)
    try:
        exec(line, {})
    except BaseException as error:
        if not (isinstance(error, SyntaxError) and error.filename == "<string>"):  # Part of a longer statement.
            _broken[line] = error
        return False
    return True


def _raise_if_broken(call: str) -> None:
    """Python would compile and run a broken package again for each of hundreds of calls."""
    for line in takewhile(lambda line: line.startswith(_IMPORTS), call.splitlines() if _broken else ()):
        if line in _broken:
            raise _broken[line]


class _Arguments:
    """The lists, dictionaries and sets that the last expression passes on."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[object, str]] = {}

    def __call__(self, value: object) -> object:
        if type(value) in (list, dict, set, bytearray) and len(self._before) < _WATCHED_ARGUMENTS:
            self._before.setdefault(id(value), (value, _shown(value, width=None)))
        return value

    def mutated(self) -> list[object]:
        return [value for value, before in self._before.values() if _shown(value, width=None) != before]


def observe(call: str, code: Compiled | None = None) -> dict[str, Any]:
    streams, printed = (sys.stdout, sys.stderr), io.StringIO()
    variables, folder = dict(os.environb._data), os.getcwd()  # type: ignore[attr-defined]
    if "tmp_path" in call:
        shutil.rmtree(os.path.join(tempfile.gettempdir(), "tmp_path"), ignore_errors=True)
    sys.stdout = printed
    try:
        return {**_outcome(call, code), "printed": without_addresses(printed.getvalue()[:_PRINTED])}
    finally:
        sys.stdout, sys.stderr = streams
        _put_back(variables, folder)


def _put_back(variables: dict[bytes, bytes], folder: str) -> None:
    """Calls may share a process."""
    os.chdir(folder)
    if os.environb._data != variables:  # type: ignore[attr-defined]
        os.environb.clear()
        os.environb.update(variables)


def compiled(call: ast.Module) -> Compiled:
    """Its steps, and its last expression."""
    *steps, last = call.body
    assert isinstance(last, ast.Expr)
    return (
        compile(ast.Module(steps, []), "<call>", "exec", dont_inherit=True, optimize=0),
        compile(ast.Expression(_watching(last.value)), "<call>", "eval", dont_inherit=True, optimize=0),
    )


def _outcome(call: str, code: Compiled | None) -> dict[str, Any]:
    arguments, canonical = _Arguments(), Canonical()
    namespace: dict[str, Any] = {"__name__": "__call__", _PASSED: arguments}
    try:
        _raise_if_broken(call)
        steps, last = code or compiled(ast.parse(call))
        exec(steps, namespace)
        value = materialised(eval(last, namespace))
        seen = {"kind": "returns", "form": canonical.form(value), "shown": _shown(value), "plain": canonical.plain}
    except EqualsEverything:
        return {"kind": "equals everything"}
    except ValueTooLarge:
        return {"kind": "gives a value too large to compare"}
    except BaseException as error:
        names = [base.__name__ for base in type(error).__mro__ if not base.__name__.startswith("_")]
        shown = ": ".join(filter(None, (type(error).__name__, _shown(error, str))))
        return {"kind": "raises", "form": names, "shown": shown, "deliberate": _was_raised_on_purpose(error)}
    with suppress(Exception):
        mutated = arguments.mutated()
        seen.update(mutated=mutated and Canonical().form(mutated)[1:], mutated_shown=", ".join(map(_shown, mutated)))
    return seen


def _watching(expression: ast.expr) -> ast.expr:
    def watched(node: ast.expr) -> ast.expr:
        if not isinstance(node, (ast.List, ast.Dict, ast.Set, ast.Name)):
            return node
        name = ast.copy_location(ast.Name(_PASSED, ast.Load()), node)
        return ast.copy_location(ast.Call(name, [node], []), node)

    for call in [node for node in ast.walk(expression) if isinstance(node, ast.Call)]:
        call.args = list(map(watched, call.args))
        for keyword in call.keywords:
            keyword.value = watched(keyword.value)
    return expression


def _shown(value: object, describe: Callable[[object], str] = repr, width: int | None = _SHOWN) -> str:
    with suppress(Exception):
        return without_addresses(describe(value))[:width]
    return f"a {type(value).__name__}"


def _was_raised_on_purpose(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or isinstance(error, AssertionError):
        return False
    code = trace.tb_frame.f_code
    return code.co_filename.startswith("/work/") and code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
