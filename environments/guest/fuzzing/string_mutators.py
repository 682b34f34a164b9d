"""Texts near a text: other words in the same shape, whole elements moved about, or single marks changed."""

from __future__ import annotations

import functools
import random
import re
import string
from collections.abc import Sequence

TOKEN = re.compile(r"[^\W\d]+|\d+|\s+|.", re.S)
_MARK = re.compile(r"<!--.*?-->|<[!?][^<>]*>|</?[\w:-]+[^<>]*>|\"[^\"\n]*\"|'[^'\n]*'|[(\[{}\])]|[^\W_]+", re.S)
_WORDS = ("kite", "amber", "no", "walrus", "q", "lemonade", "fig", "zed")
_BEYOND_ASCII = "éüñçåøžя"


def with_word(text: str, word: str, other: str) -> str:
    """Everywhere, so that tags still close and keys still match."""
    return "".join(other if token == word else token for token in TOKEN.findall(text))


@functools.lru_cache(maxsize=512)
def elements(text: str) -> dict[str, list[tuple[int, int]]]:
    """The spans of what can move as a whole, by kind: tags and brackets with their content, quotes, words, lines."""
    found: dict[str, list[tuple[int, int]]] = {}
    opened: list[tuple[str, int]] = []
    for match in _MARK.finditer(text):
        mark, (start, end) = match[0], match.span()
        name = (
            re.sub(r"(?s)</?([\w:-]+).*", r"\1", mark)
            if mark[0] == "<"
            else {")": "(", "]": "[", "}": "{"}.get(mark, mark)
        )
        if mark[:2] == "</" or mark in ")]}":
            starts = [index for index, (other, _) in enumerate(opened) if other == name]
            if starts:
                found.setdefault("<" if mark[0] == "<" else name, []).append((opened[starts[-1]][1], end))
                del opened[starts[-1] :]
        elif mark in "([{" or (mark[0] == "<" and f"</{name}" in text[end:] and not mark.endswith("/>")):
            opened.append((name, start))
        else:
            found.setdefault("word" if mark[0].isalnum() else mark[0], []).append((start, end))
    lines = [match.span() for match in re.finditer(r".*\S.*\n", text)]
    return {**found, "line": lines} if lines else found


class Texts:
    def __init__(self, words: Sequence[str], chance: random.Random) -> None:
        """`words` are those that the changed code spells out."""
        self._words, self._chance = words, chance

    def word_like(self, word: str) -> str:
        """Digits for digits, and for letters others of the same case, beyond ASCII if they were."""
        chance = self._chance
        if word.isdigit():
            digits = "".join(chance.choices(string.digits, k=len(word) - 1))
            return (word[0] if digits and chance.random() < 0.6 else chance.choice("123456789")) + digits
        if not word.isascii() and chance.random() < 0.7:
            others = (one if one.isascii() else chance.choice(_BEYOND_ASCII) for one in word)
            return "".join(other.upper() if one.isupper() else other for one, other in zip(word, others))
        fresh = chance.choice([*_WORDS, word + chance.choice("aeks"), "".join(chance.sample(word, len(word))).lower()])
        return fresh.upper() if word.isupper() else fresh.title() if word.istitle() else fresh

    def reworded(self, text: str, other: str) -> str:
        if not (words := [one for one in TOKEN.findall(text) if one.isalnum()]):
            return text
        word = self._chance.choice(words)
        known = [one for one in TOKEN.findall(other) if one.isalnum() and one.isdigit() == word.isdigit()]
        fresh = self._chance.choice(known) if known and self._chance.random() < 0.4 else self.word_like(word)
        return with_word(text, word, fresh)

    def rearranged(self, text: str, other: str) -> str:
        """Markup and code stay well formed, more often than not."""
        chance = self._chance
        kind, before, ours, after = self._cut(text)
        _, their_before, theirs, their_after = self._cut(other, kind if chance.random() < 0.6 else "")
        gaps = re.findall(r"^[ ,;|]{0,2}", after) + re.findall(r"[ ,;|]{1,2}$", before)
        gap = chance.choice([*gaps, "", " "]) if kind != "line" else ""
        twin = chance.choice([ours, self.reworded(ours, other)])
        return chance.choice(
            [
                before + theirs + after,
                before + theirs + gap + ours + after,
                before + ours + gap + theirs + after,
                before + ours + gap + twin + after,
                before + after if kind != "word" else text,
                ours if kind != "word" else text,
                their_before + ours + their_after,
                their_before + ours + gap + theirs + their_after,
                their_before + text + their_after,
                before + other + after,
                chance.choice([theirs + gap + text, text + gap + theirs]),
                text + gap + chance.choice([other, self.reworded(text, other)]),
                self._lengthened(text),
            ]
        )

    def _lengthened(self, text: str) -> str:
        """More digits in a number, more words in a phrase, or a word that the code knows."""
        _, before, word, after = self._cut(text, "word")
        known = [one for one in self._words if one.isalpha()] or _WORDS
        longer = [word + "2", word + "05", "0"] if word.isdigit() else [word * 12, self._chance.choice(known)]
        return before + self._chance.choice(longer) + after

    def _cut(self, text: str, wanted: str = "") -> tuple[str, str, str, str]:
        """The kind of one element, and the text before, of and after it."""
        kinds = elements(text) or {"": [(0, len(text))]}
        kind = wanted if wanted in kinds else self._chance.choice(list(kinds))
        start, end = self._chance.choice(kinds[kind])
        return kind, text[:start], text[start:end], text[end:]

    def retouched(self, text: str, other: str) -> str:
        chance, tokens, theirs = self._chance, TOKEN.findall(text), TOKEN.findall(other) or [""]
        start = chance.randrange(len(tokens) or 1)
        before, token, after = "".join(tokens[:start]), "".join(tokens[start : start + 1]), "".join(tokens[start + 1 :])
        first, word, fresh = chance.randrange(len(theirs)), chance.choice(self._words or theirs), chance.choice(_WORDS)
        borrowed = "".join(theirs[first : first + chance.choice([1, 1, 2, 4])])
        gap = chance.choice(["", " ", *(one for one in tokens[:60] if not one.isalnum())][:12])
        _, left, element, right = self._cut(text, "word")
        return chance.choice(
            [
                before + after,
                before + token + token + after,
                before + borrowed + after,
                before + token + borrowed + after,
                left + word + right,
                left + chance.choice([word + element, element + word]) + right,
                with_word(text, element, word),
                with_word(text, element, element.swapcase()),
                left
                + chance.choice([f" {element} ", f"{element} {fresh}", f"{element}\n{fresh}", f"{element}é"])
                + right,
                left + chance.choice(["7", "42", "105", "0", fresh]) + right,
                re.sub(r"\d+", lambda match: chance.choice([match[0], fresh]), text),
                chance.choice([fresh + gap + text, text + gap + fresh, f"{fresh} {text} {fresh}"]),
                chance.choice([word + text, text + word]),
            ]
        )
