"""Builds an environment in `/env`, or leaves a person in a shell where the build stopped."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import suppress
from typing import Any

from ..runtime.logged_commands import Failed, files_under, run_recipe
from ..runtime.services import prepare
from ..runtime.system_packages import install_system, use_system
from .node import forget_node_project, install_node
from .python import install_python

TERMINAL = "/terminal.sock"
_DOWNLOADS = re.compile(r"(.*?/)??(node_modules|vendor|deps|\.venv)(?=/)")


def main(request: dict[str, Any]) -> None:
    os.makedirs("/tmp/tmp/bin")
    os.environ.update(TMPDIR="/tmp/tmp", NO_COLOR="1", PATH=f"/tmp/tmp/bin:{os.environ['PATH']}")
    if request["shell"] is not None:
        _shell(request)
    before, mounted = files_under("/work"), set(os.listdir("/tmp"))
    try:
        report = _build(request)
    except Failed:
        sys.exit(1)
    generated = _set_downloads_aside(files_under("/work") - before, set(os.listdir("/tmp")) - mounted)
    _archive("/out/env.tar", "/env", files_under("/env"))
    # What other languages generate is compiled from gold, so the tests' own command has to make it again.
    if not request["prebuilt"]:
        generated = {path for path in generated if request["projects"] and path.endswith(".py")}
    _archive("/out/products.tar", "/work", generated)
    with open("/out/report.json", "w") as file:
        json.dump(report, file)


def _build(request: dict[str, Any]) -> dict[str, list[str]]:
    report: dict[str, list[str]] = {"lock": [], "build_lock": [], "installed": []}
    system = install_system(request["system_packages"]) if request["system_packages"] else []
    use_system()
    _tag(request["version"])
    if request["virtual_environment"]:
        report = install_python(request)
    elif request["install"]:
        for line in request["install"]:
            run_recipe(line)
    elif request["node_packages"]:
        install_node(request)
    others = forget_node_project() if os.path.isdir("node_modules") and os.path.isfile("package.json") else []
    return {**report, "others": system + others}


def _tag(version: str | None) -> None:
    """Many build tools ask git for the version. This repository never leaves the sandbox."""
    git = ["git", "-c", "user.name=flywheel", "-c", "user.email="]
    steps = ["init"], ["add", "--all"], ["commit", "--message=."], ["tag", "--message=.", "--", version or "0.1.0"]
    for step in steps if shutil.which("git") else ():
        subprocess.run([*git, *step], capture_output=True)


def _set_downloads_aside(generated: set[str], in_home: set[str]) -> set[str]:
    """Dependencies that were put in the tree or the home folder move to `/env`. Returns the other files."""
    generated = {path for path in generated if not path.startswith(".git/")}
    downloads = {path for path in generated if _DOWNLOADS.match(path)}
    moves = {f"/work/{path}": f"/env/tree/{path}" for path in downloads}
    moves.update({f"/tmp/{name}": f"/env/home/{name}" for name in in_home - {".cache", ".npm"}})
    for source, target in moves.items():
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if not os.path.islink(source):
            (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, target)
            continue
        # A link to one of the tree's own packages must go on leading into the workspace.
        end = os.path.normpath(os.path.join(os.path.dirname(source), os.readlink(source)))
        os.symlink(os.readlink(source) if _DOWNLOADS.match(end) else end, target)
    return generated - downloads


def _archive(path: str, root: str, names: set[str]) -> None:
    with tarfile.open(path, "w") as archive:
        for name in sorted(names):
            archive.add(os.path.join(root, name), name, recursive=False)


def _shell(request: dict[str, Any]) -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(TERMINAL)
    for descriptor in range(3):
        os.dup2(connection.fileno(), descriptor)
    with suppress(Failed):
        _build(request)
        prepare(request)
    os.environ["PS1"] = "sandbox:$PWD$ "
    shell = ["bash", "--norc", "--noediting"] if shutil.which("bash") else ["sh"]
    os.execvp(shell[0], [*shell, *(["-c", request["shell"]] if request["shell"] else ["-i"])])
