"""Stops the calendar, so that a call that reads the date gives the same answer on any day."""

from __future__ import annotations

import ctypes
import datetime
import gc
import time
from typing import Any

NOW = 1_592_222_400  # Noon on 15 June 2020, UTC.


def stop_clock() -> None:
    time.time, time.time_ns = lambda: float(NOW), lambda: NOW * 10**9
    _replace(datetime.date, "today", lambda cls: cls.fromtimestamp(NOW))
    _replace(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(NOW, tz))
    _replace(datetime.datetime, "utcnow", lambda cls: cls.fromtimestamp(NOW))


def _replace(kind: type, name: str, function: Any) -> None:
    # In place, because a stand-in class would change `isinstance` and `repr`.
    gc.get_referents(vars(kind))[0][name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
