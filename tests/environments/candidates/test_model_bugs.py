import pytest

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.candidates.model_bugs import apply_proposal

SOURCE = b"class A:\r\n\tdef f(self, x):\r\n\t\treturn x + 1\r\n"


def proposed(reply):
    (function,) = definitions(SOURCE)
    return apply_proposal(SOURCE, function, function.lines, reply)


def test_a_proposed_bug_keeps_the_files_style_and_loses_its_comments():
    assert proposed("def f(self, x):\n\t# The bug:\n\treturn x - 1  # Wrong") == SOURCE.replace(b"+", b"-")


@pytest.mark.parametrize(
    "reply",
    [
        "Sure!",
        "",
        "def f(self):\n\treturn 1",
        "def f(self, x):\n\treturn (x + 1)",
        "def f(self, x):\n\treturn x\nimport os",
    ],
)
def test_a_reply_that_is_not_just_a_change_to_the_body_is_refused(reply):
    assert proposed(reply) is None
