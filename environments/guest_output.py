"""Reading what a guest program wrote to its sandbox's `/out`."""

import json
from typing import TypeVar

from swe_flywheel.infra.sandbox.protocol import Result
from swe_flywheel.infra.storage.records import Value

V = TypeVar("V", bound=Value)


def read_output(result: Result, name: str, model: type[V]) -> V | None:
    """Parse the JSON file `name` as `model`. Return None if it is missing or malformed.

    The project's code ran beside the guest and could have written the file, so its content is never trusted.
    """
    try:
        return model.model_validate(json.loads(result.files[name]))
    except (KeyError, ValueError, RecursionError):
        return None
