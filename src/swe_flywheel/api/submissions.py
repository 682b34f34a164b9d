"""A submission as callers write it, in Python or over HTTP."""

import base64
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.text import one_line, some
from swe_flywheel.trainer.agents.patch_extraction import patch_in
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.predictions import UNKNOWN_MODEL, Prediction, patch_bytes, read_patch

Patch = str | bytes | os.PathLike[str]
"""A diff's text or bytes, or a `Path` to a file that holds one."""

_LONGEST_NAME = 256


def _name(text: str) -> str:
    if not (isinstance(text, str) and text.strip() and text.isprintable() and len(text) <= _LONGEST_NAME):
        raise ValueError(f"must be a string of 1 to {_LONGEST_NAME} printable characters")
    return text


Name = Annotated[str, AfterValidator(_name)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt `trajectory` would let a cheat keep its reward.


class Submission(Strict):
    """Give one of `patch`, `patch_base64` and `completion`. SWE-bench's names for the fields work too."""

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
        given = sum(one is not None for one in (self.patch, self.patch_base64, self.completion))
        if given > 1 or not (given or "patch" in self.model_fields_set):  # A null patch is the empty one.
            raise ValueError("give exactly one of patch, patch_base64 and completion")
        return self


Row = Mapping[str, Any] | tuple[str, Patch] | Submission


def as_bytes(patch: Patch) -> bytes:
    if isinstance(patch, os.PathLike):
        return read_patch(Path(patch))
    if not isinstance(patch, str | bytes):
        raise InputError(f"a patch is a str, bytes or a Path, not {type(patch).__name__}")
    return patch_bytes(patch) if isinstance(patch, str) else patch


def checked_name(text: str | None, what: str) -> str | None:
    try:
        return None if text is None else _name(text)
    except ValueError as error:
        raise InputError(f"{what} {error}") from None


def read_row(row: Row, place: str) -> Submission:
    if isinstance(row, Submission):
        return row
    if isinstance(row, tuple | list) and len(row) == 2:
        row = {"task": row[0], "patch": row[1]}
    if not isinstance(row, Mapping):
        raise InputError(f"{place}: expected a mapping with task and patch, or a pair of them")
    texts = {
        name: as_bytes(row[name]).decode(errors="surrogateescape")
        for name in ("patch", "model_patch")
        if isinstance(row.get(name), bytes | os.PathLike)
    }
    try:
        return Submission.model_validate({**row, **texts})
    except ValidationError as error:
        raise InputError(f"{place}: {told(error.errors())}".removeprefix(": ")) from None


def told(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's complaints on one line, without the input."""
    places = ((".".join(map(str, one["loc"])), one["msg"].removeprefix("Value error, ")) for one in errors)
    return one_line(some(f"{place}: {cause}" if place else cause for place, cause in places), 500)


def as_prediction(home: Home, case: Case, one: Submission, checkpoint: str | None, place: str) -> Prediction:
    if one.completion is not None:
        patch = patch_in(one.completion, starting_tree(home, case.task))
    elif one.patch_base64 is not None:
        patch = _decoded(one.patch_base64, place)
    else:
        patch = patch_bytes(one.patch or "")
    model = one.checkpoint or checkpoint or UNKNOWN_MODEL
    return Prediction(place, one.task, model, patch).with_trajectory(one.trajectory)


def _decoded(text: str, place: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InputError(f"{place}: patch_base64 is not base64".removeprefix(": ")) from None
