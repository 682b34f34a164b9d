"""Making calls repeatable: the calendar is stopped, and any use of chance or of another clock is noticed."""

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


class ChanceDetector:
    """With `watch`, sets `drawn` whenever a random number is drawn or a clock that still runs is read.

    Comparing two runs would not be enough, since they can agree by luck.
    """

    def __init__(self, watch: bool, clocks: bool = True) -> None:
        """Without `clocks`, code may read one, as event loops do, but not sleep, since the calendar stands still."""
        self.drawn = False
        if not watch:
            return
        for name in _RUNNING_CLOCKS.split() if clocks else ["sleep"]:
            # Given a time, these only convert it.
            self._watch(time, name, {"strftime": 1, "clock_gettime": 1}.get(name, int(not clocks)))
        for owner, name in [(os, "urandom"), (random, "_urandom"), *[(os, "getpid")] * clocks]:
            self._watch(owner, name)
        for name in ("random", "getrandbits"):
            self._watch(random.Random, name)
            self._watch(random, name)

    def _watch(self, owner: Any, name: str, most_arguments: int = 9) -> None:
        """Wrap a function so that any call with at most this many arguments counts as chance."""
        function = getattr(owner, name)

        def watched(*arguments: Any) -> Any:
            self.drawn |= len(arguments) <= most_arguments
            return function(*arguments)

        setattr(owner, name, watched)


def stop_clock() -> None:
    """Make `time.time` and the `datetime` classes give `NOW`, so that a call gives the same answer on any day."""
    time.time = lambda: float(NOW)
    time.time_ns = lambda: NOW * 10**9
    _replace_class_method(datetime.date, "today", lambda cls: cls.fromtimestamp(NOW))
    _replace_class_method(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(NOW, tz))
    _replace_class_method(datetime.datetime, "utcnow", lambda cls: cls.fromtimestamp(NOW))


def _replace_class_method(cls: type, name: str, function: Any) -> None:
    """Change a built-in class in place, because a stand-in class would change `isinstance` and `repr`."""
    gc.get_referents(vars(cls))[0][name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
