"""A warm parent's program. It loads a guest program and the dependencies, and none of the code under test."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from .loaded_modules import ImportWatcher, project_names
from .programs import MODULES, PACKAGE, Program

if TYPE_CHECKING:
    from .messages import ParentRequest


def main(program: Program, request: ParentRequest, serve: Callable[[], None]) -> None:
    """Call the program's `main_when_warm(request, wait)`, which does what it can ahead of time and then calls `wait`.

    `serve` blocks in the parent, and returns in a forked copy for each command.
    """
    watcher = ImportWatcher()
    sys.meta_path.insert(0, watcher)

    def wait(on_loaded: Callable[[], None] = lambda: None) -> object:
        """Import the dependencies and call `on_loaded`. Then return once for each command, with its request."""
        for name in request["preload"]:
            with suppress(Exception):  # Whatever needs the module meets the error again.
                importlib.import_module(name)
        sys.meta_path.remove(watcher)
        on_loaded()
        serve()
        sys.argv[0] = "/flywheel/main.py"
        if not watcher.names.isdisjoint(project_names()):  # A cold start would have loaded the code under test by now.
            os.execv(sys.executable, [sys.executable, sys.argv[0]])
        with open("/flywheel/request.json") as file:
            command_request = {**json.load(file), "warm": True}
        vars(sys.modules["__main__"])["request"] = command_request  # As in a cold run.
        return command_request

    importlib.import_module(f"{PACKAGE}.{MODULES[program]}").main_when_warm(request, wait)
