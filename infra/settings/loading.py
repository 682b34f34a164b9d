"""Read the settings from `flywheel.toml` and the environment, and explain any mistake in them."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.base import Section
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.text import closest_match, read_user_toml, without_credentials

_MAX_FILE_BYTES = 1 << 20
_ENVIRONMENT_VARIABLES = {
    "FLYWHEEL_SANDBOX": ("sandbox", "backend"),
    "FLYWHEEL_SANDBOX_IMAGE": ("sandbox", "image"),
    "FLYWHEEL_STORE_URL": ("store", "url"),
    "FLYWHEEL_STORE_BLOBS": ("store", "blobs"),
    "FLYWHEEL_CLUSTER_ADDRESS": ("cluster", "address"),
}
_CASE_SENSITIVE_TABLES = ("variables", "job_variables")
"""Their keys are the user's own names."""


def load_settings(config: Path | None = None, backend: str | None = None) -> Settings:
    """Load the settings from `config` or `./flywheel.toml`. Arguments outrank variables, which outrank the file."""
    path = config or Path("flywheel.toml")
    document: dict[str, Any] = {}
    if config or path.exists():
        document = _lower_keys(read_user_toml(path, "settings file", _MAX_FILE_BYTES), path)
    _validate(document, str(path))
    for variable, (table, key) in _ENVIRONMENT_VARIABLES.items():
        if value := os.environ.get(variable):
            document.setdefault(table, {})[key] = value
    if backend:
        document.setdefault("sandbox", {})["backend"] = backend
    _resolve_paths(document, path.parent)
    return _validate(document, "--sandbox, or a FLYWHEEL_ variable")


def setting_keys(section: type[Section] = Settings, prefix: str = "") -> Iterator[str]:
    """Yield every valid key in dotted form, including those of tables."""
    for name, field in section.model_fields.items():
        yield prefix + name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section):
                yield from setting_keys(inner, f"{prefix}{name}.")


def _lower_keys(value: Any, path: Path) -> Any:
    """Put the keys of a TOML value in lower case, at every depth. `path` names the file in errors."""
    if isinstance(value, list):
        return [_lower_keys(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    spellings = Counter(key.lower() for key in value)
    for key in value:
        if key != key.lower() and spellings[key.lower()] > 1:
            raise InputError(f"{path}: the key {key!r} is given twice, in different letter case")
    return {
        key.lower(): inner if key.lower() in _CASE_SENSITIVE_TABLES else _lower_keys(inner, path)
        for key, inner in value.items()
    }


def _resolve_paths(document: dict[str, Any], folder: Path) -> None:
    """Make the paths in a document relative to the folder of its file, in place."""
    for source in document.get("sources", []):
        if (folder / source["location"]).is_dir():
            source["location"] = str(folder / source["location"])
        if dockerfile := source.get("recipe", {}).get("dockerfile"):
            source["recipe"]["dockerfile"] = str(folder / dockerfile)
    if questions := document.get("suites", {}).get("questions"):
        document["suites"]["questions"] = str(folder / Path(questions).expanduser())


def _validate(document: dict[str, Any], origin: str) -> Settings:
    """Build the settings, or raise `InputError` with one mistake and the `origin` that it came from."""
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        # A misspelt key also makes a required one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda mistake: mistake["type"] != "extra_forbidden")
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            problem = f"unknown key {key!r}; did you mean {_closest_key(key)!r}?"
        elif first["type"] == "missing":
            problem = f"{key} is missing"
        elif first["type"] == "value_error":
            problem = f"{key}: {first['ctx']['error']}"
        else:
            problem = f"{key}: {first['msg'].lower()}, not {without_credentials(repr(first['input']))}"
        raise InputError(f"{origin}: {problem}") from error


def _closest_key(key: str) -> str:
    """Guess which key was meant: the same name in another table, or else a similar name in the same table."""
    table, _, name = key.rpartition(".")
    keys = list(setting_keys())
    misplaced = [valid for valid in keys if valid.rpartition(".")[2] == name]
    siblings = [valid for valid in keys if valid.rpartition(".")[0] == table]
    return closest_match(key, misplaced or siblings)
