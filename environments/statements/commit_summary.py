"""What a commit's message and changelog entry say of the behaviour, without what they say of the fix."""

import re
from collections.abc import Sequence

from swe_flywheel.environments.files.trees import Tree, changes_between, content
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.text import one_line

_REFERENCES = re.compile(
    r"(?i)\[#?\d+\]\(\S*\)|(?<=\])\(http\S*\)|:(issue|pr|pull|user|gh|commit|ghsa):`[^`]*`|`[^`<]*<http[^>]*>`_+"
    r"|(\b(fix(es|ed)?|closes?|resolves?|see|refs?):? ?)?([\w-]+/[\w.-]+#|#|\bissue ?|\bpr ?|\bgh-)\d+\b"
    r"|https?://[^\s)]+|\b(?=\w*\d)(?=\w*[a-f])[0-9a-f]{7,40}\b"
)
_MENTION = re.compile(r"(?i)(?:\b(?:by|thanks(?: to)?) )?(?<!\w)@([\w-]+)")
_EMPTIED = re.compile(r"(?i)\s+[(\[]\s*((by|and|thanks)\b[^()]*)?[\s,;]*[)\]]")
_TRAILER = re.compile(r"[\w-]+-(by|session|id):|\(cherry picked|this reverts|thanks|-{5,}|.{0,3}generated with", re.I)
_HEADING = re.compile(r"#|[-=~^*+]{3,}$|.{0,30}:$|(version |v)?\[?\d+\.\d+|\W*(unreleased|released|bug ?fixes)\b", re.I)
_CODE_WORD = re.compile(r"`([^`]+)`|(\w*[a-z]_\w+|_\w+|[a-z]+[A-Z]\w+|\w+(?=\(\)))")
_OPERATOR = re.compile(r"(?<=[\s`'\"])([<>=!]=|[<>+%]|//)(?=[\s`'\".,]|$)")
_SENTENCES, _WIDTH = 5, 800


def summarise(message: str, notes: str, start: Tree, gold: Tree, roles: Roles) -> list[str]:
    """The subject, the message's opening sentences and the changelog's, less those about the fix's insides."""
    lines = [line for line in message.strip().splitlines() if not _TRAILER.match(line.strip())]
    subject, _, body = "\n".join(lines).partition("\n")
    changed = changes_between(start, gold)
    sources = list(filter(roles.is_code, changed))
    tested = set(re.findall(r"\w+", texts(gold, list(filter(roles.is_test, changed)))))
    public = {word for word in re.findall(r"\w+", texts(start, sources)) if not word.startswith("_")}
    fix = _code_runs(texts(gold, sources)) - _code_runs(texts(start, sources))

    def tells_the_fix(sentence: str) -> bool:
        return not fix.isdisjoint(_code_runs(sentence)) or len(set(_OPERATOR.findall(sentence))) > 1

    def opening(text: str, known: set[str]) -> str:
        sentences = []
        for sentence in re.split(r"(?<=[.!?])\s+", _without_references(text, tested | public))[:_SENTENCES]:
            if not _code_words(sentence) <= known or tells_the_fix(sentence):
                break
            sentences.append(sentence)
        return one_line(" ".join(sentences), _WIDTH)

    # A squashed pull request's first paragraph may only repeat its title.
    paragraphs = [one.lstrip("* ") for one in body.strip().split("\n\n") if one.strip("* \n") not in subject]
    entry = " ".join(line.lstrip("-* ") for line in notes.splitlines() if not _HEADING.match(line))
    subject = one_line(_without_references(subject, tested | public))
    private = any(re.match("_[^_]", word) for word in _code_words(subject) - tested)
    parts = ["" if private or tells_the_fix(subject) else subject, opening("".join(paragraphs[:1]), tested | public)]
    # A changelog is written for users, so any name in it is one that they meet.
    parts.append(opening(entry, set(re.findall(r"\w+", entry))))
    return [part for part in dict.fromkeys(parts) if len(part.split()) > 1]


def texts(tree: Tree, paths: Sequence[str]) -> str:
    return "\n".join(content(tree, path).decode(errors="replace") for path in paths)


def _without_references(text: str, names: set[str]) -> str:
    """`@` before one of the code's `names` marks a decorator, and no person."""
    text = _MENTION.sub(lambda mention: mention[0] if mention[1] in names else "", text)
    return re.sub(r" ([.,])(?!\w)", r"\1", " ".join(_EMPTIED.sub("", _REFERENCES.sub("", text)).split())).strip(" :,")


def _code_words(text: str) -> set[str]:
    return {word for pair in _CODE_WORD.findall(text) for word in re.findall(r"\w+", "".join(pair))}


def _code_runs(text: str) -> set[tuple[str, ...]]:
    """Every run of five tokens that looks like code."""
    tokens = re.findall(r"\w+|\S", text)
    runs = zip(*(tokens[skip:] for skip in range(5)), strict=False)
    return {run for run in runs if not set("([=<>").isdisjoint(run)}
