"""Making a tree's Python environment in `/env`: its projects, their dependencies, and their bytecode."""

from __future__ import annotations

import glob
import os
import subprocess
from typing import TYPE_CHECKING

from ..runtime.logged_commands import run_recipe
from .dependencies import install_dependencies
from .index_gate import IndexGate, package_name
from .installer import Installer, create_environment, write_list
from .projects import install_projects, installed_projects, remove_project_copies

if TYPE_CHECKING:
    from ..runtime.messages import BuildReply
    from .request import BuildRequest

VERSION_VARIABLES = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION")
"""The host gives the project's version in these, for a sandbox without git, where build tools could find no tag."""
# Full optimisation and debugging information would double the time, and new compilers refuse what old code does.
_COMPILER_FLAGS = "-O1 -g0 -DNDEBUG -fwrapv"
_LENIENT_C = "-Wno-error=implicit-function-declaration -Wno-error=incompatible-pointer-types -Wno-error=int-conversion"
# Half of a small build's time would go into compiling these.
_SELDOM_IMPORTED = r"/pygments/lexers/(?!__init__|_mapping|diff|python)|-packages/\w+/(.*/)?tests/"


def install_python(request: BuildRequest) -> BuildReply:
    """Make the virtual environment, install the projects and their dependencies or the lock, and say what is in it."""
    os.environ.setdefault("CFLAGS", f"{_COMPILER_FLAGS} {_LENIENT_C}")
    os.environ.setdefault("CXXFLAGS", _COMPILER_FLAGS)
    create_environment(request["uv"])
    (site,) = glob.glob("/env/lib/python*/site-packages")
    installer = Installer(IndexGate(request["public"], request["named"]))
    with installer.gate.serving():
        build_lock = _install_packages(request, site, installer)
    lock = installer.installed()
    remove_project_copies(site, request["roots"], request["modules"])
    installed = sorted({name.partition(".")[0] for name in os.listdir(site) if "-" not in name})
    with open(f"{site}/flywheel.pth", "w") as file:
        file.writelines(f"/work/{root}".rstrip("/") + "\n" for root in request["roots"])
    # Unchecked, because file times do not survive the way out of the sandbox.
    options = ["-qq", "-f", "--invalidation-mode=unchecked-hash", "-x", _SELDOM_IMPORTED]
    subprocess.run(["/env/bin/python", "-S", "-m", "compileall", *options, site])
    return {"lock": lock, "build_lock": build_lock, "installed": installed, "others": []}


def _install_packages(request: BuildRequest, site: str, installer: Installer) -> list[str]:
    """Install the projects, and then their dependencies or the lock. Return the lock of the build tools."""
    build_lock = [] if request["install"] else install_projects(request, installer)
    if request["install"] and request["public"] is not None:
        installer.resolve(request["build_requirements"], "")  # So that the gate knows what the build tools need.
    for line in request["install"]:
        run_recipe(line)
    for variable in VERSION_VARIABLES:  # A dependency that is compiled would take that version for its own.
        os.environ.pop(variable, None)
    projects = installed_projects(site)
    # A dependency that needs this very project must not bring a release of it. That holds for the test runner too.
    excluded = [package_name(project["Name"]) for project in projects] + request["excluded"]
    os.environ["UV_EXCLUDE"] = write_list("excluded", excluded)
    if request["lock"] is None:
        install_dependencies(request, installer, [] if request["install"] else projects, excluded)
    else:
        installer.install(request["lock"], [""], "--no-deps")
    return build_lock
