"""Describing what a statement of an observed test gave or raised."""

from __future__ import annotations

import json
import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..calls.canonical import Canonicalizer, EqualsEverything, ValueTooLarge, public_attributes, without_addresses
from ..calls.exceptions import class_names, was_raised_on_purpose

if TYPE_CHECKING:
    from ..runtime.messages import ObservationReply

_LONGEST_FORM = 30_000
_SHOWN = 120
_SHOWN_OF_A_MESSAGE = 1000
_MOST_NESTED_OBJECTS = 2
_TEMPORARY_FOLDER = re.compile(r"/tmp/(tmp/)?(pytest-of-\w+/pytest-\d+/[\w.-]+|tmp\w{8})")
_NAME_OF_A_COPY = re.compile(r"_observed_\d+")
_DATA = (type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset)


class _Forms(Canonicalizer):
    """Also knows arrays, tables, paths and mocks' calls. An object is its text and the attributes that are data."""

    def __init__(self) -> None:
        super().__init__()
        self._objects = 0

    def form(self, value: Any) -> Any:
        """Return the canonical form. An iterator inside a value is left alone, since the test may still need it."""
        if isinstance(value, Iterator):
            self.plain = False
            return ["object", "", {}]
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return self._sized(value, value.tolist)
        if type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy"):
            return self._sized(value, lambda: [*map(list, getattr(value, "axes", ())), value.to_numpy()])
        if isinstance(value, (os.PathLike, uuid.UUID)):
            return ["value", str(value)]
        return super().form(value)

    def _sized(self, array: Any, items: Any) -> Any:
        if array.size > _LONGEST_FORM:
            raise ValueTooLarge
        return self.form(items())

    def _compound(self, value: Any) -> Any:
        if isinstance(value, (list, tuple, Set, Mapping)):
            return super()._compound(value)
        if isinstance(value, Sequence):
            return ["list", *map(self.form, value)]
        if isinstance(value, type):
            return ["value", value.__name__]
        self.plain = False
        if isinstance(value, (FunctionType, ModuleType, BaseException)) or self._objects >= _MOST_NESTED_OBJECTS:
            return ["object", "", {}]
        cls: Any = type(value)
        attributes = public_attributes(value)
        has_text = cls.__str__ is not object.__str__ or (cls.__repr__ is not object.__repr__ and not attributes)
        self._objects += 1
        try:
            forms = {name: self.form(item) for name, item in attributes.items()}
            return ["object", without_addresses(str(value)) if has_text else "", forms]
        finally:
            self._objects -= 1


def is_data(value: object) -> bool:
    """Say whether a value is of a built-in type, so that looking at it runs none of the project's code."""
    return type(value) in _DATA


def describe_value(value: object) -> ObservationReply:
    """Describe a result. One that is too large or cannot be read is `opaque`, and the latter shows the error."""
    forms = _Forms()
    try:
        text = json.dumps(forms.form(value))
        shown = repr(value)[:_SHOWN] if forms.plain else f"a {type(value).__name__}"
    except EqualsEverything:
        return {"kind": "equals everything"}
    except (ValueTooLarge, RecursionError):
        return {"kind": "opaque"}
    except Exception as error:
        return {"kind": "opaque", "shown": type(error).__name__}
    if len(text) > _LONGEST_FORM:
        return {"kind": "opaque"}
    return {"kind": "returns", "form": json.loads(_lasting(text)), "shown": _lasting(shown), "plain": forms.plain}


def describe_error(error: BaseException) -> ObservationReply:
    """Describe an exception. It is deliberate if a `raise` in the project or its tests made it."""
    names = class_names(error)
    shown = names[0]
    with suppress(Exception):
        shown = f"{shown}: {_lasting(str(error))[:_SHOWN_OF_A_MESSAGE]}"
    return {"kind": "raises", "form": names, "shown": shown, "deliberate": was_raised_on_purpose(error)}


def _lasting(text: str) -> str:
    """Remove what differs from run to run: addresses, temporary folders, and the number of the test's copy."""
    return _NAME_OF_A_COPY.sub("", _TEMPORARY_FOLDER.sub("/tmp", without_addresses(text)))


def vary_chance() -> None:
    """Seed the global random generators anew, so that a result which depends on them differs from the last run's."""
    for module in ("random", "numpy.random"):
        if module in sys.modules:
            sys.modules[module].seed()
