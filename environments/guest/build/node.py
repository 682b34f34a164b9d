"""Installing what a Node project's tests need."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..runtime.logged_commands import CommandFailed, succeeds

if TYPE_CHECKING:
    from .request import BuildRequest

_SETTINGS_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml")
_REGISTRY = re.compile(
    r"""^["']?(?:@(?P<scope>[\w.-]+):)?(?:registry|npmRegistryServer)["']?[\s=:]+["']?(?P<url>[^\s"']+)"""
    r"""|^ +["']?(?P<yarn_scope>[\w.-]+)["']?:\n(?: +npm\w+:.*\n)*? +npmRegistryServer: *["']?(?P<yarn_url>[^\s"']+)""",
    re.M,
)
_PUBLIC_HOST = re.compile(r"(.+\.)?(npmjs\.(org|com)|yarnpkg\.com|npmmirror\.com|npm\.taobao\.org)")


def private_registries(settings: str, packages: Collection[str], ours: str) -> list[str]:
    """List the hosts, other than ours and the public ones, from which the settings take any of the packages."""
    hosts = set()
    for match in _REGISTRY.finditer(settings):
        scope = match["scope"] or match["yarn_scope"]
        if not scope or any(name.startswith(f"@{scope}/") for name in packages):
            url = match["url"] or match["yarn_url"]
            hosts.add(urlsplit(url).hostname or url)
    return sorted(host for host in hosts if host != urlsplit(ours).hostname and not _PUBLIC_HOST.fullmatch(host))


def _require_the_projects_registry(packages: Collection[str]) -> None:
    """Fail if npm would ask our registry for what the project takes from its own. npm's lock file prevents that."""
    if os.path.exists("package-lock.json"):
        return
    settings = "\n".join(Path(name).read_text("utf-8", "replace") for name in _SETTINGS_FILES if os.path.isfile(name))
    lacking = private_registries(settings, packages, os.environ.get("NPM_CONFIG_REGISTRY", ""))
    if lacking:
        print("$ npm install")
        print(f"error: the project takes packages from {lacking[0]}; set build.npm_registry to it", flush=True)
        raise CommandFailed


def install_node(request: BuildRequest) -> None:
    """Install the request's packages with npm, at the versions of the project's lock file, or else as of a date."""
    _require_the_projects_registry(request["node_packages"])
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
