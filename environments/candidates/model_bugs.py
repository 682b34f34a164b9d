"""Asking a model to put bugs into working code. Its replies are only parsed here, and admitted like any candidate."""

import ast
import re
import textwrap
from collections.abc import Iterator

from swe_flywheel.environments.analysis.mutations import changes_function
from swe_flywheel.environments.analysis.syntax import Definition, definitions, encoding_of
from swe_flywheel.environments.candidates.synthetic import MutationSite, Synthesiser
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.records import Candidate
from swe_flywheel.infra.clients.chat import Chat, Messages, ask
from swe_flywheel.infra.hashing import seeded, stable_seed
from swe_flywheel.infra.storage.store import Store

_REQUESTS_PER_FUNCTION = 4
_LONGEST_FUNCTION = 80
_MOST_NEW_LINES = 8
_FUNCTION_REQUEST = (
    "This Python function is correct. Rewrite it with one subtle logic bug, of a kind that a person could make by"
    " mistake. Change as little as you can, keep its signature and docstring, and add no comment. Reply with the whole"
    " function in one code block.\n\n```python\n{}\n```"
)
_LINE_REQUEST = "Change this line of Python so that it has a small bug:\n{}"
_LINE_EXAMPLES = {"if count > limit:": "if count >= limit:", "return total / len(items)": "return total * len(items)"}


def proposed_candidates(store: Store, chat: Chat, synthesiser: Synthesiser) -> Iterator[Candidate | None]:
    """Ask the model for a bug in each tested function, several times over, and yield a candidate for each reply.

    A reply that is no usable bug yields None, so that the caller can bound the number of requests.
    """
    for turn in range(_REQUESTS_PER_FUNCTION):
        for site in synthesiser.sites:
            if len(site.function.lines) <= _LONGEST_FUNCTION:
                mutant = _ask_for_bug(store, chat, synthesiser, site, stable_seed(site.path, site.function.name, turn))
                yield synthesiser.candidate("proposed", {site.path: mutant}) if mutant else None


def _ask_for_bug(store: Store, chat: Chat, synthesiser: Synthesiser, site: MutationSite, seed: int) -> bytes | None:
    """Return the site's file with the model's bug in it. A capable model is sent the function, and another one line."""
    source = content(synthesiser.gold, site.path)
    if chat.capable:
        span = site.function.lines
        reply = ask(store, chat, _function_messages(_code_at(source, span)), seed, 4096)
        proposal = _code_in(reply)
    else:
        line = seeded(seed).choice(synthesiser.covered_lines(site))
        span = range(line, line + 1)
        reply = ask(store, chat, _line_messages(_code_at(source, span)), seed, 48)
        proposal = _code_in(reply).partition("\n")[0]
    return apply_proposal(source, site.function, span, proposal)


def _code_at(source: bytes, span: range) -> str:
    """Return some lines of a file as text, without their indentation."""
    lines = source.splitlines(True)[span.start - 1 : span.stop - 1]
    text = b"".join(lines).decode(encoding_of(source), "replace")
    return textwrap.dedent(text.replace("\r\n", "\n")).strip()


def _code_in(reply: str) -> str:
    """Return the first code block of a reply, or all of the reply if it has none."""
    block = re.search(r"^```\w*\n(.*?)^```", reply, re.M | re.S)
    return textwrap.dedent(block[1] if block else reply).strip()


def _function_messages(function: str) -> Messages:
    return [{"role": "user", "content": _FUNCTION_REQUEST.format(function)}]


def _line_messages(line: str) -> Messages:
    """Ask for a bug in one line, after two worked examples."""
    messages = []
    for right, wrong in _LINE_EXAMPLES.items():
        messages.append({"role": "user", "content": _LINE_REQUEST.format(right)})
        messages.append({"role": "assistant", "content": wrong})
    return [*messages, {"role": "user", "content": _LINE_REQUEST.format(line)}]


def apply_proposal(source: bytes, function: Definition, span: range, proposal: str) -> bytes | None:
    """Replace the lines `span` of a function by a model's proposal, and return the new source.

    Return None unless the result is a small change to what the function's body does, and changes nothing else.
    """
    lines = source.splitlines(True)
    old = lines[span.start - 1 : span.stop - 1]
    new = _restyled(proposal.encode(encoding_of(source).removesuffix("-sig"), "replace"), old)
    mutant = b"".join([*lines[: span.start - 1], *new, *lines[span.stop - 1 :]])
    changed = next((other for other in definitions(mutant) if other.lines.start == function.lines.start), None)
    if not (changed and new and changes_function(function, mutant)):
        return None
    stays_in_function = len(changed.lines) - len(function.lines) == len(new) - len(old)
    differing_lines = {line.strip() for line in new} ^ {line.strip() for line in old}
    is_small = len(differing_lines) <= 2 * _MOST_NEW_LINES
    return mutant if stays_in_function and is_small and _interface(changed) == _interface(function) else None


def _restyled(proposal: bytes, old: list[bytes]) -> list[bytes]:
    """Give a proposal the indentation and line endings of the lines that it replaces, and drop its new comments."""
    indentation = old[0][: len(old[0]) - len(old[0].lstrip())]
    ending = b"\r\n" if b"\r\n" in old[0] else b"\n"
    unchanged = {line.strip() for line in old}
    new = []
    for line in proposal.splitlines():
        if not line.strip():
            new.append(ending)
            continue
        if line.strip() not in unchanged:  # A comment of the model's own would mark the bug.
            line = re.sub(rb"""\s*#[^"']*$|^\s*#.*""", b"", line)
        if line.strip():
            new.append(indentation + line.rstrip() + ending)
    return new


def _interface(function: Definition) -> tuple[str, str, str | None]:
    """Return a function's name, parameters and docstring, in a form that can be compared."""
    return function.name, ast.dump(function.node.args), ast.get_docstring(function.node)
