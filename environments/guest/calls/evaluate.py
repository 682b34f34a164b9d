"""Evaluating one call, and describing what it gave, printed and did to its arguments."""

from __future__ import annotations

import ast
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
from typing import TYPE_CHECKING, Any, Tuple

from ..runtime.system_packages import use_system
from .canonical import Canonicalizer, EqualsEverything, ValueTooLarge, materialised, without_addresses
from .exceptions import class_names, was_raised_on_purpose
from .frozen_clock import stop_clock

if TYPE_CHECKING:
    from ..runtime.messages import ObservationReply

CompiledCall = Tuple[CodeType, CodeType]
"""A call's statements, and its last expression."""
_SHOWN = 400
_PRINTED = 2000
"""How many characters are kept of a value's text, and of the output."""
_WATCHED_ARGUMENTS = 8
_PASSED = "flywheel_passed"
"""The name of the `_ArgumentWatcher` in a call's namespace."""
_IMPORTS = ("import ", "from ")
_failed_imports: dict[str, BaseException] = {}
"""The error of each import statement that failed."""


@lru_cache(maxsize=None)
def _set_up_process() -> None:
    """Do once what every call needs, such as stopping the clock."""
    use_system()
    stop_clock()
    tempfile.gettempdir()  # Finding it draws random names, which would count against a call.


def prepare_for_calls(calls: Iterable[str]) -> None:
    """Set up the process and run the calls' import statements, so that forked children need not repeat that."""
    _set_up_process()
    lines = sorted({line for call in calls for line in call.splitlines() if line.startswith(_IMPORTS)})
    _import_all(lines)
    if len(_failed_imports) < len(lines):  # One import may work only after another.
        _import_all([line for line, error in _failed_imports.items() if not isinstance(error, SyntaxError)])


def _import_all(lines: list[str]) -> None:
    """Run import statements. A module that does not load is tried once, however many of them name it."""
    unloadable: dict[str, BaseException] = {}
    for line in lines:
        parts = "".join(line.split()[1:2]).rstrip(",").split(".")
        packages = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
        errors = [unloadable[name] for name in packages if name in unloadable]
        if errors:
            _failed_imports[line] = errors[0]
        elif not _try_import(line) and line in _failed_imports:
            not_loaded = [name for name in packages if name not in sys.modules]
            if not_loaded:
                unloadable[not_loaded[0]] = _failed_imports[line]


def _try_import(line: str) -> bool:
    """Run one import statement, note its error if it has one, and say whether it worked."""
    _failed_imports.pop(line, None)
    try:
        exec(line, {})
    except BaseException as error:
        if not (isinstance(error, SyntaxError) and error.filename == "<string>"):  # Part of a longer statement.
            _failed_imports[line] = error
        return False
    return True


def _raise_if_import_failed(call: str) -> None:
    """Raise the known error of a call's imports, or Python would run a broken package again for hundreds of calls."""
    if not _failed_imports:
        return
    for line in takewhile(lambda line: line.startswith(_IMPORTS), call.splitlines()):
        if line in _failed_imports:
            raise _failed_imports[line]


class _ArgumentWatcher:
    """Remembers the lists, dictionaries and sets that the last expression passes to functions, and how they looked."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[object, str]] = {}

    def __call__(self, value: object) -> object:
        if type(value) in (list, dict, set, bytearray) and len(self._before) < _WATCHED_ARGUMENTS:
            self._before.setdefault(id(value), (value, _shown(value, width=None)))
        return value

    def mutated(self) -> list[object]:
        """List the arguments that have changed since they were passed."""
        return [value for value, before in self._before.values() if _shown(value, width=None) != before]


def observe(call: str, code: CompiledCall | None = None) -> ObservationReply:
    """Evaluate a call, from `code` if it is already compiled, and describe its result and side effects."""
    streams = sys.stdout, sys.stderr
    printed = io.StringIO()
    variables = dict(os.environb._data)  # type: ignore[attr-defined]
    folder = os.getcwd()
    if "tmp_path" in call:
        shutil.rmtree(os.path.join(tempfile.gettempdir(), "tmp_path"), ignore_errors=True)
    sys.stdout = printed
    try:
        observation = _evaluate(call, code)
        observation["printed"] = without_addresses(printed.getvalue()[:_PRINTED])
        return observation
    finally:
        sys.stdout, sys.stderr = streams
        _restore_process(variables, folder)


def _restore_process(variables: dict[bytes, bytes], folder: str) -> None:
    """Restore the working folder and the environment variables, since calls may share a process."""
    os.chdir(folder)
    if os.environb._data != variables:  # type: ignore[attr-defined]
        os.environb.clear()
        os.environb.update(variables)


def compile_call(call: ast.Module) -> CompiledCall:
    """Compile a call's statements, and apart from them its last expression, whose value is observed."""
    *steps, last = call.body
    assert isinstance(last, ast.Expr)
    return (
        compile(ast.Module(steps, []), "<call>", "exec", dont_inherit=True, optimize=0),
        compile(ast.Expression(_with_watched_arguments(last.value)), "<call>", "eval", dont_inherit=True, optimize=0),
    )


def _evaluate(call: str, code: CompiledCall | None) -> ObservationReply:
    """Run a call, and describe what it returned or raised, and which of its arguments it changed."""
    arguments = _ArgumentWatcher()
    canonical = Canonicalizer()
    namespace: dict[str, Any] = {"__name__": "__call__", _PASSED: arguments}
    try:
        _raise_if_import_failed(call)
        steps, last = code or compile_call(ast.parse(call))
        exec(steps, namespace)
        value = materialised(eval(last, namespace))
        observation: ObservationReply = {
            "kind": "returns",
            "form": canonical.form(value),
            "shown": _shown(value),
            "plain": canonical.plain,
        }
    except EqualsEverything:
        return {"kind": "equals everything"}
    except ValueTooLarge:
        return {"kind": "gives a value too large to compare"}
    except BaseException as error:
        names = class_names(error)
        shown = ": ".join(filter(None, (type(error).__name__, _shown(error, str))))
        return {"kind": "raises", "form": names, "shown": shown, "deliberate": was_raised_on_purpose(error)}
    with suppress(Exception):
        mutated = arguments.mutated()
        forms = Canonicalizer().form(mutated)[1:] if mutated else []
        observation.update({"mutated": forms, "mutated_shown": ", ".join(map(_shown, mutated))})
    return observation


def _with_watched_arguments(expression: ast.expr) -> ast.expr:
    """Rewrite an expression so that arguments which may be mutable pass through the `_ArgumentWatcher`."""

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
    """Describe a value without addresses, or by its type if describing it fails."""
    with suppress(Exception):
        return without_addresses(describe(value))[:width]
    return f"a {type(value).__name__}"
