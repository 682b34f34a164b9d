"""The sandbox command that builds an environment: its dates, its indexes and the hosts that it may reach."""

import os
import re
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.builds.dates import build_dates
from swe_flywheel.environments.builds.guest_files import ENV, MAIN, guest_files, guest_variables, sandbox_for
from swe_flywheel.environments.files.trees import Tree, load_tree
from swe_flywheel.environments.guest.build.python import VERSION_VARIABLES
from swe_flywheel.environments.guest.build.request import BuildRequest
from swe_flywheel.environments.records import BuildOrder, Environment
from swe_flywheel.environments.requirements.declared import names_in
from swe_flywheel.environments.requirements.missing_modules import requirements_for_modules
from swe_flywheel.environments.requirements.package_names import lacking_indexes, off_index_names, public_names
from swe_flywheel.environments.roles.import_paths import provided_modules
from swe_flywheel.environments.roles.languages import LANGUAGES
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.infra.clients import package_index
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import TOOLS, Command, File, Limits, Sandbox

_CERTIFICATES = f"{TOOLS}/certificates.pem"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE")
_LAST_DAY_WITH_SETUPTOOLS = "2023-10-01"
"""Until Python 3.12 every virtual environment had setuptools, so code used `pkg_resources` without declaring it."""
_APT_FILES = ("sources.list", "sources.list.d", "trusted.gpg", "trusted.gpg.d", "keyrings")


class _IndexAccess(NamedTuple):
    """How a build reaches its package indexes."""

    variables: dict[str, str]
    indexes: list[package_index.Index]
    hosts: set[str]


def build_command(home: Home, order: BuildOrder, shell: str | None = None) -> Command:
    """Write the sandbox command for a build. An `Environment` is built from its locks.

    With `shell`, that command runs after the build, on a person's terminal. An empty one opens a shell.
    """
    recipe = order.recipe
    sandbox = sandbox_for(home, recipe)
    tree = load_tree(home.blobs, order.snapshot)
    files = guest_files("build", _request(home, order, tree, sandbox, shell), tree)
    variables = {}
    if "PKG-INFO" not in tree:
        number = re.search(r"\d+(\.\d+)+", order.version or "0.1.0")
        variables = dict.fromkeys(VERSION_VARIABLES, number[0] if number else "0.1.0")
    variables |= guest_variables(sandbox, recipe)
    command = Command([sandbox.python, "-S", MAIN], build_limits(home), files, variables, extra_scratch=[ENV])
    python, node, apt = recipe.virtual_environment, bool(recipe.node_packages), bool(recipe.system_packages)
    return with_index_access(home, sandbox, command, python, node, apt)


def build_limits(home: Home) -> Limits:
    """Return the limits of a command that installs packages."""
    settings = home.settings.build
    return Limits(
        settings.seconds, settings.seconds, max(4096, home.settings.sandbox.memory_mb), 1024, settings.disk_mb
    )


def with_index_access(home: Home, sandbox: Sandbox, command: Command, python: bool, node: bool, apt: bool) -> Command:
    """Let a command reach those kinds of package index, and `build.allow_hosts`."""
    access = _index_access(home, sandbox, python, node, apt)
    allowed_urls = (host if "://" in host else f"https://{host}" for host in home.settings.build.allow_hosts)
    return replace(
        command,
        files={**command.files, _CERTIFICATES: File(package_index.certificates())},
        variables={**access.variables, **dict.fromkeys(_CERTIFICATE_VARIABLES, _CERTIFICATES), **command.variables},
        read_only=_host_files(sandbox, apt),
        hosts=frozenset({*access.hosts, *map(package_index.host_and_port, allowed_urls)}),
        logins={host: login for index in access.indexes for host, login in index.logins.items()},
    )


