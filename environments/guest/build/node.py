"""Installing what a Node project's tests need."""

from __future__ import annotations

import glob
import json
import os
import shutil
from typing import TYPE_CHECKING

from ..runtime.logged_commands import CommandFailed, succeeds

if TYPE_CHECKING:
    from ..runtime.messages import BuildRequest


def install_node(request: BuildRequest) -> None:
    """Install the request's packages with npm, at the versions of the project's lock file, or else as of a date."""
    with open("package.json", encoding="utf-8-sig") as file:
        manifest = json.load(file)
    for key in ("devDependencies", "scripts", "peerDependencies", "packageManager", "devEngines"):
        manifest.pop(key, None)
    with open("package.json", "w") as file:
        json.dump({**manifest, "dependencies": request["node_packages"]}, file)
    install = ["npm", "install", "--no-audit", "--no-fund", "--legacy-peer-deps", "--engine-strict=false"]
    for date in request["dates"]:
        before = [f"--before={date}T23:59:59Z"] if date else []
        if succeeds(*install, "--ignore-scripts", *before):
            # Some packages compile themselves. Those that download instead must not fail the rest.
            succeeds("npm", "rebuild")
            return
    raise CommandFailed


def forget_node_project() -> list[str]:
    """Replace each installed release of the project with a link to the workspace, and list the packages."""
    with open("package.json", encoding="utf-8-sig") as file:
        project_name = json.load(file).get("name")
    packages = set()
    for folder in ("node_modules", "node_modules/*/node_modules", "node_modules/@*/*/node_modules"):
        for path in glob.glob(f"{folder}/*/package.json") + glob.glob(f"{folder}/@*/*/package.json"):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                package = json.load(file)
            packages.add(f"{package.get('name')}@{package.get('version')}")
            if project_name and package.get("name") == project_name and not os.path.islink(os.path.dirname(path)):
                shutil.rmtree(os.path.dirname(path))
                os.symlink("/work", os.path.dirname(path))
    return sorted(packages)
