"""The program `bytecode`: it compiles files. None of them runs, so what it writes can be trusted."""

from __future__ import annotations

import py_compile
import sys
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..runtime.messages import BytecodeRequest


def main(request: BytecodeRequest) -> None:
    """Write the bytecode of each file that compiles without a warning, and the interpreter's cache tag."""
    warnings.simplefilter("error")  # Bytecode would hide a warning that a suite may count as an error.
    checked = py_compile.PycInvalidationMode.CHECKED_HASH
    for number, path in enumerate(request["paths"]):
        with suppress(Exception):
            py_compile.compile(
                f"/work/.sources/{number}", f"/out/{number}", f"/work/{path}", doraise=True, invalidation_mode=checked
            )
    with open("/out/tag", "w") as file:
        file.write(str(sys.implementation.cache_tag))
