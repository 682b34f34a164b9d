"""Noting what the changed functions see and do during one observed test, by which the search tells variants apart."""

from __future__ import annotations

import sys
import threading
import zlib
from functools import lru_cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from ..calls.exceptions import innermost
from ..rules.documented_inputs import conflicts_with, is_number, prose_of

if TYPE_CHECKING:
    from ..runtime.messages import TraceReply, TraceRequest

_MOST_FRAMES = 40
"""Calls of the changed functions after this many are traced for their branches alone."""
_MOST_EVENTS = 20_000
_LOOKED_AT = 4
"""How many items of a container count towards its shape."""
_LONGEST_TEXT = 200
_prose_of = lru_cache(maxsize=None)(prose_of)


def shape_of(value: object, depth: int = 0) -> str:
    """Name the class of inputs that a value stands for: its type, its sign, and roughly its length."""
    cls = type(value)
    if value is None or cls is bool:
        return str(value)
    if isinstance(value, (int, float)) and cls.__module__ == "builtins":
        size = "0" if value == 0 else "-" if value < 0 else "<1" if value < 1 else "1" if value == 1 else "+"
        return f"{cls.__name__} {size}"
    if isinstance(value, (str, bytes)) and cls.__module__ == "builtins":
        text = ascii(value[:_LONGEST_TEXT]).lstrip("b")[1:-1]
        marks = {"A" if mark.isupper() else "0" if mark.isdigit() else mark for mark in text if not mark.islower()}
        return f"{cls.__name__} {min(len(value), 2)} {''.join(sorted(marks))}" if depth == 0 else cls.__name__
    if isinstance(value, (list, tuple, set, frozenset, dict)) and cls.__module__ == "builtins":
        items = [*value.values()] if isinstance(value, dict) else [*value]
        inner = sorted({shape_of(item, depth + 1) for item in items[:_LOOKED_AT]}) if depth < 2 else []
        return f"{cls.__name__} {min(len(value), 3)} {inner}"
    return cls.__name__


class ChangeTracer:
    """Traces the functions that the request names, in every thread that starts meanwhile."""

    def __init__(self, request: TraceRequest) -> None:
        self._functions = request["functions"]
        self._changed = {(f"/work/{path}", line) for path, line in request["changed"]}
        self._files = {f"/work/{path}" for path, _, _ in self._functions}
        self._is_traced: dict[CodeType, bool] = {}
        self.step = 0
        """The line of the observed test that is running."""
        self._reset()
        sys.addaudithook(self._on_audit)

    def _reset(self) -> None:
        self._features: set[str] = set()
        self._lines: set[tuple[str, int]] = set()
        self._raising: set[tuple[str, int]] = set()
        self._steps: set[int] = set()
        self._origins: dict[int, str] = {}
        """By step, the file that raised the last exception which a traced function met."""
        self._conflicts: set[str] = set()
        self._values = self._frames = self._events = 0
        self._connects = False

    def start(self) -> None:
        """Begin to trace."""
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        """Stop tracing."""
        sys.settrace(None)

    def take(self) -> TraceReply:
        """Return what was seen since the last time."""
        reply: TraceReply = {
            "features": sorted(zlib.crc32(feature.encode(errors="replace")) for feature in tuple(self._features)),
            "lines": sorted((path[len("/work/") :], line) for path, line in self._lines & self._changed),
            "raising": sorted((path[len("/work/") :], line) for path, line in self._raising),
            "passed_on": sorted(step for step, origin in tuple(self._origins.items()) if origin not in self._files),
            "steps": sorted(self._steps),
            "values": self._values,
            "conflicts": sorted(self._conflicts),
            "connects": self._connects,
        }
        self._reset()
        return reply

    def _on_audit(self, event: str, arguments: object) -> None:
        if event == "socket.connect":
            self._connects = True

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        is_traced = self._is_traced.get(code)
        if is_traced is None:
            places = (f"/work/{path}" for path, first, last in self._functions if first <= code.co_firstlineno <= last)
            is_traced = self._is_traced[code] = code.co_filename in places
        if not is_traced or self._events > _MOST_EVENTS:
            return None
        self._steps.add(self.step)
        self._frames += 1
        is_early = self._frames <= _MOST_FRAMES
        previous = 0
        if is_early:
            self._note_variables(frame)
            self._note_conflicts(frame)

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            self._events += 1
            line = frame.f_lineno
            self._lines.add((code.co_filename, line))
            self._features.add(f"{code.co_name} {previous} {event} {line}")
            previous = line
            if event == "exception" and argument[0] not in (StopIteration, StopAsyncIteration, GeneratorExit):
                self._raising.add((code.co_filename, line))
                origin = innermost(argument[2])
                self._origins[self.step] = (origin.tb_frame.f_code if origin else code).co_filename
            if event == "return" and is_early:
                self._note_variables(frame)
            return on_event if self._events <= _MOST_EVENTS else None

        return on_event

    def _note_conflicts(self, frame: FrameType) -> None:
        code = frame.f_code
        docstring = code.co_consts[0] if code.co_consts else None
        if isinstance(docstring, str):
            for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                value = frame.f_locals.get(name)
                if type(value) in (int, float, str) or (type(value) is list and all(map(is_number, value))):
                    conflicts = conflicts_with(_prose_of(docstring), value)
                    self._conflicts.update(f"{code.co_name} {name} {conflict}" for conflict in conflicts)

    def _note_variables(self, frame: FrameType) -> None:
        for name, value in list(frame.f_locals.items()):
            self._features.add(f"{frame.f_code.co_name} {name} {shape_of(value)}")
            if type(value) in (int, float, str, bytes):
                self._values = zlib.crc32(ascii(value).encode(), self._values)
