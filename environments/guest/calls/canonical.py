"""The canonical form of a value: JSON in which equal behaviour looks equal, and private state is absent."""

from __future__ import annotations

import datetime
import decimal
import enum
import io
import itertools
import json
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

ARGUMENT_WIDTH = 40
"""How much of an argument's `ascii` form the recorder keeps."""

_MAX_NODES = 5000
_MAX_ITERATED = 60
_MAX_OBJECT_DEPTH = 4
_SMALL = 1 << 64
_ADDRESS = re.compile(r"(?i)( at )?0x[0-9a-f]{6,}")


class EqualsEverything(Exception):
    """The value claims to equal anything, so it has no canonical form."""


class ValueTooLarge(Exception):
    """The value has too many parts to compare."""


def without_addresses(text: str) -> str:
    """Remove memory addresses, which differ from run to run."""
    return _ADDRESS.sub("", text) if "0x" in text or "0X" in text else text


def public_attributes(value: object) -> dict[str, Any]:
    """Return an object's stored public attributes. Properties are left out, since reading one could change it."""
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    names = sorted({*getattr(value, "__dict__", ()), *slots})
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def materialised(value: object) -> object:
    """Turn an iterator into a list of its first items, since whether a sequence is lazy is the patch's own choice."""
    if not isinstance(value, Iterator) or (isinstance(value, io.IOBase) and (value.closed or not value.readable())):
        return value
    return list(itertools.islice(value, _MAX_ITERATED))


class Canonicalizer:
    """Converts one value. Afterwards, `plain` says whether it was only data, with no objects or classes in it."""

    def __init__(self) -> None:
        self.plain = True
        self._nodes = 0
        self._enclosing: list[object] = []

    def form(self, value: Any) -> Any:
        """Return the value's canonical form, or raise `EqualsEverything` or `ValueTooLarge`."""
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
        if any(value is outer for outer in self._enclosing):
            return ["cycle"]
        self._enclosing.append(value)
        try:
            return self._compound(value)
        finally:
            self._enclosing.pop()

    def _compound(self, value: Any) -> Any:
        """Return the form of a container or an object: a list whose first item says which."""
        if isinstance(value, (list, tuple)):
            return ["list" if isinstance(value, list) else "tuple", *map(self.form, value)]
        if isinstance(value, Set):
            return ["set", *sorted(map(self.form, value), key=json.dumps)]
        if isinstance(value, Mapping):
            pairs = ([self.form(key), self.form(item)] for key, item in value.items())
            return ["dict", *sorted(pairs, key=json.dumps)]
        self.plain = False
        if isinstance(value, type):
            return ["class", _public_name(value)]
        if callable(value) and type(value).__module__ in ("builtins", "functools"):
            return ["callable"]
        cls: Any = type(value)
        described = cls.__str__ is not object.__str__ and not isinstance(value, BaseException)
        depth = sum(not isinstance(outer, (list, tuple, Set, Mapping)) for outer in self._enclosing)
        attributes = public_attributes(value) if depth < _MAX_OBJECT_DEPTH else {}
        return [
            "object",
            _public_name(cls),
            without_addresses(str(value)) if described else "",
            self.form(attributes),
        ]


def _number(value: Any) -> Any:
    """Return a number as a plain int or float, or as text where JSON cannot hold it."""
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 10**1000 else ["integer", hex(int(value))]
    return float(value) if math.isfinite(value) else ["value", str(float(value))]


def _public_name(cls: type) -> str:
    """Name the nearest base class that is not private."""
    return next(base.__name__ for base in cls.__mro__ if not base.__name__.startswith("_"))


def _equals_everything(value: object) -> bool:
    try:
        return not isinstance(value, type) and all((value == other) is True for other in (object(), "\0", -7.25))
    except Exception:
        return False
