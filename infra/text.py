"""Reading text as people save it, and showing text that we do not trust."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from swe_flywheel.infra.errors import InputError

_Choice = TypeVar("_Choice", bound=str)

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# A name alone may be a token, except for SSH, where it is needed to connect.
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!(?<=ssh://)[\w.-]+@[^@/\s]*(/|\s|$))[^/\s]+@")
_DEEPEST = 100
# tomllib's time and memory are quadratic in the parts of a key.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")


def read_user_file(path: Path, what: str, limit: int) -> bytes:
    """The file's bytes, without a byte-order mark, and in UTF-8 if it was UTF-16."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"the {what} {path} is larger than the limit of {limit >> 20} MB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def read_user_text(path: Path, what: str, limit: int) -> str:
    data = read_user_file(path, what, limit)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8; save the {what} as UTF-8") from error


def read_user_toml(path: Path, what: str, limit: int) -> dict[str, Any]:
    try:
        return parse_toml(read_user_text(path, what, limit))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`, also for a document that is nested too deeply to work with."""
    with suppress(RecursionError):
        if not (_LONG_KEY.search(text) or is_too_deep(document := tomllib.loads(text))):
            return document
    raise ValueError("it is nested too deeply")


def is_too_deep(document: object) -> bool:
    """A parser takes more levels than the code that then prints, copies or validates its result."""
    level = [document]
    for _ in range(_DEEPEST):
        holders = {id(value): value for value in level if isinstance(value, dict | list | tuple)}.values()
        if not (
            level := [part for value in holders for part in (value.values() if isinstance(value, dict) else value)]
        ):
            return False
    return True


def printable(text: str) -> str:
    """`text` with terminal escapes and undecodable bytes spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def in_markdown(text: str) -> str:
    """On one line, and with no character left that Markdown or HTML would act on."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda found: f"&#{ord(found[0])};", printable(" ".join(text.split())))


def one_line(text: str, width: int = 300) -> str:
    return value_line(" ".join(text.split()), width)


def value_line(text: str, width: int) -> str:
    """On one line, with the spaces within each line kept, since they may be part of a value."""
    line = printable(" ".join(part.strip() for part in text.strip().splitlines()))
    return line if len(line) <= width else line[: width - 3] + "..."


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


def some(names: Iterable[str], shown: int = 3) -> str:
    """The first few names, and a count of the rest."""
    listed = list(names)
    more = f" and {len(listed) - shown} more" if len(listed) > shown else ""
    return ", ".join(one_line(name, 120) for name in listed[:shown]) + more


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def choice(word: str, choices: Iterable[_Choice], what: str) -> _Choice:
    """Return the one of `choices` that `word` names, in any letter case. Raise `InputError` if it names none."""
    valid = list(choices)
    for candidate in valid:
        if candidate == word.lower():
            return candidate
    raise InputError(f"unknown {what} {word!r}; use one of: {', '.join(valid)}")
