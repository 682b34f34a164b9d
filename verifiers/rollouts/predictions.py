"""Reading SWE-bench predictions: JSON Lines, a JSON list, or a JSON object of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.patches.unified_diff import MAX_BYTES_WITH_LEFTOVERS, MAX_PATCH_BYTES, is_oversized
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.text import is_too_deep, read_user_file, read_user_text
from swe_flywheel.verifiers.trajectories.parsing import Action, parse_trajectory
from swe_flywheel.verifiers.trajectories.steps import Trajectory, to_trajectory

UNKNOWN_MODEL = "unknown"
MAX_FILE_BYTES = 512 << 20
_TEXT_FIELDS = ("instance_id", "model_patch", "model_name_or_path")
_BLANKS = " \t\r\n\ufeff"


class Prediction(NamedTuple):
    """A patch that was made elsewhere, with the trajectory that led to it if there is one."""

    place: str
    """The line or row, for messages."""
    instance_id: str
    model: str
    patch: bytes
    actions: tuple[Action, ...] = ()
    """The commands that the agent ran."""
    course: Trajectory | None = None
    label: object = None
    """As the row has it. Only a measurement reads it."""

    def with_trajectory(self, trajectory: Any) -> "Prediction":
        """Return a copy with the steps of a trajectory, given as parsed JSON in any supported format, or as None."""
        if trajectory is None:
            return self._replace(actions=(), course=None)
        try:
            parsed = parse_trajectory(trajectory)
        except ValueError as error:
            place = f"{self.place}: " if self.place else ""
            raise InputError(f"{place}trajectory: {error}") from None
        return self._replace(actions=tuple(parsed.actions()), course=to_trajectory(parsed))


def read_predictions(path: Path) -> list[Prediction]:
    """Read a user's file of predictions. Raise `InputError` if it is malformed or empty."""
    predictions = parse_predictions(read_user_text(path, "predictions file", MAX_FILE_BYTES), str(path))
    if not predictions:
        raise InputError(f"{path} holds no predictions")
    return predictions


def read_patch(path: Path) -> bytes:
    """Read a user's patch file. Raise `InputError` if it is too large."""
    patch = read_user_file(path, "patch", MAX_BYTES_WITH_LEFTOVERS)
    if is_oversized(patch):
        raise InputError(f"the patch {path} is larger than the limit of {MAX_PATCH_BYTES >> 20} MB")
    return patch


def parse_predictions(text: str, origin: str) -> list[Prediction]:
    """Parse the text of a predictions file. `origin` names the file in messages."""
    return [parse_prediction(place, row) for place, row in json_rows(text, origin)]


def json_rows(text: str, origin: str) -> Iterator[tuple[str, Any]]:
    """Yield the rows of JSON Lines, a JSON list or a JSON object of rows, each with its place for messages."""
    for line, document in _json_documents(text, origin):
        if isinstance(document, dict) and document and all(isinstance(row, dict) for row in document.values()):
            document = list(document.values())
        if isinstance(document, list):
            yield from ((f"{origin}, row {number}", row) for number, row in enumerate(document, 1))
        else:
            yield f"{origin}, line {line}", document


def _json_documents(text: str, origin: str) -> Iterator[tuple[int, Any]]:
    """Yield each of a run of JSON documents, pretty-printed or not, with the line that it starts on."""
    decoder = json.JSONDecoder()
    position = counted_up_to = 0
    line = 1
    while True:
        while position < len(text) and text[position] in _BLANKS:
            position += 1
        if position == len(text):
            return
        line += text.count("\n", counted_up_to, position)
        counted_up_to = position
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(f"{origin}, line {error.lineno}: not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise InputError(f"{origin}, line {line}: nested too deeply, or a number is too long") from None
        if is_too_deep(document):
            raise InputError(f"{origin}, line {line}: nested too deeply")
        yield line, document


def parse_prediction(place: str, row: Any) -> Prediction:
    """Check one parsed row and make a prediction of it. The case of its keys is ignored."""
    if not isinstance(row, dict):
        raise InputError(f"{place}: expected an object with instance_id and model_patch")
    fields = {key.strip().lower(): value for key, value in row.items()}
    for name in ("instance_id", "model_patch"):
        if name not in fields:
            raise InputError(f"{place}: {name} is missing")
    for name in _TEXT_FIELDS:
        is_omitted = fields.get(name) is None and name != "instance_id"
        if not is_omitted and not isinstance(fields[name], str):
            raise InputError(f"{place}: {name} must be a string")
    model = fields.get("model_name_or_path") or UNKNOWN_MODEL
    patch = patch_bytes(fields["model_patch"] or "")
    prediction = Prediction(place, fields["instance_id"], model, patch, label=fields.get("label"))
    return prediction.with_trajectory(fields.get("trajectory"))


def patch_bytes(text: str) -> bytes:
    """Encode a patch that came as text. Bytes that are not UTF-8 travel in text as Python's surrogate escapes."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")
