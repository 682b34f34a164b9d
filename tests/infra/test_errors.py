"""An error's advice."""

import pickle

from swe_flywheel.infra.errors import SandboxError, problem_and_advice


def test_advice_ends_the_message_and_survives_the_way_back_from_a_worker():
    error = pickle.loads(pickle.dumps(SandboxError("a; b", advice="c; d")))
    assert str(error) == "a; b; c; d"
    assert problem_and_advice(error) == ("a; b", "c; d")


def test_a_semicolon_in_another_programs_words_is_not_taken_for_advice():
    assert problem_and_advice(SandboxError("failed: a; b")) == ("failed: a; b", "")
