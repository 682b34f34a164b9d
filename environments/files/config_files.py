"""Reads a project's TOML and INI files. One that is malformed counts as empty.

The results are cached, so they must not be changed.
"""

import configparser
from functools import lru_cache
from typing import Any

from swe_flywheel.infra.text import parse_toml

_MAX_INI_BYTES = 64 << 10
"""A patch may write an INI file, and the time that configparser takes grows with the square of its size."""


@lru_cache(maxsize=64)
def read_toml(data: bytes) -> dict[str, Any]:
    """Parse a TOML file. Return an empty table if it is malformed."""
    try:
        return parse_toml(data.decode("utf-8-sig", "replace"))
    except ValueError:
        return {}


@lru_cache(maxsize=64)
def read_ini(data: bytes) -> dict[str, dict[str, str]]:
    """Parse an INI file into its sections. Return none if it is malformed or too large."""
    if len(data) > _MAX_INI_BYTES:
        return {}
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(data.decode("utf-8-sig", "replace"))
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def dig(document: Any, *keys: str) -> dict[str, Any]:
    """Return the nested table at `keys`, or an empty one if a key is missing or its value is not a table."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
