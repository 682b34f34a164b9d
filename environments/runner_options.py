"""Reading pytest's options out of the files that can hold them."""

import configparser
import shlex
import tomllib
from functools import lru_cache
from typing import Any

from swe_flywheel.environments.guest.portable.paths import CONFIG_FILES as CONFIG_FILES
from swe_flywheel.environments.trees import Tree, content

# These say how to load the tests and which to leave out. The rest are about reports, or need plugins.
_KEPT_OPTIONS = ("--import-mode", "--ignore", "--ignore-glob", "--deselect", "-m", "-p")


def read_toml(data: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode("utf-8-sig", "replace"))
    except tomllib.TOMLDecodeError:
        return {}


def read_ini(data: bytes) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(data.decode("utf-8-sig", "replace"))
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def dig(document: Any, *keys: str) -> dict[str, Any]:
    """The table at `keys`, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


@lru_cache(maxsize=64)
def pytest_options(path: str, data: bytes) -> dict[str, Any]:
    if path.endswith("pyproject.toml"):
        options = dig(read_toml(data), "tool", "pytest")
        return dig(options, "ini_options") or options
    if path.endswith(".toml"):
        return dig(read_toml(data), "pytest")
    return dig(read_ini(data), "tool:pytest" if path.endswith("setup.cfg") else "pytest")


def option_words(tree: Tree, name: str) -> list[str]:
    configured = (pytest_options(path, content(tree, path)) for path in CONFIG_FILES)
    value = next(filter(None, configured), {}).get(name, [])
    try:
        return list(map(str, value)) if isinstance(value, list) else shlex.split(str(value))
    except ValueError:
        return []


def kept_options(tree: Tree) -> list[str]:
    words, kept = option_words(tree, "addopts"), []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word in _KEPT_OPTIONS:
            kept += [word, following]
        elif word.partition("=")[0] in _KEPT_OPTIONS:
            kept.append(word)
    return kept
