"""Sending the `guest` package into the sandbox that a recipe asks for."""

import importlib.util
import json
import marshal
import os
import sys
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from swe_flywheel.environments import guest
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.guest.runtime.programs import MODULES
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.inside import supervisor
from swe_flywheel.infra.sandbox.protocol import TOOLS, WORK, File, Parent, Sandbox
from swe_flywheel.infra.sandbox.selection import open_backend
from swe_flywheel.infra.settings.schema import SandboxSettings

ENV = "/env"
MAIN = f"{TOOLS}/main.py"
_UNCHECKED = (1).to_bytes(4, "little")  # The flags of bytecode that is used without a look at its source.
_PARENT = File(
    b"if __name__ == '__main__':\n"
    b"    import json, flywheel_guest.runtime.preload, flywheel_sandbox.forkserver\n"
    b"    with open('/flywheel/request.json') as file:\n"
    b"        request = json.load(file)\n"
    b"    flywheel_guest.runtime.preload.main(request, flywheel_sandbox.forkserver.connect())\n"
)


def sandbox_for(home: Home, recipe: ResolvedRecipe) -> Sandbox:
    """After a change of back end the interpreter may be gone. Grading then checks gold on the one that there is."""
    sandbox, settings = home.sandbox, home.settings.sandbox
    if sandbox.name == "native" and recipe.tools:
        sandbox = _reopened(home.path, "native", tuple(tools_for(home, recipe)), settings.image)
    elif sandbox.name == "docker" and recipe.base_image and "image" not in settings.model_fields_set:
        sandbox = _reopened(home.path, "docker", (), recipe.base_image)
    python = recipe.python if recipe.python and recipe.python in sandbox.versions() else None
    return sandbox.variant(python, recipe.image, recipe.dockerfile)


def with_host_needs(home: Home, recipe: ResolvedRecipe) -> ResolvedRecipe:
    """The recipe with what the settings add to the sandbox, so that its tasks have that under any settings."""
    settings = home.settings.sandbox
    if home.sandbox.name == "native":
        return recipe.but(tools=tools_for(home, recipe))
    return recipe.but(base_image=settings.image if "image" in settings.model_fields_set else None)


def tools_for(home: Home, recipe: ResolvedRecipe) -> list[str]:
    """The host's folders that the environment was built with and that still exist, and then the configured ones."""
    configured = (os.path.realpath(os.path.expanduser(folder)) for folder in home.settings.sandbox.tools)
    return list(dict.fromkeys([*filter(os.path.isdir, recipe.tools), *configured]))


@cache
def _reopened(home: Path, backend: str, tools: tuple[str, ...], image: str) -> Sandbox:
    return open_backend(backend, home, SandboxSettings(tools=list(tools), image=image))


def guest_variables(sandbox: Sandbox, recipe: ResolvedRecipe) -> dict[str, str]:
    """A recipe's values may name the others, as in `/opt/bin:$PATH`."""
    programs = f"{ENV}/bin" if recipe.runner == "pytest" else f"{ENV}/bin:{WORK}/node_modules/.bin"
    variables = {**sandbox.variables, "PATH": f"{programs}:{sandbox.variables['PATH']}"}
    return variables | {name: Template(value).safe_substitute(variables) for name, value in recipe.variables.items()}


def guest_files(program: str, request: dict[str, Any], tree: Tree) -> dict[str, File]:
    """All that `MAIN` needs to run the guest module `program` on `tree`."""
    main = (
        "if __name__ == '__main__':\n"
        "    import gc\n"
        "    gc.disable()\n"  # Imports make no garbage, and later collections need not walk what they made.
        f"    import json, flywheel_guest.{MODULES[program]} as program\n"
        "    gc.freeze()\n"
        "    gc.enable()\n"
        f"    with open('{TOOLS}/request.json') as file:\n"
        "        request = json.load(file)\n"
        "    program.main(request)\n"
    )
    return {
        MAIN: File(main.encode()),
        f"{TOOLS}/request.json": File(json.dumps(request).encode()),
        **_guest_package(),
        **{f"{WORK}/{path}": file for path, file in tree.items()},
    }


def guest_parent(program: str, request: dict[str, Any], tree: Tree) -> Parent:
    """A parent for the guest module `program`. `tree` holds no code, only what the parent needs to start."""
    text = json.dumps(request | {"program": program})
    files = {f"{WORK}/{path}": file for path, file in tree.items()}
    files |= {MAIN: _PARENT, f"{TOOLS}/request.json": File(text.encode()), **_guest_package(), **_sandbox_package()}
    return Parent([f"{ENV}/bin/python", MAIN], files, stable_id(text, tree_digest(tree)))


@cache
def _guest_package() -> dict[str, File]:
    """The guest's modules, without the verifier of exported images."""
    root = Path(guest.__file__).parent
    modules = [path for path in sorted(root.rglob("*.py")) if not path.is_relative_to(root / "standalone")]
    return _package("flywheel_guest", root, modules)


@cache
def _sandbox_package() -> dict[str, File]:
    folder = Path(supervisor.__file__).parent
    return _package("flywheel_sandbox", folder, [folder / f"{name}.py" for name in supervisor.MODULES])


def _package(name: str, root: Path, modules: list[Path]) -> dict[str, File]:
    """With bytecode, which a sandbox with our version of Python need not then compile on every run."""
    files = dict[str, File]()
    for module in modules:
        folder = (Path(TOOLS, name) / module.relative_to(root)).parent
        path, source = f"{folder}/{module.name}", module.read_bytes()
        header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
        code = marshal.dumps(compile(source, path, "exec", dont_inherit=True, optimize=0))
        cached = f"{folder}/__pycache__/{module.stem}.{sys.implementation.cache_tag}.pyc"
        files |= {path: File(source), cached: File(header + code)}
    return files
