"""All that differs between the releases of pytest that our plugins support, from 4 on."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

# Its features tell a release apart, not its number, which is made up when pytest itself is the project.
_HAS_PATHLIB_PATHS = hasattr(pytest, "Stash")  # From 7 on.
_HAS_IMPORTLIB_MODE = hasattr(pytest, "console_main")  # From 6 on.

CollectionWarning: Any = getattr(pytest, "PytestCollectionWarning", pytest.PytestWarning)


def supported_arguments(arguments: list[str]) -> list[str]:
    """Leave out those of our own options that this release would refuse."""
    return [word for word in arguments if _HAS_IMPORTLIB_MODE or word != "--import-mode=importlib"]


def path_of(node: Any) -> Path:
    """Return the file of a test or of a collector."""
    return Path(node.path if _HAS_PATHLIB_PATHS else node.fspath)


def new_test(parent: Any, name: str, function: Callable[[], None]) -> pytest.Function:
    """Make a test from a function."""
    if hasattr(pytest.Function, "from_parent"):  # From 5.4 on.
        return pytest.Function.from_parent(parent, name=name, callobj=function)
    return pytest.Function(name, parent=parent, callobj=function)


class PathFilter:
    """The base of a plugin that keeps files and folders from being collected. The hook's argument was renamed."""

    def collects(self, path: Path) -> bool:
        """Say whether pytest may look at this file or folder."""
        raise NotImplementedError

    def _ignore_collection_path(self, collection_path: Path) -> bool | None:
        return None if self.collects(collection_path) else True

    def _ignore_path(self, path: Any) -> bool | None:
        return self._ignore_collection_path(Path(path))

    pytest_ignore_collect = _ignore_collection_path if _HAS_PATHLIB_PATHS else _ignore_path
