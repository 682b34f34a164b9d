"""Building an environment once, and running guest programs in it."""

import json
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from swe_flywheel.environments.builds.build_folder import install, installed_at, is_whole, stamp_of
from swe_flywheel.environments.builds.command import build_command
from swe_flywheel.environments.builds.guest_files import ENV, MAIN, guest_files, guest_variables, sandbox_for
from swe_flywheel.environments.files.trees import Tree, load_tree, read_archive, store_tree, with_changes
from swe_flywheel.environments.records import BuildOrder, Environment, ResolvedRecipe
from swe_flywheel.environments.roles.path_kinds import belongs_to_verifier, is_leftover
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import Command, Limits, Parent, Result
from swe_flywheel.infra.text import one_line, without_credentials

_INTERMEDIATE = re.compile(r".*\.(c|cpp|o|html)|(.*/)?(build|target)/.*")
_NETWORK_TROUBLE = re.compile(r"Failed to (fetch|download)|timed out|ECONNRESET|ETIMEDOUT|EAI_AGAIN|\b50[234] [BSG]")
_looked_over: set[tuple[Path, int | None]] = set()
"""The builds that this process has found whole, each with the time at which it was installed."""


class BuildError(FlywheelError):
    def __init__(self, message: str, log: str | None = None, lasting: bool = True) -> None:
        """`log` is a blob. A failure that may be the network's doing is not `lasting`."""
        super().__init__(message)
        self.log, self.lasting = log, lasting

    def __reduce__(self) -> tuple[Any, ...]:
        return BuildError, (str(self), self.log, self.lasting)


def declaration_key(recipe: ResolvedRecipe) -> str:
    """Fields that came after the first release count only if they are set, so that stored builds are still found."""
    later = "shipped", "test_code", "pytest_options", "pytest_paths", "tools", "base_image"
    return stable_id(recipe.model_dump(exclude={name for name in later if not getattr(recipe, name)}))


def build(home: Home, order: BuildOrder) -> Environment:
    result = _run_build(home, order)
    report = json.loads(result.files["report.json"])
    products = {
        path: file
        for path, file in read_archive(result.files["products.tar"], home.settings.build.disk_mb << 20).items()
        if not (is_leftover(path) or belongs_to_verifier(path) or _INTERMEDIATE.fullmatch(path))
    }
    key, stored = declaration_key(order.recipe), store_tree(home.blobs, products)
    environment = Environment(
        **dict(order),
        id=stable_id(key, report, stored, order.as_of, order.repairs),
        declaration=key,
        lock=report["lock"],
        build_lock=report["build_lock"],
        installed=report["installed"],
        products=stored,
        log=_keep_log(home, result),
    )
    installed_folder(home, environment, result)
    return environment


def with_products(home: Home, environment: Environment, tree: Tree) -> Tree:
    """The tree with the files that a build generates, such as `_version.py`."""
    products = load_tree(home.blobs, environment.products)
    return with_changes(products, tree) if products else tree


def build_stamp(home: Home, environment: Environment) -> str:
    """Identifies what is installed now. It changes if the environment is built again with another result."""
    return stamp_of(installed_folder(home, environment))


def steadying_variables(recipe: ResolvedRecipe, hash_seed: int = 0) -> dict[str, str]:
    variables = {
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": str(hash_seed),
        "CI": "true",  # Hypothesis then draws the same examples every time.
        # One thread, so that the caps mean the same on a machine with many cores.
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    }
    return variables | ({"NO_COLOR": "1"} if recipe.runner != "pytest" else {})


def run_guest(
    home: Home,
    environment: Environment,
    tree: Tree,
    program: str,
    request: dict[str, Any],
    limits: Limits,
    hash_seed: int = 0,
    parent: Parent | None = None,
    tools: Tree | None = None,
) -> Result:
    """`tools` are more files for the program, by their whole path."""
    recipe, sandbox = environment.recipe, sandbox_for(home, environment.recipe)
    variables = steadying_variables(recipe, hash_seed) | guest_variables(sandbox, recipe)
    request = request | recipe.model_dump(include={"services", "setup"})
    files = guest_files(program, request, with_products(home, environment, tree)) | dict(tools or {})
    python = [f"{ENV}/bin/python"] if recipe.virtual_environment else [sandbox.python, "-S"]
    shown = {ENV: installed_folder(home, environment)}
    # A warm parent would go on seeing a build that has been replaced.
    parent = parent and parent._replace(key=f"{parent.key}/{installed_at(shown[ENV])}")
    return sandbox.run(Command([*python, MAIN], limits, files, variables, shown, parent=parent))


def installed_folder(home: Home, environment: Environment, built: Result | None = None) -> Path:
    """The environment's folder for this runtime, built again from its lock if it is missing or plainly damaged."""
    folder = _folder(home, environment)
    if (folder, installed_at(folder)) not in _looked_over:
        _provide(home, environment, built, thorough=False)
    return folder


def mend_build(home: Home, environment: Environment, thorough: bool = True) -> None:
    """Build again if a file has changed. Unless `thorough`, only their names and sizes are checked."""
    if not is_whole(_folder(home, environment), sandbox_for(home, environment.recipe).runtime, thorough):
        _provide(home, environment, None, thorough)


def build_time(home: Home, environment: Environment) -> int | None:
    """Changes whenever the build is replaced, even by an equal one."""
    return installed_at(_folder(home, environment))


def _folder(home: Home, environment: Environment) -> Path:
    return home.path / "builds" / f"{environment.id}-{sandbox_for(home, environment.recipe).runtime}"


def _provide(home: Home, environment: Environment, built: Result | None, thorough: bool) -> None:
    folder, runtime = _folder(home, environment), sandbox_for(home, environment.recipe).runtime
    home.folder("builds")
    with FileLock(f"{folder}.lock"):
        if not is_whole(folder, runtime, thorough):
            if folder.exists():
                say(f"The build in {folder} is damaged; building it again")
            archive = (built or _run_build(home, environment)).files["env.tar"]
            install(read_archive(archive, home.settings.build.disk_mb << 20), folder, runtime)
        _looked_over.add((folder, installed_at(folder)))


def _run_build(home: Home, order: BuildOrder) -> Result:
    result = sandbox_for(home, order.recipe).run(build_command(home, order))
    if result.status == 0 and result.files.keys() >= {"env.tar", "products.tar", "report.json"}:
        return result
    output = without_credentials(result.output.decode(errors="replace"))
    cause = f"it passed the cap on {result.exceeded}" if result.exceeded else build_failure_cause(output)
    lasting = not (result.exceeded or _NETWORK_TROUBLE.search(output.rpartition("\n$ ")[2]))
    raise BuildError(f"the build failed: {cause}", _keep_log(home, result), lasting)


def _keep_log(home: Home, result: Result) -> str:
    return home.blobs.put(without_credentials(result.output.decode(errors="replace")).encode())


def build_failure_cause(output: str) -> str:
    """The most telling part of the last command's output, on one line."""
    output = "\n" + f"\n{output}".rpartition("\n$ ")[2].partition("\n")[2]
    if exceptions := re.findall(r"^\W*([\w.]*(?:Error|Exception)\b: .+)", output, re.M):
        return one_line(exceptions[-1], 200)
    if "\nerror: the recipe's command" in output:
        return one_line("; ".join(output.strip().splitlines()[:-3:-1]).removeprefix("error: "), 280)
    report = re.split(r"^\s*hint:", output[max(output.rfind("\nerror:"), 0) :], flags=re.M)[0]
    return one_line(re.sub(r"[^\x00-\x7f]|\b(error|cause):", "", report), 280) or "the installer gave no reason"
