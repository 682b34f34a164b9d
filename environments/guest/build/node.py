"""Installs what a Node project's tests need."""

from __future__ import annotations

import glob
import json
import os
import shutil
from typing import Any

from ..runtime.logged_commands import Failed, succeeds


def install_node(request: dict[str, Any]) -> None:
    """The project's lock file decides where it has one, and otherwise the date."""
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
    raise Failed


def forget_node_project() -> list[str]:
    """Replace each installed release of the project with a link to the workspace, and list the packages."""
    with open("package.json", encoding="utf-8-sig") as file:
        own = json.load(file).get("name")
    lock = set()
    for folder in ("node_modules", "node_modules/*/node_modules", "node_modules/@*/*/node_modules"):
        for path in glob.glob(f"{folder}/*/package.json") + glob.glob(f"{folder}/@*/*/package.json"):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                package = json.load(file)
            lock.add(f"{package.get('name')}@{package.get('version')}")
            if own and package.get("name") == own and not os.path.islink(os.path.dirname(path)):
                shutil.rmtree(os.path.dirname(path))
                os.symlink("/work", os.path.dirname(path))
    return sorted(lock)
