"""The program `build`: it installs an environment in `/env`, and can leave a person in a shell where it stopped."""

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
from typing import TYPE_CHECKING

from ..runtime.logged_commands import CommandFailed, run_recipe
from ..runtime.services import HOME_DOWNLOADS, TREE_DOWNLOADS, prepare
from ..runtime.system_packages import install_system, use_system
from .node import forget_node_project, install_node
from .python import install_python

if TYPE_CHECKING:
    from ..runtime.messages import BuildReply
    from .request import BuildRequest

TERMINAL = "/terminal.sock"
"""The socket of the person's terminal, for a request with `shell`."""
_DOWNLOADS = re.compile(r"(.*?/)??(node_modules|vendor|deps|\.venv)(?=/)")


def main(request: BuildRequest) -> None:
    """Build, and write `env.tar`, `products.tar` (the files generated in the tree) and `report.json`."""
    os.makedirs("/tmp/tmp/bin")
    os.environ.update(TMPDIR="/tmp/tmp", NO_COLOR="1", PATH=f"/tmp/tmp/bin:{os.environ['PATH']}")
    if request["shell"] is not None:
        _build_on_terminal(request)
    tree_before = _files_under("/work")
    home_before = set(os.listdir("/tmp"))
    try:
        report = _build(request)
    except CommandFailed:
        sys.exit(1)
    generated = _set_downloads_aside(_files_under("/work") - tree_before, set(os.listdir("/tmp")) - home_before)
    _archive("/out/env.tar", "/env", _files_under("/env"))
    # What other languages generate is compiled from gold, so the tests' own command has to make it again.
    if not request["prebuilt"]:
        generated = {path for path in generated if request["projects"] and path.endswith(".py")}
    _archive("/out/products.tar", "/work", generated)
    with open("/out/report.json", "w") as file:
        json.dump(report, file)


def _build(request: BuildRequest) -> BuildReply:
    """Install the system packages and then the project's dependencies, or raise `CommandFailed`."""
    report: BuildReply = {"lock": [], "build_lock": [], "installed": [], "others": []}
    system = install_system(request["system_packages"]) if request["system_packages"] else []
    use_system()
    _tag_version(request["version"])
    if request["virtual_environment"]:
        report = install_python(request)
    elif request["install"]:
        for line in request["install"]:
            run_recipe(line)
    elif request["node_packages"]:
        install_node(request)
    report["others"] = system
    if os.path.isdir("node_modules") and os.path.isfile("package.json"):
        report["others"] += forget_node_project()
    return report


def _tag_version(version: str | None) -> None:
    """Make the tree a git repository with a tag, since build tools ask git for the version. It stays in the sandbox."""
    if not shutil.which("git"):
        return
    git = ["git", "-c", "user.name=flywheel", "-c", "user.email=", "-c", "core.compression=0", "-c", "gc.auto=0"]
    steps = ["init"], ["add", "--all"], ["commit", "--message=."], ["tag", "--message=.", "--", version or "0.1.0"]
    for step in steps:
        subprocess.run([*git, *step], capture_output=True)


def _set_downloads_aside(generated: set[str], in_home: set[str]) -> set[str]:
    """Copy to `/env` the dependencies that went into the tree or the home folder. Return the other generated files."""
    generated = {path for path in generated if not path.startswith(".git/")}
    downloads = {path for path in generated if _DOWNLOADS.match(path)}
    moves = {f"/work/{path}": f"{TREE_DOWNLOADS}/{path}" for path in downloads}
    moves.update({f"/tmp/{name}": f"{HOME_DOWNLOADS}/{name}" for name in in_home - {".cache", ".npm"}})
    for source, target in moves.items():
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.islink(source):
            # A link to one of the tree's own packages must go on leading into the workspace.
            destination = os.path.normpath(os.path.join(os.path.dirname(source), os.readlink(source)))
            os.symlink(os.readlink(source) if _DOWNLOADS.match(destination) else destination, target)
        elif os.path.isdir(source):
            shutil.copytree(source, target)
        else:
            shutil.copy(source, target)
    return generated - downloads


def _files_under(root: str) -> set[str]:
    """Return the relative paths of all files and links under a folder."""
    paths: set[str] = set()
    for folder, subfolders, files in os.walk(root):
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        paths.update(os.path.relpath(os.path.join(folder, name), root) for name in files + links)
    return paths


def _archive(path: str, root: str, names: set[str]) -> None:
    with tarfile.open(path, "w") as archive:
        for name in sorted(names):
            archive.add(os.path.join(root, name), name, recursive=False)


def _build_on_terminal(request: BuildRequest) -> None:
    """Build with the output on a person's terminal. Then, even after a failure, become their shell or command."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(TERMINAL)
    for descriptor in range(3):
        os.dup2(connection.fileno(), descriptor)
    with suppress(CommandFailed):
        _build(request)
        prepare(request)
    os.environ["PS1"] = "sandbox:$PWD$ "
    shell = ["bash", "--norc", "--noediting"] if shutil.which("bash") else ["sh"]
    arguments = ["-c", request["shell"]] if request["shell"] else ["-i"]
    os.execvp(shell[0], [*shell, *arguments])
