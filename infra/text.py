"""Read text as people save it, and show text that we do not trust."""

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
_MAX_DEPTH = 100
# tomllib's time and memory are quadratic in the parts of a key.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")


def read_user_file(path: Path, what: str, limit: int) -> bytes:
    """Read a file of at most `limit` bytes, dropping a byte-order mark and converting UTF-16 to UTF-8.

    `what` names the kind of file in the `InputError` that any failure raises.
    """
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
    """Read a file as `read_user_file` does, and decode it. Raise `InputError` if it is not UTF-8."""
    data = read_user_file(path, what, limit)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8; save the {what} as UTF-8") from error


def read_user_toml(path: Path, what: str, limit: int) -> dict[str, Any]:
    """Read a file as `read_user_text` does, and parse it. Raise `InputError` if it is not TOML."""
    try:
        return parse_toml(read_user_text(path, what, limit))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raise `ValueError` if it is invalid, or is nested too deeply to work with."""
    with suppress(RecursionError):
        if not _LONG_KEY.search(text):
            document = tomllib.loads(text)
            if not is_too_deep(document):
                return document
    raise ValueError("it is nested too deeply")


def is_too_deep(document: object) -> bool:
    """Return whether a document is nested 100 levels deep or more.

    A parser accepts more levels than the code that then prints, copies or validates its result.
    """
    level = [document]
    for _ in range(_MAX_DEPTH):
        containers = {id(value): value for value in level if isinstance(value, dict | list | tuple)}.values()
        level = [part for value in containers for part in (value.values() if isinstance(value, dict) else value)]
        if not level:
            return False
    return True


def printable(text: str) -> str:
    """Spell out terminal escapes and undecodable bytes, so that the text is safe to print."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_markdown(text: str) -> str:
    """Put text on one line, and escape every character that Markdown or HTML would act on."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", printable(" ".join(text.split())))


def one_line(text: str, width: int = 300) -> str:
    """Collapse all white space, make the text printable, and cut it to `width` characters."""
    return one_line_keeping_spaces(" ".join(text.split()), width)


def one_line_keeping_spaces(text: str, width: int) -> str:
    """Do as `one_line` does, but keep the spaces within each line, since they may be part of a value."""
    line = printable(" ".join(part.strip() for part in text.strip().splitlines()))
    return line if len(line) <= width else line[: width - 3] + "..."


def without_credentials(text: str) -> str:
    """Remove the login from every URL in the text."""
    return _URL_CREDENTIALS.sub("", text)


def join_first_few(names: Iterable[str], shown: int = 3) -> str:
    """Join the first few names with commas, and add a count of the rest."""
    all_names = list(names)
    more = f" and {len(all_names) - shown} more" if len(all_names) > shown else ""
    return ", ".join(one_line(name, 120) for name in all_names[:shown]) + more


def closest_match(word: str, choices: Iterable[str]) -> str:
    """Return the choice that is spelled most like `word`, however unlike that is."""
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def parse_choice(word: str, choices: Iterable[_Choice], what: str) -> _Choice:
    """Return the one of `choices` that `word` names, in any letter case. Raise `InputError` if it names none."""
    valid = list(choices)
    for candidate in valid:
        if candidate == word.lower():
            return candidate
    raise InputError(f"unknown {what} {word!r}; use one of: {', '.join(valid)}")


def shorten_output(output: str, limit: int) -> str:
    """Cut the middle out of output longer than `limit`. Its first error and its summary are at the two ends."""
    if len(output) <= limit:
        return output
    half = limit // 2
    return f"{output[:half]}\n[{len(output) - 2 * half} characters left out]\n{output[len(output) - half :]}"
