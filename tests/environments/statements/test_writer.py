import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.run_calls import Observation
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.writer import Example, FailureExcerpt, StatementWriter
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import tree

EXAMPLE = Example("f(-1)", Observation(kind="returns", shown="-1"), Observation(kind="returns", shown="2"))


def statement(message, examples=(EXAMPLE,), failures=()):
    candidate = Candidate(source="", kind="commit", snapshot="", delta="", change=message, focus="", fingerprint="")
    start, gold = tree({"a.py": "def f(x):\n    return x\n"}), tree({"a.py": "def f(x):\n    return abs(x) + 1\n"})
    writer = StatementWriter(candidate, start, gold, Roles(detect_recipe(gold, Recipe())))
    return writer.write(writer.choose_examples(examples), failures).text


def test_a_statement_opens_with_the_message_up_to_where_it_tells_of_the_fix():
    written = statement("Mend f (#12)\n\nIt was negative. Now `_helper` uses abs. More.\n\nDiscussion.")
    assert written.startswith("Mend f\n\nIt was negative.\n\n```python\nf(-1)\n```\n\nThis gives -1, but should give 2")


@pytest.mark.parametrize("message", ["Use return abs(x)+1", "Mend f\n\nUse abs(x) + 1 instead."])
def test_a_message_that_quotes_the_fix_is_withheld(message):
    assert "abs" not in statement(message)


def test_links_and_hashes_are_removed():
    written = statement("Mend f, as in https://forge.invalid/a/b/commit/0a1b2c3d4e and 0a1b2c3d4e")
    assert "0a1b2c3" not in written and "forge" not in written


def test_a_decorator_in_a_message_stays_and_a_person_goes():
    assert statement("Let @f take signs, thanks to @someone").startswith("Let @f take signs\n")


def test_a_value_keeps_its_spaces():
    example = Example("f(2)", Observation(kind="returns", shown="'a b'"), Observation(kind="returns", shown="'a  b'"))
    assert "gives 'a b', but should give 'a  b'" in statement("Indent more", [example])


def test_a_candidate_whose_only_symptom_quotes_the_fix_is_rejected():
    with pytest.raises(Rejected) as caught:
        statement("Mend f", examples=[], failures=[FailureExcerpt("source lacks 'return abs(x) + 1'", "")])
    assert caught.value.reason == RejectionReason.NO_SAFE_SYMPTOM
