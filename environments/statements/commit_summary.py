"""Extracting what a commit's message and changelog entry say about behaviour, without what they say about the fix."""

import re
from collections.abc import Sequence

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.text import one_line

_REFERENCES = re.compile(
    r"(?i)\[#?\d+\]\(\S*\)|(?<=\])\(http\S*\)|:(issue|pr|pull|user|gh|commit|ghsa):`[^`]*`|`[^`<]*<http[^>]*>`_+"
    r"|(\b(fix(es|ed)?|closes?|resolves?|see|refs?):? ?)?([\w-]+/[\w.-]+#|#|\bissue ?|\bpr ?|\bgh-)\d+\b"
    r"|https?://[^\s)]+|\b(?=\w*\d)(?=\w*[a-f])[0-9a-f]{7,40}\b"
)
_MENTION = re.compile(r"(?i)(?:\b(?:by|thanks(?: to)?) )?(?<!\w)@([\w-]+)")
_EMPTIED_BRACKETS = re.compile(r"(?i)\s+[(\[]\s*((by|and|thanks)\b[^()]*)?[\s,;]*[)\]]")
_TRAILER = re.compile(r"[\w-]+-(by|session|id):|\(cherry picked|this reverts|thanks|-{5,}|.{0,3}generated with", re.I)
_HEADING = re.compile(r"#|[-=~^*+]{3,}$|.{0,30}:$|(version |v)?\[?\d+\.\d+|\W*(unreleased|released|bug ?fixes)\b", re.I)
_CODE_WORD = re.compile(r"`([^`]+)`|(\w*[a-z]_\w+|_\w+|[a-z]+[A-Z]\w+|\w+(?=\(\)))")
_OPERATOR = re.compile(r"(?<=[\s`'\"])([<>=!]=|[<>+%]|//)(?=[\s`'\".,]|$)")
_MOST_SENTENCES = 5
_MOST_CHARACTERS = 800
_RUN_LENGTH = 5


def summarise_commit(message: str, notes: str, start: Tree, gold: Tree, roles: Roles) -> list[str]:
    """Return up to three paragraphs: the commit's subject, the start of its body, and the start of its changelog entry.

    `notes` is that entry. References to issues, people and commits are removed, and so is text about the fix's code.
    """
    lines = [line for line in message.strip().splitlines() if not _TRAILER.match(line.strip())]
    subject, _, body = "\n".join(lines).partition("\n")
    # A squashed pull request's first paragraph may only repeat its title.
    paragraphs = (text.lstrip("* ") for text in body.strip().split("\n\n") if text.strip("* \n") not in subject)
    entry = " ".join(line.lstrip("-* ") for line in notes.splitlines() if not _HEADING.match(line))
    censor = _CommitCensor(start, gold, roles)
    parts = [
        censor.safe_subject(subject),
        censor.safe_opening(next(paragraphs, ""), censor.known_words),
        # A changelog is written for users, so any name in it is one that they meet.
        censor.safe_opening(entry, _words(entry)),
    ]
    return [part for part in dict.fromkeys(parts) if len(part.split()) > 1]


class _CommitCensor:
    """Cuts from a commit's prose what tells how its fix was written."""

    def __init__(self, start: Tree, gold: Tree, roles: Roles) -> None:
        changed = changes_between(start, gold)
        source_files = list(filter(roles.is_code, changed))
        old_code = joined_text(start, source_files)
        self._tested_words = _words(joined_text(gold, list(filter(roles.is_test, changed))))
        self._new_code = _code_runs(joined_text(gold, source_files)) - _code_runs(old_code)
        self.known_words = self._tested_words | {word for word in _words(old_code) if not word.startswith("_")}
        """The words of the changed tests, and the public words that the changed source files had before."""

    def safe_subject(self, subject: str) -> str:
        """Return the subject, or nothing if it shows the fix or uses a private name that the tests do not."""
        subject = one_line(_without_references(subject, self.known_words))
        is_private = any(re.match("_[^_]", word) for word in _code_words(subject) - self._tested_words)
        return "" if is_private or self._shows_the_fix(subject) else subject

    def safe_opening(self, text: str, allowed_words: set[str]) -> str:
        """Return the sentences of `text` before the first that shows the fix or names code that is not allowed."""
        sentences = []
        for sentence in re.split(r"(?<=[.!?])\s+", _without_references(text, self.known_words))[:_MOST_SENTENCES]:
            if not _code_words(sentence) <= allowed_words or self._shows_the_fix(sentence):
                break
            sentences.append(sentence)
        return one_line(" ".join(sentences), _MOST_CHARACTERS)

    def _shows_the_fix(self, sentence: str) -> bool:
        """Tell whether a sentence quotes code that only gold has, or names two operators, as in "use <= and not <"."""
        return not self._new_code.isdisjoint(_code_runs(sentence)) or len(set(_OPERATOR.findall(sentence))) > 1


def joined_text(tree: Tree, paths: Sequence[str]) -> str:
    """Decode these files of a tree and join them into one text. A missing file counts as empty."""
    return "\n".join(content(tree, path).decode(errors="replace") for path in paths)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _without_references(text: str, code_names: set[str]) -> str:
    """Remove links, issue numbers, hashes and mentions of people. `@` before one of `code_names` is a decorator."""
    text = _MENTION.sub(lambda mention: mention[0] if mention[1] in code_names else "", text)
    text = _EMPTIED_BRACKETS.sub("", _REFERENCES.sub("", text))
    text = " ".join(text.split())
    return re.sub(r" ([.,])(?!\w)", r"\1", text).strip(" :,")


def _code_words(text: str) -> set[str]:
    """Return the words of some prose that are code: those in backticks, and those that are spelled like identifiers."""
    return {word for groups in _CODE_WORD.findall(text) for word in _words("".join(groups))}


def _code_runs(text: str) -> set[tuple[str, ...]]:
    """Return every run of five tokens that looks like code, by holding a bracket, an `=` or a comparison."""
    tokens = re.findall(r"\w+|\S", text)
    runs = zip(*(tokens[skip:] for skip in range(_RUN_LENGTH)), strict=False)
    return {run for run in runs if not set("([=<>").isdisjoint(run)}
