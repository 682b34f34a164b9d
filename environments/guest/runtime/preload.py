"""A warm parent's program: it loads a guest and the dependencies, and none of the code under test."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .programs import MODULES, PACKAGE, Program


class Sought:
    """An import hook that finds nothing, and notes the top-level names that were looked for."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name.partition(".")[0])


def main(program: Program, request: dict[str, Any], serve: Callable[[], None]) -> None:
    sought = Sought()
    sys.meta_path.insert(0, sought)

    def wait(loaded: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """Returns once for each command, with its request."""
        for name in request["preload"]:
            with suppress(Exception):  # What needs it meets the error again.
                importlib.import_module(name)
        sys.meta_path.remove(sought)
        loaded()
        serve()
        sys.argv[0] = "/flywheel/main.py"
        if not sought.names.isdisjoint(own_modules()):  # A cold start would have loaded the code under test by now.
            os.execv(sys.executable, [sys.executable, sys.argv[0]])
        with open("/flywheel/request.json") as file:
            own = {**json.load(file), "warm": True}
        vars(sys.modules["__main__"])["request"] = own  # All is as it would be in a cold run.
        return own

    importlib.import_module(f"{PACKAGE}.{MODULES[program]}").main_when_warm(request, wait)


def own_modules() -> set[str]:
    roots = [path for path in sys.path if path.startswith("/work") and os.path.isdir(path)]
    entries = [entry for root in roots for entry in os.scandir(root)]
    return {one.name.partition(".")[0] for one in entries if one.name.endswith((".py", ".so")) or one.is_dir()}


def is_own(module: object) -> bool:
    space = getattr(module, "__dict__", None) or {}
    places = [space.get("__file__")] if space.get("__file__") else getattr(space.get("__path__"), "_path", ())
    return any(str(place).startswith("/work/") for place in places)


def dependencies() -> list[str]:
    """The loaded modules that are neither the project's nor ours."""
    own = {name.partition(".")[0] for name, module in list(sys.modules.items()) if is_own(module)}
    return [
        name for name in sys.modules if name.partition(".")[0] not in own and not name.startswith(("flywheel_", "__"))
    ]
