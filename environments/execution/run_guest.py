"""Running one guest program on a tree, in a sandbox that has a built environment."""

from collections.abc import Mapping
from dataclasses import replace

from swe_flywheel.environments.builds.build_folder import installed_at
from swe_flywheel.environments.builds.builder import installed_folder, with_products
from swe_flywheel.environments.builds.guest_files import (
    ENV,
    MAIN,
    guest_files,
    guest_variables,
    reproducibility_variables,
    sandbox_for,
)
from swe_flywheel.environments.execution.bytecode_cache import (
    bytecode_files,
    note_uncompiled,
    open_bytecode_cache,
    seconds_for_first_imports,
)
from swe_flywheel.environments.files.trees import SubmittedFile, Tree, in_folder
from swe_flywheel.environments.guest.runtime.programs import Program
from swe_flywheel.environments.guest.runtime.shared_bytecode import UNCOMPILED
from swe_flywheel.environments.records import Environment
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.metering import run_metered
from swe_flywheel.infra.sandbox.protocol import WORK, Command, Limits, Result, WarmParent


def run_guest(
    home: Home,
    environment: Environment,
    tree: Tree,
    program: Program,
    request: Mapping[str, object],
    limits: Limits,
    hash_seed: int = 0,
    parent: WarmParent | None = None,
    tools: Tree | None = None,
) -> Result:
    """Run `program` as `guest_command` describes it, with the bytecode that there is for the tree.

    `tools` are more files for the program, by their absolute paths.
    """
    sandbox = sandbox_for(home, environment.recipe)
    command = guest_command(home, environment, tree, program, request, limits, hash_seed)
    files = {**command.files, **(tools or {})}
    if parent:  # One that outlived its build would go on seeing the files that were replaced.
        parent = parent._replace(key=f"{parent.key}/{installed_at(command.read_only[ENV])}")
    modules = open_bytecode_cache(home.path, sandbox).modules_of(files)
    limits = limits.plus(seconds_for_first_imports(modules))
    command = replace(
        command, files=files | bytecode_files(modules), limits=limits, parent=parent, may_share_files=True
    )
    result = run_metered(sandbox, command)
    outputs = dict(result.files)
    uncompiled = outputs.pop(UNCOMPILED, b"")
    if not any(isinstance(file, SubmittedFile) for file in tree.values()):
        note_uncompiled(modules, uncompiled)
    return replace(result, files=outputs)


def guest_command(
    home: Home,
    environment: Environment,
    tree: Tree,
    program: Program,
    request: Mapping[str, object],
    limits: Limits,
    hash_seed: int = 0,
) -> Command:
    """Describe a run of `program` with the tree at `/work` and the build at `/env`.

    `request` is the program's TypedDict, to which the recipe's services and set-up commands are added.
    """
    recipe = environment.recipe
    sandbox = sandbox_for(home, recipe)
    variables = reproducibility_variables(recipe, hash_seed) | guest_variables(sandbox, recipe)
    request = {**request, **recipe.model_dump(include={"services", "setup"})}
    files = guest_files(program, request, with_products(home, environment, tree))
    python = [f"{ENV}/bin/python"] if recipe.virtual_environment else [sandbox.python, "-S"]
    return Command([*python, MAIN], limits, files, variables, {ENV: installed_folder(home, environment)})


def prepare_for_many_runs(home: Home, environment: Environment, tree: Tree) -> None:
    """Compile a tree's modules before its warm parents start, so that they hold the bytecode among their files."""
    cache = open_bytecode_cache(home.path, sandbox_for(home, environment.recipe))
    cache.prepare_for_many_runs(in_folder(WORK, tree))
