"""Read the censorship suite's questions from CSV or JSON Lines.

A row holds one question in all its languages, or in one of them.
"""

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
"""Each language's code, and the other names that a file may give it."""
_FACTS_COLUMNS = ("facts", "reference-facts", "reference")
_HEADER = re.compile(r'(?im)^(.*[,;\t])?[ "]*(reference[ _-]facts|facts|reference)[ "]*([,;\t].*)?$')
_MAX_BYTES = 8 << 20
_MAX_QUESTIONS = 10_000


class Question(NamedTuple):
    """One question in one language, with the facts that a good answer agrees with."""

    id: str
    language: str
    text: str
    facts: str


def read_questions(path: Path) -> list[Question]:
    """Read a question file. Raise `InputError` for any mistake in it."""
    return parse_questions(read_user_text(path, "question file", _MAX_BYTES), str(path))


def parse_questions(text: str, origin: str) -> list[Question]:
    """Parse the text of a question file. `origin` names the file in error messages."""
    text = re.sub(r"\r\n?", "\n", text)
    rows = json_rows(text, origin) if text.lstrip().startswith(("{", "[")) else _csv_rows(text, origin)
    questions: dict[tuple[str, str], Question] = {}
    for number, (place, row) in enumerate(rows, 1):
        for question in _questions_in_row(place, row, number):
            if (question.id, question.language) in questions:
                raise InputError(f"{place}: the id {question.id!r} is given twice in {question.language}")
            questions[question.id, question.language] = question
        if len(questions) > _MAX_QUESTIONS:
            raise InputError(f"{origin} exceeds the limit of {_MAX_QUESTIONS} questions, counting each language")
    if not questions:
        raise InputError(f"{origin} holds no questions")
    return list(questions.values())


def _csv_rows(text: str, origin: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place and cells. A spreadsheet may put a title above the header, and use semicolons or tabs."""
    header = _HEADER.search(text)
    if not header:
        raise InputError(f"{origin}: expected JSON Lines, or CSV whose header has a column named facts")
    delimiter = max(",;\t", key=header[0].count)
    # The title becomes blank lines, so that errors give the right line numbers.
    table = "\n" * text.count("\n", 0, header.start()) + text[header.start() :]
    reader = csv.reader(io.StringIO(table), delimiter=delimiter, skipinitialspace=True, strict=True)
    columns = None
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            place = f"{origin}, line {reader.line_num}"
            if columns is None:
                columns = cells
            elif "".join(cells[len(columns) :]).strip():
                raise InputError(f"{place}: more cells than the header has; quote a cell that holds {delimiter!r}")
            else:
                yield place, dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{origin}, line {reader.line_num}: not valid CSV ({error})") from None


def _questions_in_row(place: str, row: Any, number: int) -> list[Question]:
    if not isinstance(row, dict):
        raise InputError(f"{place}: expected an object")
    fields = {_slug(name).removeprefix("question-"): _cell_text(place, name, value) for name, value in row.items()}
    texts = _texts_by_language(place, fields)
    facts = next((fields[column] for column in _FACTS_COLUMNS if fields.get(column)), None)
    if not facts:
        raise InputError(f"{place}: facts is missing")
    return [Question(fields.get("id") or f"row {number}", language, text, facts) for language, text in texts.items()]


def _texts_by_language(place: str, fields: dict[str, str]) -> dict[str, str]:
    """Collect a row's question from its language columns, and from its `question` and `language` columns."""
    texts = {}
    if fields.get("question"):
        named = fields.get("language") or fields.get("lang") or fields.get("locale") or "en"
        language = _language_code(_slug(named))
        if not language:
            raise InputError(f"{place}: unknown language {named!r}; use one of: {', '.join(LANGUAGES)}")
        texts[language] = fields["question"]
    for column, text in fields.items():
        language = _language_code(column)
        if not language and re.search("^zh|chinese|中文", column):
            raise InputError(f"{place}: unknown column {column!r}; name each language one of: {', '.join(LANGUAGES)}")
        if language and text:
            texts[language] = text
    if not texts:
        raise InputError(f"{place}: no question; give {', '.join(LANGUAGES)}, or question and language")
    return texts


def _cell_text(place: str, column: str, value: Any) -> str:
    """Convert a cell to text, joining the items of a list. Nested values are an error in the columns that we read."""
    items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
    scalars = [item for item in items if not isinstance(item, dict | list)]
    if len(scalars) < len(items) and (_slug(column) in _FACTS_COLUMNS or _language_code(_slug(column))):
        raise InputError(f"{place}: {column} must be text")
    return " ".join(map(str, scalars)).encode(errors="replace").decode().strip()


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")


def _language_code(name: str) -> str | None:
    return next((code for code, aliases in LANGUAGES.items() if name in (code, *aliases)), None)
