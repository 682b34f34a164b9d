"""Importing from the bytecode that the host sent, which lies outside the tree so that no test can notice it."""

from __future__ import annotations

import os
import sys
from binascii import crc32
from importlib.machinery import SourceFileLoader

UNCOMPILED = "uncompiled"
"""The file in `/out` that lists the modules that were imported without bytecode. A zero byte ends each path."""
_COVERED = ("/work/", "/flywheel/")


def bytecode_path(source: str) -> str:
    """Return where a module's bytecode lies. Python checks it against the source, so two may share a place."""
    return f"/flywheel/bytecode/{crc32(source.encode('utf-8', 'surrogateescape')):08x}"


def install() -> None:
    """Make Python's own loader look there for bytecode that `__pycache__` lacks, and report what is in neither.

    A loader that a library has extended or altered may compile differently, and is left alone.
    """
    suffix = f".{sys.implementation.cache_tag}.pyc"
    read = SourceFileLoader.get_data
    compile_source = SourceFileLoader.source_to_code
    open_file, write, close = os.open, os.write, os.close  # Tests may replace those of `os`.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT

    def report(source: str) -> None:
        descriptor = open_file(f"/out/{UNCOMPILED}", flags, 0o644)
        try:
            write(descriptor, source.encode("utf-8", "surrogateescape") + b"\0")
        finally:
            close(descriptor)

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        try:
            return read(self, path)
        except FileNotFoundError:
            is_plain = type(self) is SourceFileLoader and SourceFileLoader.source_to_code is compile_source
            if not (is_plain and str(path).endswith(suffix) and str(self.path).startswith(_COVERED)):
                raise
        try:
            return read(self, bytecode_path(str(self.path)))
        except FileNotFoundError:
            report(str(self.path))
            raise

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign,assignment]
