"""Notes who opens each of the tree's files while the tests run."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

_NEAREST_TO_SOURCE_LAST = ["test", "library", "source"]
_LOADERS = ("<frozen importlib", "linecache.py", "tokenize.py", "rewrite.py")


class Reading:
    def __init__(self, sources: set[str]) -> None:
        self._sources = sources
        self._readers: dict[str, str] = {}
        self._executed: set[str] = set()
        self._last = ""
        sys.addaudithook(self._on_audit)

    def readers(self) -> dict[str, str]:
        """By path. A module that was imported or run is code, whoever else read it."""
        loaded = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        loaded |= self._executed
        return {path[len("/work/") :]: reader for path, reader in dict(self._readers).items() if path not in loaded}

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            name = getattr(arguments[0], "co_filename", "")
            is_read_text = name == "<string>" and self._last.endswith(".py")
            is_by_project = is_read_text and sys._getframe(1).f_code.co_filename.startswith("/work/")
            self._executed.add(self._last if is_by_project else os.path.abspath(name))
        elif event == "open" and not isinstance(arguments[0], int):
            with suppress(Exception):
                path, frame = os.path.abspath(os.fsdecode(arguments[0])), sys._getframe(1)
                is_loaded = path.endswith((".py", ".pyc")) and any(map(frame.f_code.co_filename.__contains__, _LOADERS))
                if path.startswith("/work/") and not is_loaded:
                    self._last, known = path, self._readers.get(path, "test")
                    self._readers[path] = max(known, self._reader(frame), key=_NEAREST_TO_SOURCE_LAST.index)

    def _reader(self, frame: FrameType | None) -> str:
        """The nearest of the project's frames decides. With none, it is pytest or a plugin that collects the file."""
        through_a_library = False
        while frame:
            path = frame.f_code.co_filename
            if path in self._sources:
                return "source"
            if path.startswith("/work/"):
                return "library" if through_a_library else "test"
            if "/_pytest/" in path:
                return "test"
            through_a_library |= path.startswith("/env/")
            frame = frame.f_back
        return "test" if threading.current_thread() is threading.main_thread() else "library"
