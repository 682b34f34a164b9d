"""Having a model rewrite a statement. The rewrite is kept only if it passes the checks that the original did."""

import re

from swe_flywheel.environments.statements.examples import examples_in
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.clients.chat import Chat, ask
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import printable

_REQUEST = (
    "Write this task afresh as an issue for a project's tracker: a title, and then what is wrong or missing and what"
    " should happen, in whole sentences. Copy each code example exactly, together with the text after it that says how"
    " it fails, and add no code. Keep every name in backticks and every quoted text as it is. Do not guess at the cause"
    " or the fix, and add no facts and no links. Reply with the issue alone.\n\n{}"
)
_CODE_BLOCK = re.compile(r"^(`{3,})\w*\n(.*?)\n\1$", re.M | re.S)
_FACT = re.compile(r"`([^`\n]+)`|but should (?:give|raise) (.+)|^- ['\"](.+)['\"]$", re.M)
"""What a rewrite must keep outside code blocks: a name in backticks, an expected value, or required wording."""
_REFERENCE = re.compile(r"https?://\S+|\b[0-9a-f]{7,40}\b|#\d+")


def rewrite_statement(store: Store, chat: Chat, statement: str, leaks: LeakDetector) -> str:
    """Return a model's rewrite of the statement if it is faithful and leaks nothing, and otherwise the original.

    The model sees the statement alone, but it may still know the fix, or invent one.
    """
    messages = [{"role": "user", "content": _REQUEST.format(statement)}]
    reply = ask(store, chat, messages, stable_seed(statement), 4096 if chat.capable else 512)
    rewrite = printable(reply.strip())
    return rewrite if is_faithful(statement, rewrite) and leaks.is_safe(rewrite) else statement


def is_faithful(original: str, rewrite: str) -> bool:
    """Tell whether a rewrite keeps the original's examples, names and values, and adds no code, link or hash.

    The examples have been run, so they must stay as they are, and new code would be one that has not.
    """
    if not rewrite or any(reference not in original for reference in _REFERENCE.findall(rewrite)):
        return False
    blocks = [code for _fence, code in _CODE_BLOCK.findall(original)]
    if sorted(blocks) != sorted(code for _fence, code in _CODE_BLOCK.findall(rewrite)):
        return False
    if {example.code for example in examples_in(original)} != {example.code for example in examples_in(rewrite)}:
        return False
    outcomes = [example.passage.rpartition(f"{example.code}\n")[2] for example in examples_in(original)]
    facts = ["".join(groups) for groups in _FACT.findall(_CODE_BLOCK.sub("", original))]
    unspaced = "".join(rewrite.split())
    return all("".join(fact.split()) in unspaced for fact in (*outcomes, *facts))
