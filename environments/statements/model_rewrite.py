"""Having a model rewrite a statement. The rewrite is kept only if it passes the checks that the original did."""

import re

from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.clients.chat import Chat, ask
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.infra.text import printable

_REQUEST = (
    "Rewrite this task as a clear issue for a project's tracker. Keep every code block, every name in backticks, every"
    " quoted text and every observed and expected value exactly as it is. Do not guess at the cause or the fix, and add"
    " no facts and no links. Reply with the issue alone.\n\n{}"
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
    """Tell whether a rewrite keeps all the code, names and values of the original, and adds no link or hash."""
    if not rewrite or any(reference not in original for reference in _REFERENCE.findall(rewrite)):
        return False
    blocks = [code for _fence, code in _CODE_BLOCK.findall(original)]
    facts = ["".join(groups) for groups in _FACT.findall(_CODE_BLOCK.sub("", original))]
    unspaced = "".join(rewrite.split())
    return all("".join(fact.split()) in unspaced for fact in (*blocks, *facts))
