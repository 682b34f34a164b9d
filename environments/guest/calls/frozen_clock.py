"""Stops the calendar, so that a call that reads the date gives the same answer on any day, and notices chance."""

from __future__ import annotations

import ctypes
import datetime
import gc
import os
import random
import time
from typing import Any

NOW = 1_592_222_400  # Noon on 15 June 2020, UTC.
_RUNNING_CLOCKS = "monotonic monotonic_ns perf_counter process_time clock_gettime localtime gmtime strftime ctime"


class Chance:
    """Two runs can agree by luck, so chance and the clocks that still run are caught in the act."""

    def __init__(self, watch: bool) -> None:
        self.drawn = False
        if watch:
            for name in _RUNNING_CLOCKS.split():
                # Given a time, these only convert it.
                self._watch(time, name, {"strftime": 1, "clock_gettime": 1}.get(name, 0))
            for owner, name in ((os, "urandom"), (os, "getpid"), (random, "_urandom")):
                self._watch(owner, name)
            for name in ("random", "getrandbits"):
                self._watch(random.Random, name)
                self._watch(random, name)

    def _watch(self, owner: Any, name: str, most_arguments: int = 9) -> None:
        function = getattr(owner, name)

        def watched(*arguments: Any) -> Any:
            self.drawn |= len(arguments) <= most_arguments
            return function(*arguments)

        setattr(owner, name, watched)


def stop_clock() -> None:
    time.time, time.time_ns = lambda: float(NOW), lambda: NOW * 10**9
    _replace(datetime.date, "today", lambda cls: cls.fromtimestamp(NOW))
    _replace(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(NOW, tz))
    _replace(datetime.datetime, "utcnow", lambda cls: cls.fromtimestamp(NOW))


def _replace(kind: type, name: str, function: Any) -> None:
    # In place, because a stand-in class would change `isinstance` and `repr`.
    gc.get_referents(vars(kind))[0][name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
