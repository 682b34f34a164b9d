"""The parts of a test's outcome that do not depend on the runner."""

from __future__ import annotations

import inspect
import linecache
import os
import re
import traceback
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ..calls.canonical import without_addresses
from ..rules.ids import TestId

if TYPE_CHECKING:
    from ..rules.junit import Status

WORST_LAST: list[Status] = ["passed", "skipped", "failed"]
"""Of several results for one test, the last in this order stands."""
# Values inside values, the test's own name, the host's folders, and advice to run pytest again.
_NOISE = re.compile(r"\n +\+ {3,}(where|and) .*|[\w.]+\.<locals>\.| from '/[^']*'|\n *(Use -v+ to|Omitting \d+ ).*")
MESSAGE_LENGTH = 600


def failure_message(error: str, trace: TracebackType | None) -> str:
    """Describe a test's error, given as `Type: text`, in a few lines that are the same on every run."""
    if error == "AssertionError" and trace:  # Assertions are not rewritten, so their source is all there is to show.
        frame, line = list(traceback.walk_tb(trace))[-1]
        error += f": {linecache.getline(frame.f_code.co_filename, line).strip()}"
    return without_addresses(_NOISE.sub("", error[:4000])[:MESSAGE_LENGTH])


def definition_of(function: Any) -> str:
    """Return where a test's function is written, as `path::name`, or "" if it is no Python function."""
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    return TestId.of(os.path.relpath(code.co_filename, "/work"), function.__qualname__) if code else ""
