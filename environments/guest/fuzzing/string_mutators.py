"""Varies a text: with other words in the same shape, with whole elements moved about, or with small edits."""

from __future__ import annotations

import functools
import random
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

TOKEN = re.compile(r"[^\W\d]+|\d+|\s+|.", re.S)
"""A run of letters, of digits or of white space, or any other single character."""
_MARKUP = re.compile(r"<!--.*?-->|<[!?][^<>]*>|</?[\w:-]+[^<>]*>|\"[^\"\n]*\"|'[^'\n]*'|[(\[{}\])]|[^\W_]+", re.S)
"""A comment, a tag, a quoted text, a bracket or a word."""
_OPENING_BRACKETS = {")": "(", "]": "[", "}": "{"}
_SAMPLE_WORDS = ("kite", "amber", "no", "walrus", "q", "lemonade", "fig", "zed")
_NON_ASCII_LETTERS = "éüñçåøžя"


class _Cut(NamedTuple):
    """A text, split around one of its elements."""

    kind: str
    before: str
    element: str
    after: str


def replace_word(text: str, word: str, replacement: str) -> str:
    """Replace a whole word everywhere in a text, so that tags still close and keys still match."""
    return "".join(replacement if token == word else token for token in TOKEN.findall(text))


@functools.lru_cache(maxsize=512)
def find_elements(text: str) -> dict[str, list[tuple[int, int]]]:
    """Return the spans of what can move as a whole: tags and brackets with their content, quotes, words and lines.

    They are grouped by kind, which is `word`, `line`, or the element's first character.
    """
    elements: dict[str, list[tuple[int, int]]] = {}
    unclosed: list[tuple[str, int]] = []
    for match in _MARKUP.finditer(text):
        mark = match[0]
        start, end = match.span()
        is_tag = mark[0] == "<"
        name = re.sub(r"(?s)</?([\w:-]+).*", r"\1", mark) if is_tag else _OPENING_BRACKETS.get(mark, mark)
        if mark.startswith("</") or mark in ")]}":
            depths = [depth for depth, (open_name, _) in enumerate(unclosed) if open_name == name]
            if depths:
                elements.setdefault("<" if is_tag else name, []).append((unclosed[depths[-1]][1], end))
                del unclosed[depths[-1] :]
        elif mark in "([{" or (is_tag and f"</{name}" in text[end:] and not mark.endswith("/>")):
            unclosed.append((name, start))
        else:
            elements.setdefault("word" if mark[0].isalnum() else mark[0], []).append((start, end))
    lines = [match.span() for match in re.finditer(r".*\S.*\n", text)]
    if lines:
        elements["line"] = lines
    return elements


