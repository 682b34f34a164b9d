"""Reading and writing files of rows: JSON Lines, a JSON list or object, and Parquet."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.text import read_user_text
from swe_flywheel.verifiers.rollouts.predictions import MAX_FILE_BYTES, json_rows

_STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"[\[({{]\s*+(?:(?:{_STRING_LITERAL})\s*+,?\s*+)*+[\])}}]")
_PARQUET_BATCH_ROWS = 256


class Row(NamedTuple):
    """One object of a file that another tool may have written."""

    place: str
    """The file and the line or row, for messages."""
    fields: dict[str, Any]
    """By name, in lower case."""

    def text(self, name: str, required: bool = True) -> str:
        """Return a field that must be a string. A missing one that is not `required` is empty."""
        value = self.fields.get(name)
        if value is None and required:
            raise InputError(f"{self.place}: {name} is missing")
        if value is not None and not isinstance(value, str):
            raise InputError(f"{self.place}: {name} must be a string")
        return value or ""

    def test_ids(self, name: str) -> list[str]:
        """Return a field that lists tests. It may be a string: in JSON, or as Python or NumPy prints a list."""
        value = self.fields.get(name.lower()) or []
        for _ in range(2):  # A string may have been encoded again.
            if isinstance(value, str):
                value = _parse_list(value)
        if not (isinstance(value, list) and all(isinstance(test, str) for test in value)):
            raise InputError(f"{self.place}: {name} must be a list of strings")
        return value


def _parse_list(text: str) -> object:
    """Parse JSON, or else a printed list of strings. Return None if the text is neither."""
    with suppress(ValueError, RecursionError):
        return json.loads(text.strip() or "[]")
    # Each string is read alone, since Python would join those that NumPy prints with no comma between them.
    with suppress(ValueError, SyntaxError):
        if _PRINTED_LIST.fullmatch(text.strip()):
            return [ast.literal_eval(literal) for literal in re.findall(_STRING_LITERAL, text)]
    return None


def patch_text(patch: bytes) -> str:
    """Decode a patch for a row. Bytes that are not UTF-8 become surrogates, which `patch_bytes` turns back."""
    return patch.decode(errors="surrogateescape")


def write_rows(rows: Iterable[Mapping[str, object]], path: Path) -> int:
    """Write rows in the form that the path's suffix names, by default JSON Lines, and return their number.

    JSON is written in ASCII, since some readers end a line at U+2028.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _write_parquet(list(rows), path)
    return _write_json_list(rows, path) if suffix == ".json" else _write_json_lines(rows, path)


def _write_json_lines(rows: Iterable[Mapping[str, object]], path: Path) -> int:
    count = 0
    with path.open("w", newline="") as file:
        for row in rows:
            file.write(json.dumps(row) + "\n")
            count += 1
    return count


def _write_json_list(rows: Iterable[Mapping[str, object]], path: Path) -> int:
    count = 0
    with path.open("w", newline="") as file:
        file.write("[\n")
        for row in rows:
            if count:
                file.write(",\n")
            file.write(json.dumps(row))
            count += 1
        file.write("\n]\n")
    return count


def _write_parquet(rows: list[Mapping[str, object]], path: Path) -> int:
    import pyarrow.parquet

    names = dict.fromkeys(name for row in rows for name in row)
    try:
        pyarrow.parquet.write_table(pyarrow.table({name: [row.get(name) for row in rows] for name in names}), path)
    except UnicodeError:
        raise InputError("a patch is not UTF-8, and Parquet holds nothing else; export to .jsonl") from None
    return len(rows)


def read_rows(path: Path, strict: bool = True) -> Iterator[Row]:
    """Yield the objects of a Parquet or JSON file. Any other value is an error if `strict`, or else is skipped."""
    if path.suffix.lower() == ".parquet":
        values = _parquet_rows(path)
    else:
        values = json_rows(read_user_text(path, "file", MAX_FILE_BYTES), str(path))
    for place, value in values:
        if isinstance(value, dict):
            yield Row(place, {str(name).strip().lower(): field for name, field in value.items()})
        elif strict:
            raise InputError(f"{place}: expected an object")


def _parquet_rows(path: Path) -> Iterator[tuple[str, object]]:
    """Yield each row with its place."""
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(_PARQUET_BATCH_ROWS)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a whole Parquet file") from None
