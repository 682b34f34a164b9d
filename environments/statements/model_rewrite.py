"""A model's rewrite of a statement, kept only if it passes the checks that the original did."""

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
_BLOCK = re.compile(r"^(`{3,})\w*\n(.*?)\n\1$", re.M | re.S)
_FACT = re.compile(r"`([^`\n]+)`|but should (?:give|raise) (.+)|^- ['\"](.+)['\"]$", re.M)


def reworded(store: Store, chat: Chat, statement: str, secrets: LeakDetector) -> str:
    """The model sees the statement alone. It may still know the fix, or invent one."""
    messages = [{"role": "user", "content": _REQUEST.format(statement)}]
    reply = printable(ask(store, chat, messages, stable_seed(statement), 4096 if chat.capable else 512).strip())
    return reply if is_faithful(statement, reply) and secrets.kept(reply) else statement


def is_faithful(original: str, rewrite: str) -> bool:
    """Nothing that the solver needs is lost, and no link or hash is added."""
    blocks = [code for _, code in _BLOCK.findall(original)]
    facts = ["".join(groups) for groups in _FACT.findall(_BLOCK.sub("", original))]
    squeezed = "".join(rewrite.split())
    added = [one for one in re.findall(r"https?://\S+|\b[0-9a-f]{7,40}\b|#\d+", rewrite) if one not in original]
    return bool(rewrite) and not added and all("".join(fact.split()) in squeezed for fact in (*blocks, *facts))
