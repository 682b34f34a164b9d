"""Installing the harness of `[harness]`, once for each sandbox runtime, in a sandbox that reaches only the indexes."""

from importlib import metadata
from pathlib import Path

from filelock import FileLock

from swe_flywheel.environments.builds.build_folder import install, installed_at
from swe_flywheel.environments.builds.builder import build_failure_cause
from swe_flywheel.environments.builds.command import build_limits, with_index_access
from swe_flywheel.environments.builds.guest_files import MAIN, guest_files, sandbox_for
from swe_flywheel.environments.files.trees import read_archive
from swe_flywheel.environments.guest.build.harness import ARCHIVE, HARNESS
from swe_flywheel.environments.guest.runtime.messages import HarnessRequest
from swe_flywheel.environments.records import Environment, ResolvedRecipe
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.native.toolchains import own_interpreter
from swe_flywheel.infra.sandbox.protocol import Command, Sandbox
from swe_flywheel.infra.text import without_credentials


def installed_harness(home: Home, recipe: ResolvedRecipe) -> Path:
    """Return the folder to mount at `HARNESS` in a task with this recipe. Install it first if it is missing."""
    # A task's own Python may be too old for the harness. A container has no other, but a native sandbox can show ours.
    sandbox = home.sandbox if home.sandbox.name == "native" else sandbox_for(home, recipe)
    folder = home.folder("cache", "harnesses") / stable_id(home.settings.harness.install, sandbox.runtime)
    with FileLock(f"{folder}.lock"):
        if installed_at(folder) is None:
            say(f"Installing the harness for Python {sandbox.version}")
            files = read_archive(_run_installer(home, sandbox), home.settings.build.disk_mb << 20)
            install(files, folder, sandbox.runtime)
    return folder


def with_harness_python(home: Home, environment: Environment) -> Environment:
    """Return the environment with the interpreter of `installed_harness` among its tools."""
    if home.sandbox.name != "native":
        return environment
    # Not its whole prefix, where a package manager may keep a fixed release of the task's project.
    folders = [Path(own_interpreter().prefix, name) for name in ("bin", "lib", "lib64")]
    tools = [*environment.recipe.tools, *(str(folder) for folder in folders if folder.is_dir())]
    return environment.but(recipe=environment.recipe.but(tools=tools))


def _run_installer(home: Home, sandbox: Sandbox) -> bytes:
    """Return the archive of what `harness.install` installs."""
    lines = home.settings.harness.install
    files = guest_files("harness", HarnessRequest(uv=metadata.version("uv"), install=lines), {})
    command = Command([sandbox.python, "-S", MAIN], build_limits(home), files, sandbox.variables, {}, [HARNESS])
    uses_npm = any("npm" in line for line in lines)
    result = sandbox.run(with_index_access(home, sandbox, command, python=True, node=uses_npm, apt=False))
    if result.status or ARCHIVE not in result.files:
        log = without_credentials(result.output.decode(errors="replace"))
        cause = f"it passed the cap on {result.exceeded}" if result.exceeded else build_failure_cause(log)
        raise InputError(f"harness.install failed on Python {sandbox.version}: {cause}")
    return result.files[ARCHIVE]
