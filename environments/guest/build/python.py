"""Installing a tree's Python dependencies in `/env`, with the tree itself linked and never copied."""

from __future__ import annotations

import email
import glob
import os
import re
import shutil
import subprocess
import sys
from email.message import Message
from typing import TYPE_CHECKING

from ..runtime.logged_commands import CommandFailed, require, run_recipe, succeeds
from .index_gate import IndexGate, package_name

if TYPE_CHECKING:
    from ..runtime.messages import BuildReply
    from .request import BuildRequest

# The names of extras, groups and requirement files that tests need.
FOR_TESTS = re.compile(
    r"(^|[^a-z])test(s|ing|env)?($|[^a-z])|^requirements([/_-](base|common|main|prod\w*))?\.(txt|in)$"
)
# Tools that only report, or that would reorder, repeat or scatter the tests.
UNWANTED = re.compile(
    r"pytest(-(cov|xdist|randomly|random-order|sugar|rerunfailures|runner|flake8|flakes|pep8|black|mypy.*|ruff|pylint"
    r"|checkdocs|enabler|cache|watch|isort|pycodestyle|pydocstyle|html|github-actions.*|codspeed|perf))?"
    r"|coverage.*|(python-)?coveralls|codecov|covdefaults|tox.*|nox|flake8.*|black|isort|mypy|pyright|pylint|ruff"
    r"|pre-commit|sphinx.*|twine|types-.*"
)
_UV_VARIABLES = {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_LINK_MODE": "copy", "UV_NO_WRAP": "1"}
# Compiling one of these takes longer than a build may. Without a wheel, a later release is taken.
_HEAVY = "numpy,scipy,pandas,matplotlib,scikit-learn,pyarrow,grpcio,pillow,cryptography,lxml,pydantic-core"

_OLD_SETUPTOOLS = "2020-02-01"  # It still has `Feature` and `use_2to3`, and already builds wheels for installers.
# Half of a small build's time would go into compiling these.
_SELDOM_IMPORTED = r"/pygments/lexers/(?!__init__|_mapping|diff|python)|-packages/\w+/(.*/)?tests/"


def install_python(request: BuildRequest) -> BuildReply:
    """Make the virtual environment, install the projects and their dependencies or the lock, and say what is in it."""
    os.environ.update(_UV_VARIABLES, VIRTUAL_ENV="/env", UV_CACHE_DIR="/tmp/tmp/uv-cache")
    _provide_uv(request["uv"])
    require("uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, "/env")
    (site,) = glob.glob("/env/lib/python*/site-packages")
    gate = IndexGate(request["public"], request["named"])
    with gate.serving():
        build_lock = _install_packages(request, site, gate)
    frozen = subprocess.check_output(["uv", "pip", "freeze", "--quiet", "--exclude-editable"], text=True)
    _remove_project_copies(site, request["roots"], request["modules"])
    installed = sorted({name.partition(".")[0] for name in os.listdir(site) if "-" not in name})
    with open(f"{site}/flywheel.pth", "w") as file:
        file.writelines(f"/work/{root}".rstrip("/") + "\n" for root in request["roots"])
    # Unchecked, because file times do not survive the way out of the sandbox.
    options = ["-qq", "-f", "--invalidation-mode=unchecked-hash", "-x", _SELDOM_IMPORTED]
    subprocess.run(["/env/bin/python", "-S", "-m", "compileall", *options, site])
    lock = [line for line in frozen.splitlines() if " @ " not in line]
    return {"lock": lock, "build_lock": build_lock, "installed": installed, "others": []}


def _install_packages(request: BuildRequest, site: str, gate: IndexGate) -> list[str]:
    """Install the projects, and then their dependencies or the lock. Return the lock of the build tools."""
    build_lock = [] if request["install"] else _install_projects(request, gate)
    if request["install"] and request["public"] is not None:
        _resolve(gate, request["build_requirements"], "")  # So that the gate knows what the build tools need.
    for line in request["install"]:
        run_recipe(line)
    projects = _installed_projects(site)
    # A dependency that needs this very project must not bring a release of it.
    excluded = [package_name(project["Name"]) for project in projects] + request["excluded"]
    os.environ["UV_EXCLUDE"] = _write_list("excluded", excluded)
    if request["lock"] is None:
        _install_dependencies(request, gate, [] if request["install"] else projects, excluded)
    else:
        _install(gate, request["lock"], [""], "--no-deps")
    return build_lock


def _provide_uv(version: str) -> None:
    """Put uv on the path, installing it if the host gave none. It also serves as `pip`, for a recipe's commands."""
    uv = "/uv"
    if not os.path.exists(uv):
        require(sys.executable, "-m", "venv", "/tmp/tmp/uv")
        require("/tmp/tmp/uv/bin/pip", "install", "--quiet", "--disable-pip-version-check", f"uv=={version}")
        uv = "/tmp/tmp/uv/bin/uv"
    os.symlink(uv, "/tmp/tmp/bin/uv")
    with open(os.open("/tmp/tmp/bin/pip", os.O_WRONLY | os.O_CREAT, 0o755), "w") as file:
        file.write('#!/bin/sh\nexec uv pip "$@"\n')


def _write_list(name: str, lines: list[str]) -> str:
    """Write requirements to a temporary file, and return its path."""
    with open(f"/tmp/tmp/{name}.txt", "w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return file.name


def _date_options(date: str) -> list[str]:
    return [f"--exclude-newer={date}"] if date else []


def _resolve(gate: IndexGate, requirements: list[str], date: str) -> list[str]:
    """Pin the requirements and all that they need as of a date. The list is empty if that fails."""
    listed = _write_list("unresolved", requirements)
    command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", *_date_options(date), listed]
    with gate.resolving(requirements):
        return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def _try_install(gate: IndexGate, requirements: list[str], dates: list[str], *options: str) -> bool:
    """Install the requirements as of the first date that works, and say whether one did."""
    install = ["uv", "pip", "install", "--quiet", *options]
    with gate.resolving(requirements):
        return not requirements or any(succeeds(*install, *_date_options(date), "--", *requirements) for date in dates)


def _install(gate: IndexGate, requirements: list[str], dates: list[str], *options: str) -> None:
    if not _try_install(gate, requirements, dates, *options):
        raise CommandFailed


def _install_projects(request: BuildRequest, gate: IndexGate) -> list[str]:
    """Install the tree's projects without their dependencies, and return the lock of the build tools that worked.

    Each date's tools first try to link them. Failing that, a copy is built, which is emptied later.
    """
    folders = [os.path.join("/work", folder) for folder in request["projects"]]
    if not folders:
        return []
    attempts = [(date, True) for date in request["tool_dates"]] + [("", False)]
    if "" < request["dates"][0] < "2022":
        attempts.append((_OLD_SETUPTOOLS, False))
    for date, linked in attempts:
        lock = _resolve(gate, request["build_lock"] or request["build_requirements"], date)
        constraints = _write_list("locked-tools", lock)
        options = ["--no-deps", "--no-sources", f"--build-constraints={constraints}", *_date_options(date)]
        targets = [f"--editable={folder}" if linked else folder for folder in folders]
        if succeeds("uv", "pip", "install", "--quiet", *options, *targets):
            return lock
    if any(map(_means_to_be_installed, folders)):
        raise CommandFailed
    return []


def _means_to_be_installed(folder: str) -> bool:
    """Tell a package from an application, which may have a `[project]` table only to list its dependencies."""
    if os.path.exists(f"{folder}/setup.py"):
        return True
    with open(f"{folder}/pyproject.toml", "rb") as file:
        text = file.read()
    return b"build-system" in text or b"[project]" not in text


def _installed_projects(site: str) -> list[Message]:
    """Read the metadata of each package that was installed from the tree."""
    projects = []
    for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
        with open(origin) as url, open(os.path.join(os.path.dirname(origin), "METADATA"), "rb") as file:
            if "file:///work" in url.read():
                projects.append(email.message_from_binary_file(file))
    return projects


def _install_dependencies(request: BuildRequest, gate: IndexGate, projects: list[Message], excluded: list[str]) -> None:
    """Install the projects' dependencies and what their tests need, and then the runner and its plugins."""
    needed = []
    optional = list(request["requirements"])
    extra = re.compile(r"""extra\s*==\s*["']([^"']*)["']""")
    for header in [header for project in projects for header in project.get_all("Requires-Dist", [])]:
        line = " ".join(str(header).split())
        if package_name(line) in excluded:
            continue
        extras = extra.findall(line)
        if not extras:
            needed.append(line)
        elif any(map(FOR_TESTS.search, extras)) and not UNWANTED.fullmatch(package_name(line)):
            optional.append(extra.sub('python_version >= "3"', line))
    needed, optional = ([line for line in lines if gate.admits(package_name(line))] for lines in (needed, optional))
    plugins = sorted(
        {package_name(line) for line in optional if package_name(line).startswith("pytest-")} - {"pytest-"}
    )
    optional = [line for line in optional if package_name(line) not in plugins]
    tool_date = request["tool_dates"][0]
    options = [f"--exclude-newer-package={tool}={tool_date}" for tool in ("setuptools", "wheel") if tool_date]
    _install_with_optional(gate, needed, optional, request["dates"], f"--only-binary={_HEAVY}", *options)
    _install_with_optional(gate, request["runner_requirements"], plugins, request["runner_dates"])


def _install_with_optional(
    gate: IndexGate, needed: list[str], optional: list[str], dates: list[str], *options: str
) -> None:
    """Install all of `needed`, and as many of `optional` as can be had, at another version if need be."""
    if _try_install(gate, [*needed, *optional], dates[:1], *options):
        return
    # One test dependency that cannot be had should cost only the tests that need it.
    _install(gate, needed, dates, *options)
    without_extras = [re.sub(r"\[.*?]", "", line) for line in needed]
    constraints = f"--constraints={_write_list('needed', without_extras)}"
    for line in optional:
        name = package_name(line)
        if not _try_install(gate, [line], dates, constraints, *options) and line != name and ";" not in line:
            _try_install(gate, [name], dates, constraints, *options)


def _remove_project_copies(site: str, roots: list[str], modules: list[str]) -> None:
    """Remove what could give a fix away: an installed copy, and the description with its changelog."""
    for module in modules:
        homes = [path for path in (os.path.join("/work", root, module) for root in roots) if os.path.isdir(path)]
        if homes and os.path.isdir(f"{site}/{module}"):  # What only the build made, such as extensions, is kept.
            shutil.copytree(f"{site}/{module}", homes[0], copy_function=_copy_if_new, dirs_exist_ok=True)
        shutil.rmtree(f"{site}/{module}", ignore_errors=True)
        if os.path.exists(f"{site}/{module}.py"):
            os.remove(f"{site}/{module}.py")
    for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
        with open(os.path.join(os.path.dirname(origin), "METADATA"), "r+b") as file:
            file.truncate(len(file.read().partition(b"\n\n")[0]) + 1)


def _copy_if_new(source: str, target: str) -> None:
    if not os.path.lexists(target):
        shutil.copy(source, target)
