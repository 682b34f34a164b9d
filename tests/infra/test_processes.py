"""Which line of a log says why its process ended."""

import pytest

from swe_flywheel.infra.processes import cause_in_log

CAUSE, DEAD = "RuntimeError: no offset", "EngineDeadError: see above"
KILLED = "Worker proc 0 died unexpectedly (exit code: -9)"
SHUTDOWN = ["BrokenPipeError: late", *["shutting down"] * 9000, DEAD, "gone"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "it left no message"),
        ([CAUSE, "recovered", "out of disk"], "out of disk"),
        ([CAUSE, "  For further information visit a page"], CAUSE),
        ([CAUSE, "ChildFailedError: ", "rank 0"], CAUSE),
        ([CAUSE, "Traceback", DEAD, *SHUTDOWN], CAUSE),
        ([KILLED, "RuntimeError: cancelled", DEAD, *SHUTDOWN], KILLED),
        (["WARNING this can cause `OSError: too many files`", DEAD, *SHUTDOWN], "its engine died"),
        (["ValueError: an earlier request", *["served"] * 3000, DEAD, *SHUTDOWN], "its engine died"),
    ],
)
def test_the_cause_is_found_and_not_what_surrounds_it(tmp_path, lines, cause):
    log = tmp_path / "log"
    log.write_text("\n".join(lines))
    assert cause_in_log(log).startswith(cause)
