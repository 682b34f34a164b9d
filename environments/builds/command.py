"""The sandbox command that builds an environment: its dates, its indexes and the hosts that it may reach."""

import datetime
import os
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from swe_flywheel.environments.builds.guest_files import ENV, MAIN, guest_files, guest_variables, sandbox_for
from swe_flywheel.environments.files.trees import Tree, load_tree
from swe_flywheel.environments.records import BuildOrder, Environment
from swe_flywheel.environments.requirements.declared import parsed
from swe_flywheel.environments.requirements.missing_modules import requirements_for
from swe_flywheel.environments.requirements.package_names import off_index_names, private_index_names
from swe_flywheel.environments.requirements.python_version import settled_on
from swe_flywheel.environments.roles.path_kinds import provided_modules
from swe_flywheel.infra.clients import package_index as index
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import TOOLS, Command, File, Limits, Sandbox

_CERTIFICATES = f"{TOOLS}/certificates.pem"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE")
# From these days on, every common back end could link a project, and pytest had the hooks that our plugin uses.
_LINKING_TOOLS, _USABLE_PYTEST = "2022-11-01", "2022-03-01"
_APT_FILES = ("sources.list", "sources.list.d", "trusted.gpg", "trusted.gpg.d", "keyrings")


def build_command(home: Home, order: BuildOrder, shell: str | None = None) -> Command:
    """An `Environment` is built from its locks. With `shell`, that command (or a person) follows the build."""
    recipe, settings, sandbox = order.recipe, home.settings.build, sandbox_for(home, order.recipe)
    tree, locked = load_tree(home.blobs, order.snapshot), order if isinstance(order, Environment) else None
    request = (
        recipe.model_dump()
        | _dates(order.as_of, sandbox)
        | _packages(home, order, tree)
        | {
            "modules": provided_modules(tree, recipe.roots),
            "version": order.version,
            "lock": locked and locked.lock,
            "build_lock": locked and locked.build_lock,
            "uv": metadata.version("uv"),
            "shell": shell,
        }
    )
    variables, indexes, hosts = _indexes(home, order, sandbox)
    variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, _CERTIFICATES)
    if "PKG-INFO" not in tree:  # For a sandbox without git, where these tools could find no tag.
        number = re.search(r"\d+(\.\d+)+", order.version or "0.1.0")
        names = "SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"
        variables |= dict.fromkeys(names, number[0] if number else "0.1.0")
    hosts |= {index.host_and_port(host if "://" in host else f"https://{host}") for host in settings.allow_hosts}
    return Command(
        [sandbox.python, "-S", MAIN],
        Limits(settings.seconds, settings.seconds, max(4096, home.settings.sandbox.memory_mb), 1024, settings.disk_mb),
        guest_files("build", request, tree) | {_CERTIFICATES: File(index.certificates())},
        variables | guest_variables(sandbox, recipe),
        read_only=_host_files(sandbox, bool(recipe.system_packages)),
        extra_scratch=[ENV],
        hosts=frozenset(hosts),
        logins={host: login for one in indexes for host, login in one.logins.items()},
    )


def _packages(home: Home, order: BuildOrder, tree: Tree) -> dict[str, list[str]]:
    """What to install, the names that no index may supply, and those not to ask for. A lock has settled all."""
    recipe = order.recipe
    if isinstance(order, Environment) or not recipe.virtual_environment:
        return {"excluded": []}
    urls = index.index_urls(home.settings.build)
    named = {canonicalize_name(line.name) for line in parsed(recipe.requirements)}
    return {
        "requirements": [*recipe.requirements, *requirements_for(order.repairs, tree, recipe, urls).values()],
        "excluded": sorted(off_index_names(tree, recipe.projects, urls) - named),
        "withheld": sorted(private_index_names(tree, recipe.projects, urls) - named),
    }


def _dates(as_of: str, sandbox: Sandbox) -> dict[str, list[str]]:
    """For the dependencies, the build tools and the runner: the dates to try in turn. The last is today."""
    today, settled = datetime.datetime.now(datetime.UTC).date().isoformat(), settled_on(sandbox.version)

    def ladder(*dates: str) -> list[str]:
        return list(dict.fromkeys([*(date for date in dates if as_of and date < today), ""]))

    return {
        "dates": ladder(as_of, max(as_of, settled)),
        "tool_dates": ladder(max(as_of, settled, _LINKING_TOOLS)),
        "runner_dates": ladder(max(as_of, settled, _USABLE_PYTEST)),
    }


def _indexes(home: Home, order: BuildOrder, sandbox: Sandbox) -> tuple[dict[str, str], list[index.Index], set[str]]:
    recipe, settings = order.recipe, home.settings.build
    variables, indexes, hosts = {}, [], set[str]()
    if recipe.virtual_environment:
        urls = index.index_urls(settings)
        indexes = list(map(index.for_build, urls))
        *extra, default = (one.url for one in indexes)
        variables = {"UV_DEFAULT_INDEX": default, "PIP_INDEX_URL": default} | (
            {"UV_INDEX": " ".join(extra)} if extra else {}
        )
        hosts = hosts.union(*map(index.index_hosts, urls))
    if recipe.node_packages:
        registries = [url] if (url := index.npm_registry(settings)) else _urls_in(sandbox, "npm config get registry")
        for registry in registries:
            indexes.append(index.for_build(registry))
            variables["NPM_CONFIG_REGISTRY"] = indexes[-1].url
            hosts.add(index.host_and_port(registry))
    if recipe.system_packages:
        lists = "grep -hv '^ *#' /etc/apt/sources.list /etc/apt/sources.list.d/*"
        hosts |= set(map(index.host_and_port, _urls_in(sandbox, lists)))
    return variables, indexes, hosts


@cache
def _urls_in(sandbox: Sandbox, line: str) -> list[str]:
    """The sandbox's own tools know where their packages come from."""
    limits, files = Limits(60, 120, 1024, 64, 64), _host_files(sandbox, apt=True)
    result = sandbox.run(Command(["sh", "-c", line], limits, variables=sandbox.variables, read_only=files))
    return re.findall(r"https?://\S+", result.output.decode(errors="replace"))


def _host_files(sandbox: Sandbox, apt: bool) -> dict[str, Path]:
    """A container may not run the host's programs, so there the guest installs uv from the index."""
    from uv import find_uv_bin

    if sandbox.name != "native":
        return {}
    paths = ["/var/lib/dpkg/status", *(f"/etc/apt/{name}" for name in _APT_FILES)] if apt else []
    return {"/uv": Path(find_uv_bin())} | {path: Path(path) for path in paths if os.path.exists(path)}
