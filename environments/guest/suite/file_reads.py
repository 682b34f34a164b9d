"""Noting who opens each of the tree's files while the tests run: the tests, a library or the source."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

from .pytest_internals import PRIVATE_PACKAGE, REWRITING_LOADER

if TYPE_CHECKING:
    from ..runtime.messages import FileReader

_SOURCE_LAST: list[FileReader] = ["test", "library", "source"]
"""Of several readers of one file, the last in this order is reported."""
_CODE_LOADERS = ("<frozen importlib", "linecache.py", "tokenize.py", REWRITING_LOADER)


class FileReadTracker:
    """Watches every `open` through an audit hook, from its creation on."""

    def __init__(self, sources: set[str]) -> None:
        self._sources = sources
        self._readers: dict[str, FileReader] = {}
        self._executed: set[str] = set()
        self._last_opened = ""
        sys.addaudithook(self._on_audit)

    def readers(self) -> dict[str, FileReader]:
        """Return the reader of each data file, by path. A module that was imported or run is code, whoever read it."""
        code = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        code |= self._executed
        return {path[len("/work/") :]: reader for path, reader in dict(self._readers).items() if path not in code}

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            name = getattr(arguments[0], "co_filename", "")
            # As in `exec(open("version.py").read())`.
            runs_text_just_read = name == "<string>" and self._last_opened.endswith(".py")
            if runs_text_just_read and sys._getframe(1).f_code.co_filename.startswith("/work/"):
                self._executed.add(self._last_opened)
            else:
                self._executed.add(os.path.abspath(name))
        elif event == "open" and not isinstance(arguments[0], int):
            with suppress(Exception):
                self._note_open(os.path.abspath(os.fsdecode(arguments[0])), sys._getframe(1))

    def _note_open(self, path: str, frame: FrameType) -> None:
        """Note who opened one of the tree's files, unless it is only being loaded as code."""
        if not path.startswith("/work/"):
            return
        if path.endswith((".py", ".pyc")) and any(loader in frame.f_code.co_filename for loader in _CODE_LOADERS):
            return
        self._last_opened = path
        self._readers[path] = max(self._readers.get(path, "test"), self._reader(frame), key=_SOURCE_LAST.index)

    def _reader(self, frame: FrameType | None) -> FileReader:
        """Name the reader by the nearest of the project's frames. With none, pytest or a plugin collects the file."""
        through_a_library = False
        while frame:
            path = frame.f_code.co_filename
            if path in self._sources:
                return "source"
            if path.startswith("/work/"):
                return "library" if through_a_library else "test"
            if f"/{PRIVATE_PACKAGE}/" in path:
                return "test"
            through_a_library |= path.startswith("/env/")
            frame = frame.f_back
        return "test" if threading.current_thread() is threading.main_thread() else "library"