class StringMutator:
    """Varies texts at random. Each way takes `other`, a text that the same parameter has had, to borrow from."""

    def __init__(self, code_words: Sequence[str], rng: random.Random) -> None:
        """`code_words` are those that the changed code spells out."""
        self._code_words = code_words
        self._rng = rng

    def word_like(self, word: str) -> str:
        """Return another word of the same kind: digits for digits, and letters of the same case and script."""
        rng = self._rng
        if word.isdigit():
            rest = "".join(rng.choices(string.digits, k=len(word) - 1))
            first = word[0] if rest and rng.random() < 0.6 else rng.choice("123456789")
            return first + rest
        if not word.isascii() and rng.random() < 0.7:
            letters = [letter if letter.isascii() else rng.choice(_NON_ASCII_LETTERS) for letter in word]
            return "".join(new.upper() if old.isupper() else new for old, new in zip(word, letters))
        extended = word + rng.choice("aeks")
        shuffled = "".join(rng.sample(word, len(word))).lower()
        new_word = rng.choice([*_SAMPLE_WORDS, extended, shuffled])
        if word.isupper():
            return new_word.upper()
        return new_word.title() if word.istitle() else new_word

    def change_word(self, text: str, other: str) -> str:
        """Replace one word of the text, by a word of `other` or by a new one."""
        rng = self._rng
        words = [token for token in TOKEN.findall(text) if token.isalnum()]
        if not words:
            return text
        word = rng.choice(words)
        similar = [token for token in TOKEN.findall(other) if token.isalnum() and token.isdigit() == word.isdigit()]
        new_word = rng.choice(similar) if similar and rng.random() < 0.4 else self.word_like(word)
        return replace_word(text, word, new_word)

    def rearrange(self, text: str, other: str) -> str:
        """Swap, add, drop or repeat a whole element, so that markup and code mostly stay well formed."""
        rng = self._rng
        kind, before, element, after = self._cut(text)
        _, other_before, other_element, other_after = self._cut(other, kind if rng.random() < 0.6 else "")
        nearby_gaps = re.findall(r"^[ ,;|]{0,2}", after) + re.findall(r"[ ,;|]{1,2}$", before)
        gap = rng.choice([*nearby_gaps, "", " "]) if kind != "line" else ""
        repeated = rng.choice([element, self.change_word(element, other)])
        return rng.choice(
            [
                before + other_element + after,
                before + other_element + gap + element + after,
                before + element + gap + other_element + after,
                before + element + gap + repeated + after,
                before + after if kind != "word" else text,
                element if kind != "word" else text,
                other_before + element + other_after,
                other_before + element + gap + other_element + other_after,
                other_before + text + other_after,
                before + other + after,
                rng.choice([other_element + gap + text, text + gap + other_element]),
                text + gap + rng.choice([other, self.change_word(text, other)]),
                self._lengthen_word(text),
            ]
        )

    def edit_token(self, text: str, other: str) -> str:
        """Drop, repeat, insert or alter one token, which may leave the text malformed."""
        rng = self._rng
        tokens = TOKEN.findall(text)
        other_tokens = TOKEN.findall(other) or [""]
        index = rng.randrange(len(tokens) or 1)
        before = "".join(tokens[:index])
        token = tokens[index] if tokens else ""
        after = "".join(tokens[index + 1 :])
        borrow_from = rng.randrange(len(other_tokens))
        code_word = rng.choice(self._code_words or other_tokens)
        sample = rng.choice(_SAMPLE_WORDS)
        borrowed = "".join(other_tokens[borrow_from : borrow_from + rng.choice([1, 1, 2, 4])])
        gap = rng.choice(["", " ", *(mark for mark in tokens[:60] if not mark.isalnum())][:12])
        _, left, word, right = self._cut(text, "word")
        return rng.choice(
            [
                before + after,
                before + token + token + after,
                before + borrowed + after,
                before + token + borrowed + after,
                left + code_word + right,
                left + rng.choice([code_word + word, word + code_word]) + right,
                replace_word(text, word, code_word),
                replace_word(text, word, word.swapcase()),
                left + rng.choice([f" {word} ", f"{word} {sample}", f"{word}\n{sample}", f"{word}é"]) + right,
                left + rng.choice(["7", "42", "105", "0", sample]) + right,
                re.sub(r"\d+", lambda match: rng.choice([match[0], sample]), text),
                rng.choice([sample + gap + text, text + gap + sample, f"{sample} {text} {sample}"]),
                rng.choice([code_word + text, text + code_word]),
            ]
        )

    def _lengthen_word(self, text: str) -> str:
        """Give a number more digits, or replace a word by a very long one or by one that the code knows."""
        _, before, word, after = self._cut(text, "word")
        known = [code_word for code_word in self._code_words if code_word.isalpha()] or _SAMPLE_WORDS
        options = [word + "2", word + "05", "0"] if word.isdigit() else [word * 12, self._rng.choice(known)]
        return before + self._rng.choice(options) + after

    def _cut(self, text: str, preferred_kind: str = "") -> _Cut:
        """Split a text around a random element, of the preferred kind if it has one."""
        elements = find_elements(text) or {"": [(0, len(text))]}
        kind = preferred_kind if preferred_kind in elements else self._rng.choice(list(elements))
        start, end = self._rng.choice(elements[kind])
        return _Cut(kind, text[:start], text[start:end], text[end:])
