import pytest

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_examples import ScriptResult
from swe_flywheel.environments.statements.examples import Call, examples_in, script_examples

WORKS = ScriptResult(error="", message="", values={"f(1)": "2", "2": "2"})
FAILS = ScriptResult(error="AssertionError", message="", values={"f(1)": "3", "2": "2"})
RAISES = ScriptResult(error="KeyError", message="one\n```\ntwo", values={})
CODE = "assert f(1) == 2"
CALL = Call("f(1)", Observation(kind="returns", shown="3"), Observation(kind="returns", shown="2")).as_example()


def test_a_failed_assertion_is_told_with_the_value_that_it_met():
    assert next(script_examples(CODE, FAILS, WORKS)).passage.endswith("`AssertionError`, because `f(1)` is `3`.")


@pytest.mark.parametrize(("before", "after"), [(WORKS, WORKS), (FAILS, FAILS), (FAILS, RAISES)])
def test_a_script_is_no_example_unless_the_fix_mends_it(before, after):
    assert not list(script_examples(CODE, before, after))


def test_every_form_of_example_is_found_again_and_an_issues_own_code_is_not():
    examples = [CALL, *script_examples(CODE, FAILS, WORKS), *script_examples(CODE, RAISES, WORKS)]
    passages = ["Title", "```python\nf(9)\n```", "It is broken.", *(example.passage for example in examples), "End."]
    assert examples_in("\n\n".join(passages)) == examples


def test_an_example_is_false_if_it_ends_otherwise_than_it_says():
    example = next(script_examples(CODE, FAILS, WORKS))
    assert example.is_true(FAILS, WORKS)
    assert not example.is_true(RAISES, WORKS) and not example.is_true(FAILS, None)
