"""The canonical form of a value: JSON in which equal behaviour looks equal, and private state is absent."""

from __future__ import annotations

import datetime
import decimal
import enum
import itertools
import json
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

ARGUMENT_WIDTH = 40
"""How much of an argument's `ascii` form the recorder keeps."""

_MAX_NODES, _MAX_ITERATED, _MAX_OBJECT_DEPTH = 5000, 60, 4
_SMALL = 1 << 64
_ADDRESS = re.compile(r"(?i)( at )?0x[0-9a-f]{6,}")


class EqualsEverything(Exception):
    pass


class ValueTooLarge(Exception):
    pass


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text) if "0x" in text or "0X" in text else text


def public_attributes(value: object) -> dict[str, Any]:
    """Stored attributes only: reading a property could change the object."""
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    names = sorted({*getattr(value, "__dict__", ()), *slots})
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def materialised(value: object) -> object:
    """An iterator's first items. Whether a sequence is lazy is the patch's own choice."""
    return list(itertools.islice(value, _MAX_ITERATED)) if isinstance(value, Iterator) else value


class Canonical:
    def __init__(self) -> None:
        self.plain = True
        self._nodes = 0
        self._within: list[object] = []

    def form(self, value: Any) -> Any:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise ValueTooLarge
        if value is None or type(value) is str or (type(value) is int and -_SMALL < value < _SMALL):
            return value
        if type(value).__module__ != "builtins" and _equals_everything(value):
            raise EqualsEverything
        value = materialised(value)
        if value is None or isinstance(value, str):
            return value and str.__str__(value)
        if isinstance(value, (numbers.Real, decimal.Decimal)):
            return _number(value)
        if isinstance(value, (bytes, bytearray)):
            return ["bytes", bytes(value).hex()]
        if isinstance(value, (datetime.date, datetime.time, datetime.timedelta, complex, range, enum.Enum)):
            return ["value", str(value)]
        if any(value is outer for outer in self._within):
            return ["cycle"]
        self._within.append(value)
        try:
            return self._compound(value)
        finally:
            self._within.pop()

    def _compound(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return ["list" if isinstance(value, list) else "tuple", *map(self.form, value)]
        if isinstance(value, Set):
            return ["set", *sorted(map(self.form, value), key=json.dumps)]
        if isinstance(value, Mapping):
            return ["dict", *sorted(([self.form(k), self.form(v)] for k, v in value.items()), key=json.dumps)]
        self.plain = False
        if isinstance(value, type):
            return ["class", _public_name(value)]
        if callable(value) and type(value).__module__ in ("builtins", "functools"):
            return ["callable"]
        kind: Any = type(value)
        described = kind.__str__ is not object.__str__ and not isinstance(value, BaseException)
        depth = sum(not isinstance(outer, (list, tuple, Set, Mapping)) for outer in self._within)
        attributes = public_attributes(value) if depth < _MAX_OBJECT_DEPTH else {}
        return [
            "object",
            _public_name(kind),
            without_addresses(str(value)) if described else "",
            self.form(attributes),
        ]


def _number(value: Any) -> Any:
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 10**1000 else ["integer", hex(int(value))]
    return float(value) if math.isfinite(value) else ["value", str(float(value))]


def _public_name(kind: type) -> str:
    return next(base.__name__ for base in kind.__mro__ if not base.__name__.startswith("_"))


def _equals_everything(value: object) -> bool:
    try:
        return not isinstance(value, type) and all((value == other) is True for other in (object(), "\0", -7.25))
    except Exception:
        return False
