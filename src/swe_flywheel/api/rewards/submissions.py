"""Validates a submission as callers write it, in Python or over HTTP, and extracts its patch."""

import base64
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import join_first_few, one_line
from swe_flywheel.trainer.agents.patch_extraction import extract_patch
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.predictions import UNKNOWN_MODEL, Prediction, patch_bytes, read_patch

Patch = str | bytes | os.PathLike[str]
"""A diff's text or bytes, or a `Path` to a file that holds one."""

_LONGEST_NAME = 256


def _validate_name(text: str) -> str:
    if not (isinstance(text, str) and text.strip() and text.isprintable() and len(text) <= _LONGEST_NAME):
        raise ValueError(f"must be a string of 1 to {_LONGEST_NAME} printable characters")
    return text


Name = Annotated[str, AfterValidator(_validate_name)]


class StrictModel(BaseModel):
    """A request body that refuses fields that it does not know."""

    model_config = ConfigDict(extra="forbid")  # A misspelt `trajectory` would let a cheat keep its reward.


class Submission(StrictModel):
    """An attempt at a task. Give one of `patch`, `patch_base64` and `completion`. SWE-bench's field names work too."""

    task: Name = Field(
        validation_alias=AliasChoices("task", "instance_id"), description="A task's id, or the start of it."
    )
    patch: str | None = Field(
        None, validation_alias=AliasChoices("patch", "model_patch"), description="A unified diff. It may be empty."
    )
    patch_base64: str | None = Field(None, description="The same, for a diff that is not UTF-8.")
    completion: str | list[dict[str, Any]] | None = Field(
        None, description="A model's reply, as text or chat messages, to take the patch from."
    )
    checkpoint: Name | None = Field(
        None,
        validation_alias=AliasChoices("checkpoint", "model_name_or_path"),
        description="What made it. The rollout is kept under this name.",
    )
    trajectory: Any = Field(None, description="The agent's commands or messages. An attempt to cheat costs the reward.")

    @model_validator(mode="after")
    def _has_one_patch(self) -> Self:
        forms = sum(form is not None for form in (self.patch, self.patch_base64, self.completion))
        has_null_patch = forms == 0 and "patch" in self.model_fields_set  # That means the empty patch.
        if forms != 1 and not has_null_patch:
            raise ValueError("give exactly one of patch, patch_base64 and completion")
        return self


Row = Mapping[str, Any] | tuple[str, Patch] | Submission
"""A submission in any form that Python callers may use: a mapping of its fields, or a task and a patch."""


def as_bytes(patch: Patch) -> bytes:
    """Return a patch's bytes, reading them from its file if it is a path."""
    if isinstance(patch, os.PathLike):
        return read_patch(Path(patch))
    if not isinstance(patch, str | bytes):
        raise InputError(f"a patch is a str, bytes or a Path, not {type(patch).__name__}")
    return patch_bytes(patch) if isinstance(patch, str) else patch


def checked_name(text: str | None, what: str) -> str | None:
    """Return `text`, or raise `InputError` about `what` if it is neither None nor a valid name."""
    try:
        return None if text is None else _validate_name(text)
    except ValueError as error:
        raise InputError(f"{what} {error}") from None


def read_row(row: Row, place: str) -> Submission:
    """Validate a row as a submission. `place` says where it came from in an error, and may be empty."""
    if isinstance(row, Submission):
        return row
    if isinstance(row, tuple | list) and len(row) == 2:
        row = {"task": row[0], "patch": row[1]}
    if not isinstance(row, Mapping):
        raise _error_at(place, "expected a mapping with task and patch, or a pair of them")
    patches_as_text = {
        field: as_bytes(row[field]).decode(errors="surrogateescape")
        for field in ("patch", "model_patch")
        if isinstance(row.get(field), bytes | os.PathLike)
    }
    try:
        return Submission.model_validate({**row, **patches_as_text})
    except ValidationError as error:
        raise _error_at(place, describe_validation_errors(error.errors())) from None


def describe_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Put pydantic's errors on one line, without the input that caused them."""
    descriptions = []
    for error in errors:
        field = ".".join(map(str, error["loc"]))
        cause = error["msg"].removeprefix("Value error, ")
        descriptions.append(f"{field}: {cause}" if field else cause)
    return one_line(join_first_few(descriptions), 500)


def as_prediction(home: Home, case: Case, submission: Submission, checkpoint: str | None, place: str) -> Prediction:
    """Extract a submission's patch and trajectory. `checkpoint` is its author unless it names one itself."""
    if submission.completion is not None:
        patch = extract_patch(submission.completion, starting_tree(home, case.task))
    elif submission.patch_base64 is not None:
        patch = _decode_base64(submission.patch_base64, place)
    else:
        patch = patch_bytes(submission.patch or "")
    author = submission.checkpoint or checkpoint or UNKNOWN_MODEL
    return Prediction(place, submission.task, author, patch).with_trajectory(submission.trajectory)


def _decode_base64(text: str, place: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise _error_at(place, "patch_base64 is not base64") from None


def _error_at(place: str, cause: str) -> InputError:
    return InputError(f"{place}: {cause}" if place else cause)
