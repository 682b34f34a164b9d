import re
import textwrap

import pytest

from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.trainer.agents.edit_formats import patch_from_blocks
from swe_flywheel.trainer.agents.patch_extraction import extract_patch
from tests.helpers import patch_of
from tests.repositories import tree

START = tree({"a.py": "x = 1\n", "b.md": "```\nold\n```\n"})
FIRST, DRAFT, SECOND = (
    patch_of(START, edit).decode() for edit in ({"a.py": "x = 2\n"}, {"a.py": "x = 9\n"}, {"b.md": ("old", "new")})
)
PLAIN = FIRST[FIRST.index("--- ") :]
EDIT = "a.py\n<<<<<<< SEARCH\nx = 1\n=======\nx = 2\n>>>>>>> REPLACE"


def changed_by(reply):
    return changes_between(START, apply_patch(START, extract_patch(reply, START)))


@pytest.mark.parametrize(
    "reply",
    [
        FIRST,
        PLAIN.rstrip("\n"),
        f"Here it is:\n{PLAIN}\nThat is all.",
        f"```python\nx = 3\n```\nSo:\n```diff\n{FIRST}```\n- a list\n+ of notes",
        f"```\n{PLAIN}",
        f"<patch>\n{FIRST}</patch>",
        f"```diff\n{DRAFT}```\nNo, rather:\n```diff\n{PLAIN}```",
        f"<think>\n{SECOND}</think>\n{FIRST}",
        f"```diff\n{FIRST}```".replace("\n", "\r\n"),
        f"Change this.\n\n{EDIT}\n",
        f"{EDIT}\nAs a diff:\n```diff\n{FIRST}```",
        f"```diff\n{DRAFT}```\nNo, rather:\n{EDIT}",
        f"{EDIT.replace('x = 2', 'x = 9')}\nNo, rather:\n{FIRST}",
        f"### {EDIT}",
        f"File: {EDIT}".replace("\n", "\r\n"),
        EDIT.replace("a.py\n", "**`a.py`**\n```python\n"),
        [{"role": "assistant", "content": DRAFT}, {"role": "assistant", "content": [{"type": "text", "text": EDIT}]}],
        [{"role": "assistant", "content": FIRST}, {"role": "tool", "content": DRAFT}, {"role": "assistant"}],
    ],
    ids=lambda reply: "",
)
def test_the_patch_is_found_however_the_reply_wraps_it(reply):
    assert changed_by(reply) == tree({"a.py": "x = 2\n"})


def test_diffs_of_different_files_are_joined_and_may_hold_fences():
    assert changed_by(f"```diff\n{FIRST}```\nAnd:\n```diff\n{SECOND}```").keys() == {"a.py", "b.md"}


@pytest.mark.parametrize(
    "reply", ["", "No idea \ud800", "```python\nx = 2\n```", EDIT.replace("x = 1", "y"), []], ids=ascii
)
def test_a_reply_with_no_usable_edit_is_the_empty_patch(reply):
    assert extract_patch(reply, START) == b""


@pytest.mark.parametrize("codec", ["rot13", "idna"])
def test_a_new_file_may_name_a_codec_that_is_not_for_text(codec):
    blocks = [f"n.py\n<<<<<<< SEARCH\n=======\n{line}\n>>>>>>> REPLACE\n" for line in (f"# coding: {codec}", "x = 1")]
    assert changed_by("".join(blocks)) == tree({"n.py": f"# coding: {codec}\nx = 1\n"})


LONG = tree({"a.py": "".join(f"x{number} = 0\n" for number in range(20)), "tests/test_a.py": "pass\n"})
TOP, BOTTOM = (patch_of(LONG, {"a.py": (f"x{number} = 0", f"x{number} = 1")}).decode() for number in (2, 17))


