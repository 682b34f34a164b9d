"""Building an environment, and building it again from its lock if its folder is missing or damaged."""

import json
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from swe_flywheel.environments.builds.build_folder import install, installed_at, is_whole, stamp_of
from swe_flywheel.environments.builds.command import build_command
from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.files.trees import Tree, load_tree, read_archive, store_tree
from swe_flywheel.environments.guest.build.index_gate import REFUSED
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier, is_leftover
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.guest.runtime.logged_commands import RECIPE_FAILED
from swe_flywheel.environments.guest.runtime.messages import BuildReply
from swe_flywheel.environments.records import BuildOrder, Environment, ResolvedRecipe
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import Result
from swe_flywheel.infra.text import one_line, without_credentials

PRIVATE_INDEX_ADVICE = "Add the project's index to build.extra_index_urls, or name public ones in recipe.requirements."
_INTERMEDIATE = re.compile(r".*\.(c|cpp|o|html)|(.*/)?(build|target)/.*")
_NETWORK_TROUBLE = re.compile(r"Failed to (fetch|download)|timed out|ECONNRESET|ETIMEDOUT|EAI_AGAIN|\b50[234] [BSG]")
_EXCEPTION_LINE = re.compile(r"^\W*([\w.]*(?:Error|Exception)\b: .+)", re.M)
_HASHED_ONLY_IF_SET = ("shipped", "test_code", "pytest_options", "pytest_paths", "tools", "base_image")
"""Fields of a recipe that came after the first release, whose stored builds must still be found."""
_checked_builds: set[tuple[Path, int | None]] = set()
"""The builds that this process has found intact, each with the time at which it was installed."""


class BuildError(FlywheelError):
    """A failed build, with its `cause`. `log` is a blob. A failure that the network may cause is not `lasting`."""

    def __init__(self, message: str, log: str | None = None, lasting: bool = True, cause: str = "") -> None:
        super().__init__(message)
        self.log = log
        self.lasting = lasting
        self.cause = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return BuildError, (str(self), self.log, self.lasting, self.cause)


def declaration_key(recipe: ResolvedRecipe) -> str:
    """Hash a recipe, to find the builds that were made from it. Its language follows from its runner."""
    unset = {name for name in _HASHED_ONLY_IF_SET if not getattr(recipe, name)}
    return stable_id(recipe.model_dump(exclude={"language", *unset}))


def build(home: Home, order: BuildOrder) -> Environment:
    """Build an environment in a sandbox and install it in the home, or raise `BuildError`. It is not yet stored."""
    result = _run_build(home, order)
    report: BuildReply = json.loads(result.files["report.json"])
    products = {
        path: file
        for path, file in read_archive(result.files["products.tar"], home.settings.build.disk_mb << 20).items()
        if not (is_leftover(path) or belongs_to_verifier(path) or _INTERMEDIATE.fullmatch(path))
    }
    declaration = declaration_key(order.recipe)
    products_blob = store_tree(home.blobs, products)
    environment = Environment(
        **dict(order),
        id=stable_id(declaration, report, products_blob, order.as_of, order.repairs),
        declaration=declaration,
        lock=report["lock"],
        build_lock=report["build_lock"],
        installed=report["installed"],
        products=products_blob,
        log=_store_log(home, result),
    )
    installed_folder(home, environment, result)
    return environment


def with_products(home: Home, environment: Environment, tree: Tree) -> Tree:
    """Add to the tree the files that the build generated, such as `_version.py`. The tree's own files win."""
    products = load_tree(home.blobs, environment.products)
    return with_changes(products, tree) if products else tree


def build_stamp(home: Home, environment: Environment) -> str:
    """Identify what is installed. The stamp changes if the environment is built again with another result."""
    return stamp_of(installed_folder(home, environment))


def build_time(home: Home, environment: Environment) -> int | None:
    """Return when the build was installed, or None. It changes whenever the build is replaced, even by an equal one."""
    return installed_at(_folder(home, environment))


def installed_folder(home: Home, environment: Environment, built: Result | None = None) -> Path:
    """Return the environment's folder for this runtime. If it is missing or plainly damaged, install it first.

    The files come from `built`, or else from a new build from the lock.
    """
    folder = _folder(home, environment)
    if (folder, installed_at(folder)) not in _checked_builds:
        _ensure_installed(home, environment, built, thorough=False)
    return folder


def repair_build(home: Home, environment: Environment, thorough: bool = True) -> None:
    """Build again if a file has changed. Unless `thorough`, only the files' names and sizes are checked."""
    if not is_whole(_folder(home, environment), sandbox_for(home, environment.recipe).runtime, thorough):
        _ensure_installed(home, environment, None, thorough)


def _folder(home: Home, environment: Environment) -> Path:
    return home.path / "builds" / f"{environment.id}-{sandbox_for(home, environment.recipe).runtime}"


def _ensure_installed(home: Home, environment: Environment, built: Result | None, thorough: bool) -> None:
    """Check the build's folder under its lock, and replace it unless it is intact."""
    folder = _folder(home, environment)
    runtime = sandbox_for(home, environment.recipe).runtime
    home.folder("builds")
    with FileLock(f"{folder}.lock"):
        if not is_whole(folder, runtime, thorough):
            if folder.exists():
                say(f"The build in {folder} is damaged; building it again")
            archive = (built or _run_build(home, environment)).files["env.tar"]
            install(read_archive(archive, home.settings.build.disk_mb << 20), folder, runtime)
        _checked_builds.add((folder, installed_at(folder)))


def _run_build(home: Home, order: BuildOrder) -> Result:
    """Run the guest program `build`, and raise `BuildError` unless it wrote all its files."""
    result = sandbox_for(home, order.recipe).run(build_command(home, order))
    if result.status == 0 and result.files.keys() >= {"env.tar", "products.tar", "report.json"}:
        return result
    output = without_credentials(result.output.decode(errors="replace"))
    cause = f"it passed the cap on {result.exceeded}" if result.exceeded else build_failure_cause(output)
    lasting = not (result.exceeded or _NETWORK_TROUBLE.search(output.rpartition("\n$ ")[2]))
    raise BuildError(f"the build failed: {cause}", _store_log(home, result), lasting, cause)


def _store_log(home: Home, result: Result) -> str:
    return home.blobs.put(without_credentials(result.output.decode(errors="replace")).encode())


def build_failure_cause(log: str) -> str:
    """Summarise a failed build's log on one line, from the output of its last command."""
    if refused := re.search(rf"^{REFUSED}: (.+)", log, re.M):
        names = one_line(refused[1], 100)
        complaint = one_line(_installer_complaint(log[: refused.start()]), 200)
        return f"{complaint} ({REFUSED}: {names}). {PRIVATE_INDEX_ADVICE}"
    return _installer_complaint(log)


def _installer_complaint(log: str) -> str:
    last_command = f"\n{log}".rpartition("\n$ ")[2]
    output = "\n" + last_command.partition("\n")[2]
    if exceptions := _EXCEPTION_LINE.findall(output):
        return one_line(exceptions[-1], 200)
    if f"\nerror: {RECIPE_FAILED}" in output:
        last_lines = output.strip().splitlines()[-2:]
        return one_line("; ".join(reversed(last_lines)).removeprefix("error: "), 280)
    last_error = output[max(output.rfind("\nerror:"), 0) :]
    without_hints = re.split(r"^\s*hint:", last_error, flags=re.M)[0]
    summary = re.sub(r"[^\x00-\x7f]|\b(error|cause):", "", without_hints)
    return one_line(summary, 280) or "the installer gave no reason"
