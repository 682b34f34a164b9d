"""Installs a tree's dependencies in `/env`, with the tree itself linked and never copied."""

from __future__ import annotations

import glob
import json
import os
import shutil
import subprocess
import sys
import tarfile
from typing import Any

_PYTHON = "/env/bin/python"
_UV_VARIABLES = {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_LINK_MODE": "copy", "NO_COLOR": "1"}


def main(request: dict[str, Any]) -> None:
    os.environ.update(_UV_VARIABLES, UV_NO_WRAP="1", VIRTUAL_ENV="/env")
    before = _files("/work")
    uv = "/uv" if os.path.exists("/uv") else _install_uv(request["uv"])
    _require(uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, "/env")
    _install([uv, "pip", "install", "--quiet"], request)
    frozen = subprocess.check_output([uv, "pip", "freeze", "--quiet", "--exclude-editable"], text=True)
    (site,) = glob.glob("/env/lib/python*/site-packages")
    _forget_the_project(site, request["modules"])
    installed = sorted({name.partition(".")[0] for name in os.listdir(site) if "-" not in name})
    with open(f"{site}/flywheel.pth", "w") as file:
        file.writelines(f"/work/{root}".rstrip("/") + "\n" for root in request["roots"])
    # Unchecked, because file times do not survive the way out of the sandbox.
    _succeeds(_PYTHON, "-S", "-m", "compileall", "-qq", "-f", "--invalidation-mode=unchecked-hash", site)
    _archive("/out/env.tar", "/env", _files("/env"))
    _archive("/out/products.tar", "/work", _files("/work") - before)
    with open("/out/report.json", "w") as file:
        json.dump({"lock": frozen.splitlines(), "installed": installed}, file)


def _succeeds(*command: str) -> bool:
    return subprocess.run(command).returncode == 0


def _require(*command: str) -> None:
    if not _succeeds(*command):
        sys.exit(1)


def _install_uv(version: str) -> str:
    _require(sys.executable, "-m", "venv", "/tmp/uv")
    _require("/tmp/uv/bin/pip", "install", "--quiet", "--disable-pip-version-check", f"uv=={version}")
    return "/tmp/uv/bin/uv"


def _install(install: list[str], request: dict[str, Any]) -> None:
    project = ["--editable", "/work"] if request["installable"] else []
    if request["lock"] is not None:
        _require(*install, "--no-deps", *project, "--", *request["lock"])
        return
    together = subprocess.run([*install, *project, "--", "pytest", *request["requirements"]], capture_output=True)
    if together.returncode:
        # One test dependency that cannot be had should cost only the tests that need it.
        _require(*install, *project, "pytest")
        for requirement in request["requirements"]:
            _succeeds(*install, "--", requirement)
        if project:
            _require(*install, "--no-deps", *project)


def _forget_the_project(site: str, modules: list[str]) -> None:
    """Remove what could give a fix away: an installed copy, and the description with its changelog."""
    for module in modules:
        shutil.rmtree(f"{site}/{module}", ignore_errors=True)
        if os.path.exists(f"{site}/{module}.py"):
            os.remove(f"{site}/{module}.py")
    for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
        with open(os.path.join(os.path.dirname(origin), "METADATA"), "r+b") as file:
            file.truncate(len(file.read().partition(b"\n\n")[0]) + 1)


def _files(root: str) -> set[str]:
    found = set()
    for folder, children, names in os.walk(root):
        links = [name for name in children if os.path.islink(os.path.join(folder, name))]
        found |= {os.path.relpath(os.path.join(folder, name), root) for name in names + links}
    return found


def _archive(path: str, root: str, names: set[str]) -> None:
    with tarfile.open(path, "w") as archive:
        for name in sorted(names):
            archive.add(os.path.join(root, name), name, recursive=False)
