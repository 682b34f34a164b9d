from types import SimpleNamespace

from swe_flywheel.verifiers.audit.overspecified_tests import make_wording_check
from tests.repositories import tree

MANUAL = """The call is invalid for a third part:

>>> version[3]
Traceback (most recent call last):
...
IndexError: Version part undefined
"""


def test_a_message_that_a_doctest_shows_is_specified_and_the_manuals_prose_is_not():
    case = SimpleNamespace(verifier=SimpleNamespace(statement="Mend it."))
    is_asked = make_wording_check(SimpleNamespace(case=case, start=tree({"docs/use.rst": MANUAL})))
    assert is_asked("^Version part undefined$") and not is_asked("is invalid")
