"""What is compared of an exception: its classes, and whether it was raised on purpose."""

from __future__ import annotations

import dis
from types import TracebackType


def class_names(error: BaseException) -> list[str]:
    """Name the error's public classes, nearest first."""
    return [base.__name__ for base in type(error).__mro__ if not base.__name__.startswith("_")]


def innermost(trace: TracebackType | None) -> TracebackType | None:
    """Return the entry of a traceback at which its exception was raised."""
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace


def was_raised_on_purpose(error: BaseException) -> bool:
    """Say whether a `raise` statement in the project's code made the error, and it is no failed assertion."""
    trace = innermost(error.__traceback__)
    if trace is None or isinstance(error, AssertionError):
        return False
    code = trace.tb_frame.f_code
    return code.co_filename.startswith("/work/") and code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
