"""Files of rows: JSON Lines, a JSON list or object, and Parquet."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.text import read_user_text
from swe_flywheel.verifiers.rollouts.predictions import MAX_FILE_BYTES, json_rows

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"[\[({{]\s*+(?:(?:{_STRING})\s*+,?\s*+)*+[\])}}]")


class Row(NamedTuple):
    place: str
    fields: dict[str, Any]
    """By name in lower case."""

    def text(self, name: str, required: bool = True) -> str:
        value = self.fields.get(name)
        if not isinstance(value, str) and (required or value is not None):
            raise InputError(f"{self.place}: {name} {'is missing' if value is None else 'must be a string'}")
        return value or ""

    def tests(self, name: str) -> list[str]:
        """A list, or a string of one: in JSON as SWE-bench has it, or as Python or NumPy prints it."""
        value = self.fields.get(name.lower()) or []
        for _ in range(2):  # A string may have been encoded again.
            value = _decoded(value) if isinstance(value, str) else value
        if not (isinstance(value, list) and all(isinstance(one, str) for one in value)):
            raise InputError(f"{self.place}: {name} must be a list of strings")
        return value


def _decoded(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text.strip() or "[]")
    # Each string is read alone, since Python would join those that NumPy parts with no comma.
    with suppress(ValueError, SyntaxError):
        if _PRINTED_LIST.fullmatch(text.strip()):
            return [ast.literal_eval(string) for string in re.findall(_STRING, text)]
    return None


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def write_rows(rows: Iterable[dict[str, Any]], path: Path, suffix: str) -> int:
    """JSON is written in ASCII, since some readers end a line at U+2028."""
    if suffix == ".parquet":
        return _write_parquet(list(rows), path)
    opening, between, closing = ("[\n", ",\n", "\n]\n") if suffix == ".json" else ("", "\n", "\n")
    count = 0
    with path.open("w", newline="") as file:
        file.write(opening)
        for count, row in enumerate(rows, 1):
            file.write(between * (count > 1) + json.dumps(row))
        file.write(closing if count or opening else "")
    return count


def _write_parquet(rows: list[dict[str, Any]], path: Path) -> int:
    import pyarrow.parquet

    names = dict.fromkeys(name for row in rows for name in row)
    try:
        pyarrow.parquet.write_table(pyarrow.table({name: [row.get(name) for row in rows] for name in names}), path)
    except UnicodeError:
        raise InputError("a patch is not UTF-8, and Parquet holds nothing else; export to .jsonl") from None
    return len(rows)


def read_rows(path: Path, strict: bool = True) -> Iterator[Row]:
    """Unless `strict`, what is no object is passed over."""
    found = _parquet_rows(path) if path.suffix.lower() == ".parquet" else _json_rows(path)
    for place, row in found:
        if isinstance(row, dict):
            yield Row(place, {str(name).strip().lower(): value for name, value in row.items()})
        elif strict:
            raise InputError(f"{place}: expected an object")


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    return json_rows(read_user_text(path, "file", MAX_FILE_BYTES), str(path))


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(256)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a whole Parquet file") from None