def block(search, replacement, name=""):
    return f"{name}\n<<<<<<< SEARCH\n{search}\n=======\n{replacement}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"```diff\n{TOP}```\nAnd further down:\n```diff\n{BOTTOM}```",
        f"```diff\n{TOP}```\nAnd further down:\n```diff\n{BOTTOM[BOTTOM.index('@@') :]}```",
        f"```diff\n{TOP.replace('= 1', '= 7')}```\nNo:\n```diff\n{TOP}```\n```diff\n{BOTTOM}```",
        f"```diff\n{TOP.replace('-x2 = 0', '-x2 = 5')}```\nNo:\n```diff\n{TOP}{BOTTOM}```",
        "1. Change both:\n\n" + textwrap.indent(f"```diff\n{TOP}{BOTTOM}```\n", "   "),
        block("x2 = 0", "x2 = 1", "a.py") + block("x17 = 0", "x17 = 1"),
        block("x2 = 0", "x2 = 1", "a.py") + f"```diff\n{BOTTOM}```",
        BOTTOM + block("x2 = 0", "x2 = 1", "a.py"),
        block("x2 = 0", "x2 = 1", "a.py") + f"In all:\n```diff\n{TOP}```\n```diff\n{BOTTOM}```",
        block("x2 = 0", "x2 = 1", "a.py") + re.sub("(SEARCH|=======)", r"\1 ", block("x17 = 0", "x17 = 1")),
        block("x2 = 0", "x2 = 1", "a.py") + textwrap.indent(block("x17 = 0", "x17 = 1"), "   "),
        f"```diff\n{TOP.replace(' x1 = 0', ' x1 = 5')}```\nNo:\n```diff\n{TOP}{BOTTOM}```",
        block("x2 = 0", "x2 = 1", "a.py") * 2 + block("x17 = 0", "x17 = 1", "And then:"),
    ],
    ids=lambda reply: "",
)
def test_every_edit_of_one_file_is_kept(reply):
    assert apply_patch(LONG, extract_patch(reply, LONG)) == apply_patch(LONG, (TOP + BOTTOM).encode())


def test_a_block_that_does_not_fit_refuses_the_reply_unless_its_file_is_ignored():
    fix = block("x2 = 0", "x2 = 1", "a.py")
    with pytest.raises(PatchError, match=r"does not apply: a\.py"):
        apply_patch(LONG, extract_patch(fix + block("absent", "raise", "a.py"), LONG), belongs_to_verifier)
    patch = extract_patch(fix + block("absent", "raise", "tests/test_a.py"), LONG)
    assert apply_patch(LONG, patch, belongs_to_verifier) == apply_patch(LONG, TOP.encode())


def test_a_block_keeps_a_diff_of_the_next_line_and_of_another_file():
    others = {"a.py": ("x3 = 0", "x3 = 1"), "setup.py": "y = 1\n"}
    reply = block("x2 = 0", "x2 = 1", "a.py") + patch_of(LONG, others).decode()
    both = patch_of(LONG, others, {"a.py": ("x2 = 0", "x2 = 1")})
    assert apply_patch(LONG, extract_patch(reply, LONG)) == apply_patch(LONG, both)


@pytest.mark.parametrize(
    "reply",
    [
        block("absent", "raise", "a.py") + TOP,
        f"```diff\n{BOTTOM.replace(' x16 = 0', ' x16 = 5')}```\nAnd:\n```diff\n{TOP}```",
        block("x2 = 0", "x2 = 1", "a.py") + "a.py\n<<<<<<< SEARCH\nx17 = 0\n=======\nraise",
        "a.py\n<<<<<<< SEARCH\nx17 = 0\n" + block("x2 = 0", "x2 = 1", "a.py"),
    ],
    ids=["a block", "a diff of other lines", "a cut block", "a block with no end"],
)
def test_an_edit_that_cannot_be_made_refuses_the_reply(reply):
    with pytest.raises(PatchError, match=r"a\.py"):
        apply_patch(LONG, extract_patch(reply, LONG), belongs_to_verifier)


def test_an_editing_agents_block_that_does_not_fit_refuses_its_patch():
    patch = patch_from_blocks(LONG, block("x2 = 0", "x2 = 1", "a.py") + block("absent", "raise"))
    with pytest.raises(PatchError, match="does not apply"):
        apply_patch(LONG, patch, belongs_to_verifier)
