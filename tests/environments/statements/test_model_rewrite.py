from types import SimpleNamespace

import pytest

from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.environments.statements.model_rewrite import rewrite_statement
from tests.helpers import open_home
from tests.repositories import TWICE, TWICE_FIX, tree

STATEMENT = "Double every number\n\n```python\ntwice(5)\n```\n\nThis gives 7, but should give 10"


def rewritten(tmp_path, reply):
    chat = SimpleNamespace(name="scripted", capable=True, reply=lambda messages, seed, budget: reply)
    return rewrite_statement(open_home(tmp_path).store, chat, STATEMENT, LeakDetector(tree(TWICE), tree(TWICE_FIX)))


def test_a_faithful_rewrite_is_kept(tmp_path):
    assert rewritten(tmp_path, f"Dear team. {STATEMENT}") == f"Dear team. {STATEMENT}"


@pytest.mark.parametrize("reply", [f"{STATEMENT}\n\n```python\ntwice(6)\n```", STATEMENT.replace("7", "8")])
def test_a_rewrite_with_an_example_that_was_never_run_is_dropped(tmp_path, reply):
    assert rewritten(tmp_path, reply) == STATEMENT


@pytest.mark.parametrize("reply", [f"{STATEMENT} Use return x * 2.", "It is broken.", f"{STATEMENT} See #12."])
def test_a_rewrite_that_leaks_loses_facts_or_adds_a_reference_is_dropped(tmp_path, reply):
    assert rewritten(tmp_path, reply) == STATEMENT
