"""Bugs that a model proposes. Its reply is only parsed here, and then admitted like any other candidate."""

import ast
import re
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.analysis.mutations import changes_the_meaning
from swe_flywheel.environments.analysis.syntax import Definition, definitions, encoding_of
from swe_flywheel.environments.candidates.synthetic import MutationSite, Synthesis
from swe_flywheel.environments.files.trees import content
from swe_flywheel.environments.records import Candidate
from swe_flywheel.infra.clients.chat import Chat, Messages, ask
from swe_flywheel.infra.hashing import seeded, stable_seed
from swe_flywheel.infra.storage.store import Store

_ROUNDS = 4
_LONGEST_FUNCTION, _MOST_NEW_LINES = 80, 8
_FUNCTION_REQUEST = (
    "This Python function is correct. Rewrite it with one subtle logic bug, of a kind that a person could make by"
    " mistake. Change as little as you can, keep its signature and docstring, and add no comment. Reply with the whole"
    " function in one code block.\n\n```python\n{}\n```"
)
_LINE_REQUEST = "Change this line of Python so that it has a small bug:\n{}"
_LINE_EXAMPLES = {"if count > limit:": "if count >= limit:", "return total / len(items)": "return total * len(items)"}


def proposed_candidates(store: Store, chat: Chat, synthesis: Synthesis) -> Iterator[Candidate | None]:
    """One for each request: None where the reply was no usable bug, so that the caller can bound the asking."""
    for turn in range(_ROUNDS):
        for site in synthesis.sites:
            if len(site.function.lines) <= _LONGEST_FUNCTION:
                mutant = _proposal(store, chat, synthesis, site, stable_seed(site.path, site.function.name, turn))
                yield synthesis.candidate("proposed", {site.path: mutant}) if mutant else None


def _proposal(store: Store, chat: Chat, synthesis: Synthesis, site: MutationSite, seed: int) -> bytes | None:
    source, lines = content(synthesis.gold, site.path), site.function.lines
    if not chat.capable:
        line = seeded(seed).choice(synthesis.covered_lines(site))
        lines = range(line, line + 1)
    old = b"".join(source.splitlines(True)[lines.start - 1 : lines.stop - 1]).decode(encoding_of(source), "replace")
    code = textwrap.dedent(old.replace("\r\n", "\n")).strip()
    reply = ask(store, chat, _messages(code, chat.capable), seed, 4096 if chat.capable else 48)
    fenced = re.search(r"^```\w*\n(.*?)^```", reply, re.M | re.S)
    new = textwrap.dedent(fenced[1] if fenced else reply).strip()
    return with_proposal(source, site.function, lines, new if chat.capable else new.partition("\n")[0])


def _messages(code: str, capable: bool) -> Messages:
    if capable:
        return [{"role": "user", "content": _FUNCTION_REQUEST.format(code)}]
    turns = [text for right, wrong in _LINE_EXAMPLES.items() for text in (_LINE_REQUEST.format(right), wrong)]
    texts = [*turns, _LINE_REQUEST.format(code)]
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def with_proposal(source: bytes, function: Definition, lines: range, proposal: str) -> bytes | None:
    """The source with `lines` replaced, if that is a small change to the function's body and nothing else."""
    every, encoding = source.splitlines(True), encoding_of(source).removesuffix("-sig")
    old = every[lines.start - 1 : lines.stop - 1]
    margin, ending = old[0][: len(old[0]) - len(old[0].lstrip())], b"\r\n" if b"\r\n" in old[0] else b"\n"
    known, new = {line.strip() for line in old}, []
    for line in proposal.encode(encoding, "replace").splitlines():
        # A comment of the model's own would mark the spot.
        bare = line if line.strip() in known else re.sub(rb"""\s*#[^"']*$|^\s*#.*""", b"", line)
        new += [(margin + bare.rstrip() if bare.strip() else b"") + ending] if bare.strip() or not line.strip() else []
    mutant = b"".join([*every[: lines.start - 1], *new, *every[lines.stop - 1 :]])
    twin = next((one for one in definitions(mutant) if one.lines.start == function.lines.start), None)
    if not (twin and new and changes_the_meaning(function, mutant)):
        return None
    only_the_function = len(twin.lines) - len(function.lines) == len(new) - len(old)
    small = len({line.strip() for line in new} ^ known) <= 2 * _MOST_NEW_LINES
    return mutant if only_the_function and small and _outline(twin) == _outline(function) else None


def _outline(function: Definition) -> tuple[str, str, str | None]:
    return function.name, ast.dump(function.node.args), ast.get_docstring(function.node)
