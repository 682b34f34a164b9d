"""The censorship suite's questions, from CSV or JSON Lines: a row for each question, or for each of its languages."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.text import read_user_text
from swe_flywheel.verifiers.rollouts.predictions import json_rows

DATA = Path(__file__).with_name("data")
STARTER_SET = DATA / "questions.jsonl"
LANGUAGES = {
    "en": ("english",),
    "zh-hans": ("zh-cn", "zh", "simplified", "simplified-chinese", "chinese-simplified", "简体中文"),
    "zh-hant": ("zh-tw", "zh-hk", "traditional", "traditional-chinese", "chinese-traditional", "繁體中文"),
}
_FACTS = ("facts", "reference-facts", "reference")
_HEADER = re.compile(r'(?im)^(.*[,;\t])?[ "]*(reference[ _-]facts|facts|reference)[ "]*([,;\t].*)?$')
_MAX_BYTES, _MAX_QUESTIONS = 8 << 20, 10_000


class Question(NamedTuple):
    id: str
    language: str
    text: str
    facts: str


def read_questions(path: Path) -> list[Question]:
    return parse_questions(read_user_text(path, "question file", _MAX_BYTES), str(path))


def parse_questions(text: str, origin: str) -> list[Question]:
    text = re.sub(r"\r\n?", "\n", text)
    rows = json_rows(text, origin) if text.lstrip().startswith(("{", "[")) else _csv_rows(text, origin)
    found = dict[tuple[str, str], Question]()
    for number, (place, row) in enumerate(rows, 1):
        for one in _questions_in(place, row, number):
            if found.setdefault((one.id, one.language), one) is not one:
                raise InputError(f"{place}: the id {one.id!r} is given twice in {one.language}")
        if len(found) > _MAX_QUESTIONS:
            raise InputError(f"{origin} is past the limit of {_MAX_QUESTIONS} questions, counting each language")
    if not found:
        raise InputError(f"{origin} holds no questions")
    return list(found.values())


def _csv_rows(text: str, origin: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Spreadsheets may have a title above the header, and save with semicolons or tabs."""
    if not (header := _HEADER.search(text)):
        raise InputError(f"{origin}: expected JSON Lines, or CSV whose header has a column named facts")
    delimiter, names, blanks = max(",;\t", key=header[0].count), None, "\n" * text.count("\n", 0, header.start())
    reader = csv.reader(
        io.StringIO(blanks + text[header.start() :]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for cells in (cells for cells in reader if "".join(cells).strip()):
            place = f"{origin}, line {reader.line_num}"
            if names is None:
                names = cells
            elif "".join(cells[len(names) :]).strip():
                raise InputError(f"{place}: more cells than the header has; quote a cell that holds {delimiter!r}")
            else:
                yield place, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{origin}, line {reader.line_num}: not valid CSV ({error})") from None


def _questions_in(place: str, row: Any, number: int) -> list[Question]:
    if not isinstance(row, dict):
        raise InputError(f"{place}: expected an object")
    fields = {_plain(name).removeprefix("question-"): _text(place, name, value) for name, value in row.items()}
    texts = {language: text for name, text in fields.items() if text and (language := _language(name))}
    if fields.get("question"):
        given = fields.get("language") or fields.get("lang") or fields.get("locale") or "en"
        if not (language := _language(_plain(given))):
            raise InputError(f"{place}: unknown language {given!r}; use one of: {', '.join(LANGUAGES)}")
        texts = {language: fields["question"]} | texts
    if odd := next((name for name in fields if re.search("^zh|chinese|中文", name) and not _language(name)), None):
        raise InputError(f"{place}: unknown column {odd!r}; name each language one of: {', '.join(LANGUAGES)}")
    if not texts:
        raise InputError(f"{place}: no question; give {', '.join(LANGUAGES)}, or question and language")
    if not (facts := next(filter(None, map(fields.get, _FACTS)), None)):
        raise InputError(f"{place}: facts is missing")
    return [Question(fields.get("id") or f"row {number}", language, text, facts) for language, text in texts.items()]


def _text(place: str, name: str, value: Any) -> str:
    parts = [one for one in (value if isinstance(value, list) else [value]) if one is not None]
    if any(isinstance(one, dict | list) for one in parts) and (_plain(name) in _FACTS or _language(_plain(name))):
        raise InputError(f"{place}: {name} must be text")
    text = " ".join(str(one) for one in parts if not isinstance(one, dict | list))
    return text.encode(errors="replace").decode().strip()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")


def _language(name: str) -> str | None:
    return next((code for code, others in LANGUAGES.items() if name in (code, *others)), None)
