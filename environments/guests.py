"""Sending the `guest` package into a sandbox."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from swe_flywheel.environments.trees import Tree
from swe_flywheel.infra.sandbox.protocol import TOOLS, WORK, File

ENV = "/env"
MAIN = f"{TOOLS}/main.py"


def guest_files(program: str, request: dict[str, Any], tree: Tree) -> dict[str, File]:
    """All that `MAIN` needs to run the guest module `program` on `tree`."""
    main = (
        "if __name__ == '__main__':\n"
        f"    import json, flywheel_guest.{program} as program\n"
        f"    with open('{TOOLS}/request.json') as file:\n"
        "        request = json.load(file)\n"
        "    program.main(request)\n"
    )
    return {
        MAIN: File(main.encode()),
        f"{TOOLS}/request.json": File(json.dumps(request).encode()),
        **_package(),
        **{f"{WORK}/{path}": file for path, file in tree.items()},
    }


@cache
def _package() -> dict[str, File]:
    modules = sorted(Path(__file__).with_name("guest").glob("*.py"))
    return {f"{TOOLS}/flywheel_guest/{module.name}": File(module.read_bytes()) for module in modules}