def _request(home: Home, order: BuildOrder, tree: Tree, sandbox: Sandbox, shell: str | None) -> BuildRequest:
    """Write the request for the guest program `build`."""
    recipe, as_of = order.recipe, order.as_of
    dates = build_dates(as_of, sandbox.version)
    request: BuildRequest = {
        "virtual_environment": recipe.virtual_environment,
        "prebuilt": LANGUAGES[recipe.language].prebuilt,
        "projects": recipe.projects,
        "roots": recipe.roots,
        "modules": provided_modules(tree, recipe.roots),
        "version": order.version,
        "install": recipe.install,
        "services": recipe.model_dump(include={"services"})["services"],
        "setup": recipe.setup,
        "system_packages": recipe.system_packages,
        "node_packages": recipe.node_packages,
        "requirements": recipe.requirements,
        "build_requirements": recipe.build_requirements,
        "runner_requirements": list(runner_for(recipe).requirements),
        "preinstalled": ["setuptools"] if "" < as_of <= _LAST_DAY_WITH_SETUPTOOLS else [],
        "excluded": [],
        "public": None,
        "named": [],
        "lock": None,
        "build_lock": None,
        "dates": dates.dependencies,
        "tool_dates": dates.tools,
        "runner_dates": dates.runner,
        "uv": metadata.version("uv"),
        "shell": shell,
    }
    if recipe.virtual_environment:
        _choose_packages(request, order, tree, package_index.index_urls(home.settings.build))
    return request


def _choose_packages(request: BuildRequest, order: BuildOrder, tree: Tree, urls: list[str]) -> None:
    """Say in the request which Python packages to install, and which names the indexes at `urls` may be asked for."""
    recipe = order.recipe
    trusted = list(request["runner_requirements"])
    if isinstance(order, Environment):  # Its locks have settled which packages to install.
        request["lock"] = order.lock
        request["build_lock"] = order.build_lock
        trusted += [*order.lock, *order.build_lock]
    else:
        repairs = requirements_for_modules(order.repairs, tree, recipe, urls)
        request["requirements"] = [*recipe.requirements, *repairs.values()]
        request["excluded"] = sorted(off_index_names(tree, recipe.projects, urls) - names_in(recipe.requirements))
    if lacking_indexes(tree, recipe.projects, urls):
        request["public"] = sorted(public_names(tree, recipe.projects) | names_in(trusted))
        request["named"] = sorted(names_in(recipe.requirements))


def _index_access(home: Home, sandbox: Sandbox, python: bool, node: bool, apt: bool) -> _IndexAccess:
    """Find the Python, npm and apt indexes that are asked for, and the hosts that serve them."""
    settings = home.settings.build
    variables: dict[str, str] = {}
    indexes: list[package_index.Index] = []
    hosts: set[str] = set()
    if python:
        urls = package_index.index_urls(settings)
        indexes += map(package_index.index_for_build, urls)
        *extra, default = (index.url for index in indexes)
        variables |= {"UV_DEFAULT_INDEX": default, "PIP_INDEX_URL": default}
        if extra:
            variables["UV_INDEX"] = " ".join(extra)
        hosts.update(*map(package_index.index_hosts, urls))
    if node:
        configured = package_index.npm_registry(settings)
        for registry in [configured] if configured else _urls_printed_by(sandbox, "npm config get registry"):
            indexes.append(package_index.index_for_build(registry))
            variables["NPM_CONFIG_REGISTRY"] = indexes[-1].url
            hosts.add(package_index.host_and_port(registry))
    if apt:
        mirrors = _urls_printed_by(sandbox, "grep -hv '^ *#' /etc/apt/sources.list /etc/apt/sources.list.d/*")
        hosts.update(map(package_index.host_and_port, mirrors))
    return _IndexAccess(variables, indexes, hosts)


@cache
def _urls_printed_by(sandbox: Sandbox, command: str) -> list[str]:
    """Run a shell command and list the URLs in its output. The sandbox's own tools know where their packages are."""
    limits = Limits(60, 120, 1024, 64, 64)
    files = _host_files(sandbox, apt=True)
    result = sandbox.run(Command(["sh", "-c", command], limits, variables=sandbox.variables, read_only=files))
    return re.findall(r"https?://\S+", result.output.decode(errors="replace"))


def _host_files(sandbox: Sandbox, apt: bool) -> dict[str, Path]:
    """Return the host's uv and, with `apt`, its apt configuration, by their paths in a native sandbox.

    A container may not be able to run the host's programs, so there the guest installs uv from the index.
    """
    from uv import find_uv_bin

    if sandbox.name != "native":
        return {}
    paths = ["/var/lib/dpkg/status", *(f"/etc/apt/{name}" for name in _APT_FILES)] if apt else []
    return {"/uv": Path(find_uv_bin())} | {path: Path(path) for path in paths if os.path.exists(path)}
