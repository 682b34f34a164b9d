"""The package index: where it is, which hosts serve it, and its source distributions."""

import base64
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import certifi
import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, NoSuchProjectError, PyPISimple

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import Login
from swe_flywheel.infra.settings.schema import BuildSettings
from swe_flywheel.infra.text import one_line, without_credentials

_MAX_SDIST_BYTES = 256 << 20


class Index(NamedTuple):
    """An index as a build sees it. One that needs a login is asked in plain HTTP, through the proxy."""

    url: str
    logins: dict[str, Login]


def index_url(settings: BuildSettings) -> str:
    variables = (os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"))
    return _expanded(settings.index_url or next(filter(None, variables), PYPI_SIMPLE_ENDPOINT))


def index_urls(settings: BuildSettings) -> list[str]:
    """In the order in which they are asked: the extra ones, then the default."""
    return [*map(_expanded, settings.extra_index_urls), index_url(settings)]


def npm_registry(settings: BuildSettings) -> str | None:
    url = settings.npm_registry or os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry")  # noqa: SIM112
    return _expanded(url) if url else None


def _expanded(url: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"an index's URL uses ${{{match[1]}}}, which is not set; export it")
        return quote(os.environ[match[1]], safe="")

    if "${" in without_credentials(url):
        raise InputError("a build sees all of an index's URL but the login; use ${...} only before the @")
    return re.sub(r"\$\{(\w+)\}", value, url)


def for_build(url: str) -> Index:
    """The login comes from the URL or from `.netrc`, and stays on the host."""
    parts, bare = urlsplit(url), urlsplit(without_credentials(url))
    given = (unquote(parts.username), unquote(parts.password or "")) if parts.username is not None else None
    if not (account := given or requests.utils.get_netrc_auth(url)):
        return Index(url, {})
    # A password with no name is a token, as npm's registries want it.
    basic = base64.b64encode(":".join(account).encode()).decode()
    login = Login(f"{bare.scheme}://{bare.netloc}", f"Basic {basic}" if account[0] else f"Bearer {account[1]}")
    plain = bare._replace(scheme="http").geturl()
    return Index(plain, {host_and_port(plain): login})


def certificates() -> bytes:
    """The authorities that the host trusts, for a build to trust too."""
    bundles = (os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"))
    return Path(next((path for path in bundles if path and os.path.isfile(path)), certifi.where())).read_bytes()


@cache
def index_hosts(url: str) -> frozenset[str]:
    """The index's own `host:port`, and those that it serves files from."""
    files = [package.url for package in _packages(url, "pytest")] if has_package(url, "pytest") else []
    return frozenset(map(host_and_port, [url, *files]))


def host_and_port(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or (80 if parts.scheme == 'http' else 443)}"


def download_sdist(urls: Sequence[str], name: str, version: str) -> tuple[bytes, str]:
    """The archive from the first index that has the package, and the day of its upload if that is told."""
    url = next((url for url in urls[:-1] if has_package(url, name)), urls[-1])
    releases = [package for package in _packages(url, name) if _same_version(package.version, version)]
    if not releases:
        raise InputError(f"the package index has no {name}=={version}; check the version")
    sdist = next((package for package in releases if package.package_type == "sdist"), None)
    if sdist is None:
        raise InputError(f"{name}=={version} has no source distribution; mine its git repository instead")
    if (sdist.size or 0) > _MAX_SDIST_BYTES:
        raise InputError(f"{sdist.filename} is larger than the limit of {_MAX_SDIST_BYTES >> 20} MB")
    try:
        login = next(iter(for_build(url).logins.values()), None)
        signed = login and host_and_port(sdist.url) == host_and_port(url)
        response = requests.get(sdist.url, timeout=120, headers={"Authorization": login[1]} if login and signed else {})
        response.raise_for_status()
    except requests.RequestException as error:
        raise _unreachable(error) from error
    if sdist.digests.get("sha256") not in (None, digest(response.content)):
        raise FlywheelError(f"{sdist.filename} does not match the index's hash; try again")
    return response.content, sdist.upload_time.date().isoformat() if sdist.upload_time else ""


@cache
def has_package(url: str, name: str) -> bool:
    try:
        return bool(_packages(url, name))
    except InputError:
        return False


def _packages(url: str, name: str) -> list[DistributionPackage]:
    try:
        with PyPISimple(url) as client:
            return client.get_project_page(name, timeout=120).packages
    except NoSuchProjectError:
        raise InputError(f"the package index has no package named {name!r}; check the name") from None
    except requests.RequestException as error:
        raise _unreachable(error) from error


def _unreachable(error: Exception) -> FlywheelError:
    cause = one_line(without_credentials(str(error)), 200)
    return FlywheelError(f"cannot reach the package index ({cause}); check the network or build.index_url")


def _same_version(listed: str | None, wanted: str) -> bool:
    try:
        return Version(listed or "") == Version(wanted)
    except InvalidVersion:
        return listed == wanted
