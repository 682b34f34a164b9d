"""Running one guest program on a tree, in a sandbox that has a built environment."""

from collections.abc import Mapping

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
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.runtime.programs import Program
from swe_flywheel.environments.records import Environment
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Command, Limits, Result, WarmParent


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
    """Run `program` with the tree at `/work` and the build at `/env`.

    `request` is the program's TypedDict, to which the recipe's services and set-up commands are added.
    `tools` are more files for the program, by their absolute paths.
    """
    recipe = environment.recipe
    sandbox = sandbox_for(home, recipe)
    variables = reproducibility_variables(recipe, hash_seed) | guest_variables(sandbox, recipe)
    request = {**request, **recipe.model_dump(include={"services", "setup"})}
    files = guest_files(program, request, with_products(home, environment, tree)) | dict(tools or {})
    python = [f"{ENV}/bin/python"] if recipe.virtual_environment else [sandbox.python, "-S"]
    folder = installed_folder(home, environment)
    if parent:  # One that outlived its build would go on seeing the files that were replaced.
        parent = parent._replace(key=f"{parent.key}/{installed_at(folder)}")
    return sandbox.run(Command([*python, MAIN], limits, files, variables, {ENV: folder}, parent=parent))
