"""Other values for a number, a text or a container that a test has written down."""

import ast
import random
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Literal
from unicodedata import category

Kind = Literal[
    "near",
    "edge",
    "none",
    "size",
    "type",
    "subclass",
    "text",
    "noise",
    "constant",
    "borrowed",
    "option",
    "sibling",
    "sequence",
    "failure",
]
"""The kinds of variation. `docs/observed-tests.md` gives an example of each."""
Replacement = tuple[Kind, str]
"""A kind, and the source to put in an expression's place."""

_MARKS = [*" ,.;:/\\-_&=%+#?@*'\"()[]{}<>|\n\t", "é", "İ", "漢", "😀", "\u0301", "\r\n", "  "]
_TOKEN = re.compile(r"\d+|[^\W\d]+|\s+|.", re.S)
_SURROGATES = range(0xD800, 0xE000)
_MOST_PLACES = 6
_SAMPLED = 12


def other_numbers(value: float, constants: Sequence[float]) -> Iterator[Replacement]:
    """Yield neighbours, edge values, the changed code's constants with their neighbours, and other numeric types."""
    groups: dict[Kind, list[float]] = {
        "near": [value + 1, value - 1, value * 2, value * 10 + 1, 2, 3, 1],
        "edge": [type(value)(0), -1, -value, value + 0.5, 0.5],
        "constant": [constant + step for constant in constants for step in (0, 1, -1)],
        "type": [float(value) if isinstance(value, int) else int(value)] if abs(value) < 1e18 else [],
    }
    for kind, numbers in groups.items():
        yield from ((kind, f"({number!r})" if number < 0 else repr(number)) for number in numbers)
    if isinstance(value, float):
        yield "type", "float('nan')"
        yield "type", "float('inf')"


def other_texts(
    text: str, words: Sequence[str], neighbours: Sequence[str], chance: random.Random
) -> Iterator[tuple[Kind, str]]:
    """Yield texts like this one. `words` come from the change, and `neighbours` are what other tests have here."""
    tokens = _TOKEN.findall(text)
    places = [index for index, token in enumerate(tokens) if not token.isspace()]
    places = sorted(chance.sample(places, min(len(places), _MOST_PLACES)))
    foreign = sorted({token for other in neighbours for token in _TOKEN.findall(other) if token.isalnum()})

    def spliced(index: int, length: int, new: str) -> str:
        return "".join([*tokens[:index], new, *tokens[index + length :]])

    yield "near", text + (text[-1:] if text[-1:].isalnum() else "a")
    yield "edge", ""
    yield from (("size", other) for other in (text[:1], text[:-1], text[1:], text * 2, text * 3, f"{text} {text}"))
    yield from (
        ("text", other) for other in (text.upper(), text.lower(), text.title(), f" {text}", f"{text} ", f"{text}\n")
    )
    for index in places:
        token = tokens[index]
        yield "size", spliced(index, 1, "")
        yield "size", spliced(index, 0, "".join(tokens[index : index + chance.randint(1, 3)]))
        if token.isalnum():
            yield "size", token
            yield "text", spliced(index, 1, token.swapcase())
            yield "near", spliced(index, 1, chance.choice([f"My{token}", f"{token}s", f"_{token}", "Other"]))
            yield from (
                ("borrowed", spliced(index, 1, other)) for other in chance.sample(foreign, min(len(foreign), 2))
            )
    for index in [index for index, token in enumerate(tokens) if token.isdecimal() and len(token) < 10][:_MOST_PLACES]:
        number = int(tokens[index])
        yield from (("near", spliced(index, 1, str(other))) for other in (number + 1, 1, number * 10 + 2))
        yield from (("edge", spliced(index, 1, other)) for other in ("0", f"-{number}", f"{number}.5"))
        yield "near", spliced(index, 1, "".join(chance.choices("12345", k=len(tokens[index]))))
    for rare in sorted({character for character in text if not character.isascii()})[:_MOST_PLACES]:
        points = (ord(rare) + step for step in (1, -1, 16, -16, 256))
        others = (chr(point) for point in points if point <= sys.maxunicode and point not in _SURROGATES)
        for other in others:
            yield "near" if category(other) == category(rare) else "noise", text.replace(rare, other)
    for word in words:
        yield "constant", word
        yield "constant", spliced(chance.choice(places or [0]), int(word.isalnum()), word)
        if shared := [index for index, token in enumerate(tokens) if token.isalnum() and token in _TOKEN.findall(word)]:
            yield "constant", spliced(shared[0], 1, word)
        yield "constant", chance.choice([word + text, text + word])
    if "+" in text or "-" in text:
        yield "edge", text.translate(str.maketrans("+-", "-+"))
    own_marks = sorted({token for token in tokens if not token.isalnum()})
    for mark in (*own_marks, *chance.sample(_MARKS, _SAMPLED)):
        middle = chance.randint(0, len(text))
        yield "text" if mark in own_marks else "noise", chance.choice([mark + text, text + mark])
        yield "noise", text[:middle] + mark + text[middle:]
    for other in chance.sample(neighbours, min(len(neighbours), 3)):
        yield "borrowed", chance.choice([text + other, other + text, text[: len(text) // 2] + other[len(other) // 2 :]])


def other_containers(node: ast.List | ast.Tuple | ast.Set | ast.Dict) -> Iterator[Replacement]:
    """Yield the container with fewer, more and reordered items, and its items in other types of container."""
    whole = ast.unparse(node)
    if isinstance(node, ast.Dict):
        items = [ast.unparse(ast.Dict([key], [value]))[1:-1] for key, value in zip(node.keys, node.values, strict=True)]
    else:
        items = [ast.unparse(item) for item in node.elts]
    brackets = {ast.List: "[]", ast.Tuple: "()"}.get(type(node), "{}")

    def of(some: Sequence[str], ends: str = brackets) -> str:
        return ends[0] + ", ".join(some) + ("," if ends == "()" and len(some) == 1 else "") + ends[1]

    if items:
        yield "edge", "set()" if isinstance(node, ast.Set) else brackets
    for some in (
        items[:1],
        items[-1:],
        items[1:],
        items[:-1],
        items[::-1],
        [*items, *items[:1]],
        [*items[-1:], *items],
    ):
        if some:
            yield "size", of(some)
    if isinstance(node, ast.Dict):
        yield "size", of([*items, *(f"'other': {ast.unparse(value)}" for value in node.values[:1])])
        yield "type", f"__import__('collections').OrderedDict({whole})"
        yield "type", f"__import__('types').MappingProxyType({whole})"
        return
    yield "none", of([*items, "None"])
    yield "type", of(items, "[]" if brackets != "[]" else "()")
    yield "type", f"iter({whole})"
    yield "subclass", f"type('Sub', ({type(node).__name__.lower()},), {{}})({whole})"
    if items:
        yield "size", of([*items, whole])
    if items and all(isinstance(item, ast.Constant) for item in node.elts):  # A patch may hash objects otherwise.
        yield "type", f"frozenset({whole})"
    if isinstance(node, ast.Tuple):
        yield (
            "subclass",
            f"__import__('collections').namedtuple('Row', {[f'f{index}' for index in range(len(items))]})(*{whole})",
        )
