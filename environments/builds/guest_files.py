"""What a guest program needs in order to start: the sandbox that a recipe asks for, its variables and its files."""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from string import Template

from swe_flywheel.environments.builds.guest_code import guest_code, sandbox_code
from swe_flywheel.environments.files.trees import Tree, tree_digest
from swe_flywheel.environments.guest.runtime.messages import ParentRequest
from swe_flywheel.environments.guest.runtime.programs import MODULES, Program
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.languages import LANGUAGES
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import TOOLS, WORK, File, Sandbox, WarmParent
from swe_flywheel.infra.sandbox.selection import open_backend
from swe_flywheel.infra.settings.sections import SandboxSettings

ENV = "/env"
MAIN = f"{TOOLS}/main.py"
_REQUEST = f"{TOOLS}/request.json"
# Imports make no garbage, and later collections need not walk what they made.
_MAIN_SCRIPT = """\
if __name__ == '__main__':
    import gc
    gc.disable()
    import flywheel_guest.runtime.shared_bytecode
    flywheel_guest.runtime.shared_bytecode.install()
    import json, flywheel_guest.{module} as program
    gc.freeze()
    gc.enable()
    with open('{request}') as file:
        request = json.load(file)
    program.main(request)
"""
_PARENT_SCRIPT = f"""\
if __name__ == '__main__':
    import flywheel_guest.runtime.shared_bytecode
    flywheel_guest.runtime.shared_bytecode.install()
    import json, flywheel_guest.runtime.preload, flywheel_sandbox.forkserver
    with open('{_REQUEST}') as file:
        request = json.load(file)
    flywheel_guest.runtime.preload.main(request['program'], request, flywheel_sandbox.forkserver.connect())
"""


def sandbox_for(home: Home, recipe: ResolvedRecipe) -> Sandbox:
    """Return the home's sandbox with the recipe's interpreter, image and tools.

    After a change of back end that interpreter may be gone. Grading then checks gold on the one that there is.
    """
    sandbox, settings = home.sandbox, home.settings.sandbox
    if sandbox.name == "native" and recipe.tools:
        sandbox = _reopened(home.path, "native", tuple(host_tool_folders(home, recipe)), settings.image)
    elif sandbox.name == "docker" and recipe.base_image and "image" not in settings.model_fields_set:
        sandbox = _reopened(home.path, "docker", (), recipe.base_image)
    python = recipe.python if recipe.python and recipe.python in sandbox.versions() else None
    return sandbox.variant(python, recipe.image, recipe.dockerfile)


def with_sandbox_settings(home: Home, recipe: ResolvedRecipe) -> ResolvedRecipe:
    """Record in the recipe what the settings add to the sandbox, so that its tasks have that under any settings."""
    settings = home.settings.sandbox
    if home.sandbox.name == "native":
        return recipe.but(tools=host_tool_folders(home, recipe))
    return recipe.but(base_image=settings.image if "image" in settings.model_fields_set else None)


def host_tool_folders(home: Home, recipe: ResolvedRecipe) -> list[str]:
    """List the host's folders to show: those that the build had and that still exist, then the configured ones."""
    configured = (os.path.realpath(os.path.expanduser(folder)) for folder in home.settings.sandbox.tools)
    return list(dict.fromkeys([*filter(os.path.isdir, recipe.tools), *configured]))


@cache
def _reopened(home: Path, backend: str, tools: tuple[str, ...], image: str) -> Sandbox:
    """Open a back end with other tools or another image than the settings give, once for each."""
    return open_backend(backend, home, SandboxSettings(tools=list(tools), image=image))


def guest_variables(sandbox: Sandbox, recipe: ResolvedRecipe) -> dict[str, str]:
    """Return the sandbox's variables, the build's `PATH` and the recipe's own, which may use others, as in `$PATH`."""
    folders = [f"{ENV}/bin"]
    if not LANGUAGES[recipe.language].prebuilt:
        folders.append(f"{WORK}/node_modules/.bin")
    variables = {**sandbox.variables, "PATH": ":".join([*folders, sandbox.variables["PATH"]])}
    return variables | {name: Template(value).safe_substitute(variables) for name, value in recipe.variables.items()}


def reproducibility_variables(recipe: ResolvedRecipe, hash_seed: int = 0) -> dict[str, str]:
    """Return the variables that make a run behave the same every time and on every machine."""
    return {
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": str(hash_seed),
        "CI": "true",  # Hypothesis then draws the same examples every time.
        # One thread, so that the limits mean the same on a machine with many cores.
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        **runner_for(recipe).variables,
    }


def guest_files(program: Program, request: Mapping[str, object], tree: Tree) -> dict[str, File]:
    """Return the files, by absolute path, with which the script `MAIN` runs `program` on `tree`."""
    return {
        MAIN: File(_MAIN_SCRIPT.format(module=MODULES[program], request=_REQUEST).encode()),
        _REQUEST: File(json.dumps(request).encode()),
        **guest_code("runtime.shared_bytecode", MODULES[program]),
        **{f"{WORK}/{path}": file for path, file in tree.items()},
    }


def guest_parent(program: Program, request: ParentRequest, tree: Tree) -> WarmParent:
    """Describe a warm parent for `program`. `tree` holds no code, only what the parent needs in order to start."""
    text = json.dumps({**request, "program": program})
    files = {
        **{f"{WORK}/{path}": file for path, file in tree.items()},
        MAIN: File(_PARENT_SCRIPT.encode()),
        _REQUEST: File(text.encode()),
        **guest_code("runtime.shared_bytecode", "runtime.preload", MODULES[program]),
        **sandbox_code(),
    }
    return WarmParent([f"{ENV}/bin/python", MAIN], files, stable_id(text, tree_digest(tree)))
