"""What the recorder writes to `/out/recording.json`."""

from __future__ import annotations

from typing import Literal, TypedDict

CallRole = Literal["made", "asserted", "assertion"]
"""The test only made the call, or it asserted on the call's value or exception, or the call is a whole assertion."""


class RecordedCallReply(TypedDict):
    """One call that a test made."""

    code: str
    """A few lines of Python whose last expression is the value to observe."""
    role: CallRole


class RecordedTestReply(TypedDict):
    """What one test called."""

    calls: list[RecordedCallReply]
    functions: list[int]
    """Indices into the `functions` of the whole recording."""


class RecordingReply(TypedDict):
    """What ran during one run of the tests."""

    lines: dict[str, list[int]]
    """The source lines that ran inside tests, by path."""
    functions: list[tuple[str, int]]
    """The path and first line of each function that ran."""
    arguments: list[list[str]]
    """For each of those functions, the numbers and strings that it was given, as `ascii` writes them."""
    tests: dict[str, RecordedTestReply]
    """By the test's id."""
