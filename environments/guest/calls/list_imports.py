"""Lists the dependencies that each of the project's top-level modules loads."""

from __future__ import annotations

import importlib
import json
import os
from typing import Any

from ..runtime.preload import dependencies
from .evaluate import get_ready


def main(request: dict[str, Any]) -> None:
    get_ready([])
    known = set(dependencies())
    for name in request["modules"]:
        if os.fork() == 0:
            try:
                importlib.import_module(name)
                with open(f"/out/{name}", "w") as file:
                    json.dump({"modules": [one for one in dependencies() if one not in known]}, file)
            finally:
                os._exit(0)
        os.wait()
    os._exit(0)
