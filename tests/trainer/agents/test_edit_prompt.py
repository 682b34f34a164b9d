import pytest

from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt
from tests.repositories import CART, CLAMP_FIX, PRICES, text, tree

GOLD = text(PRICES).replace("    return value\n", CLAMP_FIX)
BUGS = {
    "one line": GOLD.replace("300 + 50", "300 - 50"),
    "missing lines": text(PRICES),
    "two places": GOLD.replace("300 + 50", "300 - 50").replace("// 100", "% 100"),
    "extra lines": GOLD.replace("    return cost\n", "    cost = 0\n    return cost\n"),
}


def prompt_for_bug(bug, hint, ending=b"\n", context=8192):
    start, gold = (tree({"prices.py": source, "cart.py": CART}) for source in (BUGS[bug], GOLD))
    start, gold = (
        {path: File(file.data.replace(b"\n", ending)) for path, file in files.items()} for files in (start, gold)
    )
    return EditPrompt(start, gold, "shipping(1) gives 250", "the gist", hint, context), start, gold


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("hint", ["line", "function", "none"])
@pytest.mark.parametrize("bug", BUGS)
def test_the_gold_reply_makes_gold(bug, hint, ending):
    prompt, start, gold = prompt_for_bug(bug, hint, ending)
    assert apply_patch(start, prompt.patch_from(prompt.gold_reply())) == gold


@pytest.mark.parametrize("hint", ["line", "function", "none"])
def test_a_prompt_states_the_effort_and_shows_the_bug_but_not_the_fix(hint):
    system, user = prompt_for_bug("one line", hint)[0].messages("high")
    assert "high" in system["content"] and "300 - 50" in user["content"] and "300 + 50" not in user["content"]


def test_without_a_hint_the_prompt_does_not_depend_on_gold():
    _, start, _ = prompt_for_bug("one line", "none")
    prompts = [EditPrompt(start, gold, "s", "s", "none", 8192).messages("max") for gold in (start, tree({"x.py": "1"}))]
    assert prompts[0] == prompts[1]


def test_a_small_context_keeps_the_code_that_the_statement_names():
    prompt = prompt_for_bug("one line", "none", context=2320)[0].messages("medium")[1]["content"]
    assert "def shipping" in prompt and "def total" not in prompt


def test_a_reply_in_a_fence_is_unwrapped():
    prompt, start, gold = prompt_for_bug("one line", "line")
    assert apply_patch(start, prompt.patch_from("Here:\n```python\ncost = 300 + 50 * weight\n```\nDone.")) == gold


def test_a_useless_reply_changes_nothing():
    block = "{}\n<<<<<<< SEARCH\n{}=======\nx\n>>>>>>> REPLACE"
    for reply in ("No idea.", block.format("prices.py", "not there\n"), block.format("../up.py", "")):
        assert prompt_for_bug("one line", "none")[0].patch_from(reply) == b""
