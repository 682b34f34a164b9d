"""The base class of every table of the settings."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""Lets a word be written in any letter case."""


class Section(BaseModel):
    """A table of `flywheel.toml`. It is immutable, and a key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
