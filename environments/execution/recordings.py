"""What a traced run of the tests recorded: the lines that ran, and the calls that each test made."""

import ast
import itertools
from collections.abc import Iterable
from functools import lru_cache

from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.guest.recording.messages import CallRole
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.storage.records import Value

_MOST_USEFUL_FIRST = ("asserted", "made", "assertion")


class RecordedCall(Value):
    """A call into the project, lifted out of a test so that it can run alone."""

    code: str
    """A few lines of Python whose last expression is the value to observe."""
    role: CallRole
    """The test only made the call; asserted on its value or exception; or this is the whole assertion."""


class RecordedTest(Value):
    """The calls that one test made, and the functions that it entered."""

    calls: list[RecordedCall]
    functions: list[int]
    """Indices into `Recording.functions`."""


class Recording(Value):
    """All that one traced run recorded."""

    lines: dict[str, list[int]] = {}  # noqa: RUF012
    """The source lines that ran inside tests, by path."""
    functions: list[tuple[str, int]] = []  # noqa: RUF012
    """Path and first line of each function that ran."""
    arguments: list[list[str]] = []  # noqa: RUF012
    """For each of those functions, the numbers and strings that it was given, as `ascii` writes them."""
    tests: dict[str, RecordedTest] = {}  # noqa: RUF012


def sample_calls(recording: Recording, tests: Iterable[str], limit: int) -> list[RecordedCall]:
    """Take a stable sample of at most `limit` distinct calls of these tests, with those asserted on first."""
    calls = [call for test in tests if test in recording.tests for call in recording.tests[test].calls]
    calls.sort(key=lambda call: (_MOST_USEFUL_FIRST.index(call.role), stable_seed(call.code)))
    distinct: dict[str, RecordedCall] = {}
    for call in calls:
        distinct.setdefault(call.code, call)
    usable = (call for call in distinct.values() if _ends_in_an_expression(call.code))
    return list(itertools.islice(usable, limit))


@lru_cache(maxsize=8192)
def _ends_in_an_expression(code: str) -> bool:
    """Check a recorded snippet like any input, since the recording was made beside the project's own code."""
    module = parse(code.encode(errors="replace"))
    return bool(module and module.body and isinstance(module.body[-1], ast.Expr))
