"""SWE-bench predictions: JSON Lines, a JSON list, or a JSON object of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.patches.unified_diff import MAX_BYTES_WITH_LEFTOVERS, MAX_PATCH_BYTES, is_oversized
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.text import is_too_deep, read_user_file, read_user_text
from swe_flywheel.verifiers.trajectories.parsing import Action, read_actions
from swe_flywheel.verifiers.trajectories.steps import Trajectory, read_course

UNKNOWN_MODEL = "unknown"
MAX_FILE_BYTES = 512 << 20
_FIELDS = {"instance_id", "model_patch", "model_name_or_path"}


class Prediction(NamedTuple):
    place: str
    """The line or row, for messages."""
    instance_id: str
    model: str
    patch: bytes
    actions: tuple[Action, ...] = ()
    """Of its trajectory, if it has one."""
    course: Trajectory | None = None

    def with_trajectory(self, trajectory: Any) -> "Prediction":
        actions = actions_in(trajectory, self.place)
        return self._replace(actions=actions, course=None if trajectory is None else read_course(trajectory))


def read_predictions(path: Path) -> list[Prediction]:
    predictions = parse_predictions(read_user_text(path, "predictions file", MAX_FILE_BYTES), str(path))
    if not predictions:
        raise InputError(f"{path} holds no predictions")
    return predictions


def read_patch(path: Path) -> bytes:
    patch = read_user_file(path, "patch", MAX_BYTES_WITH_LEFTOVERS)
    if is_oversized(patch):
        raise InputError(f"the patch {path} is larger than the limit of {MAX_PATCH_BYTES >> 20} MB")
    return patch


def parse_predictions(text: str, origin: str) -> list[Prediction]:
    return [prediction_from(place, row) for place, row in json_rows(text, origin)]


def json_rows(text: str, origin: str) -> Iterator[tuple[str, Any]]:
    """Any run of JSON documents, which covers all three forms, pretty-printed or not."""
    decoder, position, line, counted = json.JSONDecoder(), 0, 1, 0
    while True:
        while position < len(text) and text[position] in " \t\r\n\ufeff":
            position += 1
        if position == len(text):
            return
        line, counted = line + text.count("\n", counted, position), position
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(f"{origin}, line {error.lineno}: not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise InputError(f"{origin}, line {line}: nested too deeply, or a number is too long") from None
        if is_too_deep(document):
            raise InputError(f"{origin}, line {line}: nested too deeply")
        if isinstance(document, dict) and document and all(isinstance(row, dict) for row in document.values()):
            document = list(document.values())
        if isinstance(document, list):
            yield from ((f"{origin}, row {number}", row) for number, row in enumerate(document, 1))
        else:
            yield f"{origin}, line {line}", document


def prediction_from(place: str, row: Any) -> Prediction:
    if not isinstance(row, dict):
        raise InputError(f"{place}: expected an object with instance_id and model_patch")
    fields = {key.strip().lower(): value for key, value in row.items()}
    for name in ("instance_id", "model_patch"):
        if name not in fields:
            raise InputError(f"{place}: {name} is missing")
    for name in _FIELDS & fields.keys():
        if not isinstance(fields[name], str) and (fields[name] is not None or name == "instance_id"):
            raise InputError(f"{place}: {name} must be a string")
    model, patch = fields.get("model_name_or_path") or UNKNOWN_MODEL, patch_bytes(fields["model_patch"] or "")
    return Prediction(place, fields["instance_id"], model, patch).with_trajectory(fields.get("trajectory"))


def patch_bytes(text: str) -> bytes:
    """Bytes that are not UTF-8 travel in text as the surrogates that Python gives them."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def actions_in(trajectory: Any, place: str) -> tuple[Action, ...]:
    try:
        return () if trajectory is None else tuple(read_actions(trajectory))
    except ValueError as error:
        raise InputError(f"{place}: trajectory: {error}".removeprefix(": ")) from None
