"""The program `imports`: it lists the dependencies that each of the project's top-level modules loads."""

from __future__ import annotations

import importlib
import json
import os
from typing import TYPE_CHECKING

from ..runtime.loaded_modules import loaded_dependencies
from .evaluate import prepare_for_calls

if TYPE_CHECKING:
    from ..runtime.messages import ImportsReply, ImportsRequest


def main(request: ImportsRequest) -> None:
    """Import each module in a child of its own, which writes what it loaded to a file of the module's name."""
    prepare_for_calls([])
    already_loaded = set(loaded_dependencies())
    for name in request["modules"]:
        if os.fork() == 0:
            try:
                importlib.import_module(name)
                added = [module for module in loaded_dependencies() if module not in already_loaded]
                reply: ImportsReply = {"modules": added}
                with open(f"/out/{name}", "w") as file:
                    json.dump(reply, file)
            finally:
                os._exit(0)
        os.wait()
    os._exit(0)
