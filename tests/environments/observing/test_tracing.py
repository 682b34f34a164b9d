"""What the tracer notes about the changed functions."""

import sys
from contextlib import suppress

from swe_flywheel.environments.guest.observing.tracing import ChangeTracer

OTHER = "def fail():\n    raise ValueError\n"
CHANGED = """def changed(how):
    if how == "passes on":
        fail()
    if how == "converts":
        try:
            fail()
        except ValueError:
            raise KeyError
    raise ValueError
"""


def test_it_tells_an_exception_that_is_passed_on_from_the_functions_own(monkeypatch):
    monkeypatch.setattr(sys, "addaudithook", lambda hook: None)  # A hook can never be removed.
    names = {}
    exec(compile(OTHER, "/work/other.py", "exec"), names)
    exec(compile(CHANGED, "/work/changed.py", "exec"), names)
    tracer = ChangeTracer({"functions": [("changed.py", 1, 9)], "changed": []})
    for tracer.step, how in enumerate(["raises", "passes on", "converts"], 1):
        sys.settrace(tracer._on_call)
        with suppress(ValueError, KeyError):
            names["changed"](how)
        tracer.stop()
    assert tracer.take()["passed_on"] == [2]
