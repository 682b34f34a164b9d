"""Telling a person what becomes of each candidate, as it happens."""

import time
from collections import Counter

from swe_flywheel.environments.candidates.rejections import advice_for
from swe_flywheel.environments.records import Candidate, CpuCost, Rejected
from swe_flywheel.infra.progress import say, say_to_run_log
from swe_flywheel.infra.text import one_line

_LINES_AT_ONCE = 30
_SECONDS_PER_LINE = 5
"""Beyond the first lines, no more are printed than this allows. The flow run's log gets them all."""


def candidate_name(candidate: Candidate) -> str:
    """Name a candidate as a person would look for it: by its commit, its imported id or the function it changes."""
    if candidate.commit:
        return f"commit {candidate.commit[:12]}"
    if candidate.is_historical and candidate.change != candidate.kind:
        return one_line(candidate.change, 80)
    return f"{candidate.kind} in {one_line(candidate.focus, 80)}"


class Tally:
    """Prints a line for each candidate of a source that ends, and counts the rejections."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._rejected = Counter[str]()
        self._began = time.monotonic()
        self._lines = 0

    def admitted(self, candidate: Candidate, cost: CpuCost) -> None:
        """Report a candidate that has passed admission."""
        self._say_unless_flooding(f"Admitted {self._subject(candidate, cost)}")

    def rejected(self, candidate: Candidate, cause: Rejected, cost: CpuCost | None) -> None:
        """Report a rejection. The first for each reason is always printed, with what to try."""
        parts = f"Rejected {self._subject(candidate, cost)}", cause.reason, one_line(cause.detail, 160)
        line = ": ".join(filter(None, parts))
        self._rejected[cause.reason] += 1
        if self._rejected[cause.reason] == 1:
            say("\n  What to try: ".join([line, *advice_for([cause.reason]).values()]))
        else:
            self._say_unless_flooding(line)

    def summary(self) -> str:
        """Count the rejections so far, and name the commonest reason. Any thread may call it."""
        rejected = self._rejected.copy()
        if not rejected:
            return "0 rejected"
        ((reason, count),) = rejected.most_common(1)
        return f"{rejected.total()} rejected ({count}: {reason})"

    def _subject(self, candidate: Candidate, cost: CpuCost | None) -> str:
        seconds = f" ({cost.sandboxes + cost.host:.1f} CPU s)" if cost else ""
        return f"{candidate_name(candidate)} of {self._source_name}{seconds}"

    def _say_unless_flooding(self, line: str) -> None:
        if self._lines < _LINES_AT_ONCE + (time.monotonic() - self._began) / _SECONDS_PER_LINE:
            self._lines += 1
            say(line)
        else:
            say_to_run_log(line)
